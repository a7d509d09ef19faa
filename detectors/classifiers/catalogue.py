"""Builds the models that a recipe names. To add one, name it in `recipe.py` and build it here."""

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

_AMPLE_FRAUDS = 2000
_FOREST_FRAUD_SHARE = 0.35  # trees are the slowest to learn, so the default's see fewer rows


@dataclass(frozen=True)
class MemberSlot:
    """A member, the encoded rows that it sees, and its slice of the genuine examples."""

    member: Member
    view: slice
    genuine_share: float = 1
    genuine_from: float = 0


def seats(recipe: ModelConfig, encoder: Encoder, frauds: int, genuine: int) -> list[MemberSlot]:
    """The members of a model, for a first lesson with that many examples."""

    # The fewer the examples, the more a model must be kept from learning them by heart.
    scarcity = max(1, _AMPLE_FRAUDS / frauds) ** 0.5
    recipe = replace(recipe, weight_decay=min(1, recipe.weight_decay * scarcity))
    fraud_odds = frauds / genuine

    def partition(seat: MemberSlot, fraud_share: float, number: int) -> MemberSlot:
        """All the fraud, and the `number`-th slice of the rest that gives it this share."""
        share = min(1.0, fraud_odds * (1 - fraud_share) / fraud_share)
        return replace(seat, genuine_share=share, genuine_from=number * share)

    if recipe.name == "ensemble":
        units, decay, seed = recipe.hidden_units, recipe.weight_decay, recipe.seed
        grove = SubspaceTrees(_tree(recipe), recipe.trees, encoder.evidence.stop, seed)
        return [
            MemberSlot(Network(units, decay, seed), encoder.evidence),
            MemberSlot(Network(units, decay, seed + 1), encoder.smooth),
            partition(MemberSlot(grove, encoder.evidence), _FOREST_FRAUD_SHARE, 0),
        ]
    if recipe.name == "phua":
        grid = itertools.product(recipe.members, recipe.fraud_shares, range(recipe.partitions))
        slots = []
        for index, (name, share, number) in enumerate(grid):
            single = _single(replace(recipe, name=name, seed=recipe.seed + index), encoder)
            slots.append(partition(single, share, number))
        return slots
    return [_single(recipe, encoder)]


def _single(recipe: ModelConfig, encoder: Encoder) -> MemberSlot:
    view, decay, seed = encoder.evidence, recipe.weight_decay, recipe.seed
    p = view.stop
    member: Member
    one_tree, options = _tree(recipe), _tree_options(recipe)
    match recipe.name:
        case "logistic_regression" | "linear_svm":
            member = Logistic(p, decay, hinge=recipe.name == "linear_svm")
        case "kernel_svm":
            member = KernelSVM(p, decay, seed)
        case "naive_bayes":
            member = NaiveBayes(p)
        case "hoeffding_tree":
            member = Trees(one_tree, p)
        case "adaptive_random_forest":
            member = Trees(forest.ARFClassifier(recipe.trees, 0.4, seed=seed, **options), p)
        case "bagging":
            member = Trees(ensemble.BaggingClassifier(one_tree, max(2, recipe.trees), seed), p)
        case "boosting":
            member = Trees(ensemble.AdaBoostClassifier(one_tree, max(2, recipe.trees), seed), p)
        case "two_stage":
            network = Network(recipe.hidden_units, decay, seed)
            second = network if recipe.corrector == "network" else KernelSVM(p, decay, seed)
            member = TwoStage(Logistic(p, decay), second)
        case _:
            view, member = slice(0, len(encoder.sources)), Network(recipe.hidden_units, decay, seed)
    return MemberSlot(member, view)


def _tree(recipe: ModelConfig) -> tree.HoeffdingTreeClassifier:
    return tree.HoeffdingTreeClassifier(**_tree_options(recipe))


def _tree_options(recipe: ModelConfig) -> dict[str, Any]:
    # Fraud is scarce, so they split far sooner than River's defaults allow. Leaves that only
    # count classes can be compiled.
    return {
        "split_criterion": "info_gain" if recipe.criterion == "entropy" else "gini",
        "max_depth": recipe.max_depth,
        "grace_period": 200,
        "delta": 0.01,
        "tau": 0.15,
        "leaf_prediction": "mc",
    }
