"""Builds the members of each named model. To add one, name it in `config.py` and build it here."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from river import ensemble, forest, tree

from detectors.classifiers.config import ModelConfig
from detectors.classifiers.encoder import Encoder
from detectors.classifiers.members import (
    KernelSVM,
    Logistic,
    Member,
    NaiveBayes,
    Network,
    SubspaceTrees,
    Trees,
    TwoStage,
)

# Set by judgement, with the benchmark sets in view.
_AMPLE_FRAUDS = 2000  # with fewer, weight decay is raised
_FOREST_FRAUD_SHARE = 0.35  # trees learn slowest, so the ensemble gives them fewer rows


@dataclass(frozen=True)
class MemberSlot:
    """A member, with the encoded rows and the slice of the genuine examples that it learns from."""

    member: Member
    view: slice
    genuine_share: float = 1
    genuine_from: float = 0


def build_members(
    config: ModelConfig, encoder: Encoder, frauds: int, genuine: int
) -> list[MemberSlot]:
    """Build the online members of a model whose first training batch has that many examples."""
    # Fewer examples are easier to overfit, so they get more regularisation.
    scarcity = max(1, _AMPLE_FRAUDS / frauds) ** 0.5
    config = replace(config, weight_decay=min(1, config.weight_decay * scarcity))
    fraud_odds = frauds / genuine

    def partition(slot: MemberSlot, fraud_share: float, number: int) -> MemberSlot:
        """Give it all the fraud and the `number`-th slice of the rest, at that share of fraud."""
        share = min(1.0, fraud_odds * (1 - fraud_share) / fraud_share)
        return replace(slot, genuine_share=share, genuine_from=number * share)

    if config.name == "gradient_boosting":
        return []
    if config.name == "ensemble":
        units, decay, seed = config.hidden_units, config.weight_decay, config.seed
        subspace_trees = SubspaceTrees(_tree(config), config.trees, encoder.evidence.stop, seed)
        return [
            MemberSlot(Network(units, decay, seed), encoder.evidence),
            MemberSlot(Network(units, decay, seed + 1), encoder.smooth),
            partition(MemberSlot(subspace_trees, encoder.evidence), _FOREST_FRAUD_SHARE, 0),
        ]
    if config.name == "phua":
        grid = itertools.product(config.members, config.fraud_shares, range(config.partitions))
        slots = []
        for index, (name, share, number) in enumerate(grid):
            single = _single(replace(config, name=name, seed=config.seed + index), encoder)
            slots.append(partition(single, share, number))
        return slots
    return [_single(config, encoder)]


def _single(config: ModelConfig, encoder: Encoder) -> MemberSlot:
    view, decay, seed = encoder.evidence, config.weight_decay, config.seed
    p = view.stop
    member: Member
    one_tree, options = _tree(config), _tree_options(config)
    match config.name:
        case "logistic_regression" | "linear_svm":
            member = Logistic(p, decay, hinge=config.name == "linear_svm")
        case "kernel_svm":
            member = KernelSVM(p, decay, seed)
        case "naive_bayes":
            member = NaiveBayes(p)
        case "hoeffding_tree":
            member = Trees(one_tree, p)
        case "adaptive_random_forest":
            member = Trees(forest.ARFClassifier(config.trees, 0.4, seed=seed, **options), p)
        case "bagging":
            member = Trees(ensemble.BaggingClassifier(one_tree, max(2, config.trees), seed), p)
        case "boosting":
            member = Trees(ensemble.AdaBoostClassifier(one_tree, max(2, config.trees), seed), p)
        case "two_stage":
            network = Network(config.hidden_units, decay, seed)
            second = network if config.corrector == "network" else KernelSVM(p, decay, seed)
            member = TwoStage(Logistic(p, decay), second)
        case _:
            view, member = slice(0, len(encoder.sources)), Network(config.hidden_units, decay, seed)
    return MemberSlot(member, view)


def _tree(config: ModelConfig) -> tree.HoeffdingTreeClassifier:
    return tree.HoeffdingTreeClassifier(**_tree_options(config))


def _tree_options(config: ModelConfig) -> dict[str, Any]:
    # Fraud is scarce, so these values, set by judgement, split far sooner than River's defaults.
    # Majority-class leaves are used because they can be compiled.
    return {
        "split_criterion": "info_gain" if config.criterion == "entropy" else "gini",
        "max_depth": config.max_depth,
        "grace_period": 200,
        "delta": 0.01,
        "tau": 0.15,
        "leaf_prediction": "mc",
    }
