"""What drives the models, in forms that a person can check."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from dataflows.core.schema import FeatureSchema
from detectors.arrays import Floats, Mask
from detectors.classifiers.classifier import Classifier
from detectors.classifiers.config import ModelConfig
from detectors.classifiers.scorers import Bayes, Dense, Linear
from detectors.explanation import trees
from detectors.explanation.importance import eliminate, permutation_importance
from detectors.explanation.regression import Direction, regress, select
from detectors.explanation.trees import Node, Rule
from detectors.training.examples import Examples, draws, joined
from oddwatch.backtest.folds import Split
from oddwatch.backtest.variables import Variables

NETWORK, SVM = ModelConfig(name="network", hidden_units=8), ModelConfig(name="linear_svm")
_LEAVES = 16
_MOST_VALUES = 8


@dataclass(frozen=True)
class Explainer:
    """Trains interpretable models on the earlier examples, and measures them on the later."""

    split: Split
    schema: FeatureSchema
    variables: Variables

    def results(self, best: str) -> dict[str, Any]:
        split, network = self.split, self.split.trainer(NETWORK)
        compared = split.classifiers or {"network": network}
        imitated = best if best in compared else "network"
        tree = trees.grow(self._values, self._examples["fraud"], self._weights, _LEAVES, self._bar)
        return {
            "importance": {
                name: self._by_feature(permutation_importance(classifier, split.tests))
                for name, classifier in compared.items()
            },
            **self._regression(),
            "elimination": {config.name: self._eliminated(config) for config in (NETWORK, SVM)},
            "svm_weights": self._svm_weights(split.trainer(SVM)),
            "evidence": self._evidence(split.trainer(ModelConfig(name="naive_bayes"))),
            "network": self._hinton(network),
            "tree": self._described(tree),
            "rule_sets": self._rule_sets(tree, network, imitated, compared[imitated]),
        }

    @cached_property
    def _examples(self) -> Examples:
        return joined([self.split.trainer.training, self.split.trainer.validation])

    @cached_property
    def _values(self) -> Floats:
        return self.variables.values(self._examples)

    @property
    def _weights(self) -> Floats:
        return self._examples["weight"].astype(np.float64)

    @property
    def _bar(self) -> float:
        """The share of fraud from which flagging a leaf pays."""
        frauds, costs = self._examples[self._examples["fraud"]], self.split.trainer.decision.costs
        if costs is None:
            return 0.5
        at_stake = costs.at_stake(frauds["size"], frauds["loss"]).mean()
        return min(0.5, costs.investigation / max(at_stake, 1e-9))

    def _by_feature(self, values: Floats) -> dict[str, float]:
        names = [source.name for source in self.schema.classifier_sources]
        return {names[index]: float(values[index]) for index in np.argsort(-values, kind="stable")}

    def _regression(self) -> dict[str, Any]:
        """Fit a logistic regression to the indicators and the winsorised, standardised numbers."""
        examples = self._examples
        drawn = examples["fraud"] | (draws(examples, 1) < self.split.trainer.genuine_share)
        values, fraud = self._values[drawn], examples["fraud"][drawn]
        indicators = Counter(variable.feature for variable in self.variables.all)
        named, columns, seen = [], [], set()
        for variable, column in zip(self.variables.all, values.T, strict=True):
            unit, known = 1.0, column[~np.isnan(column)]
            if variable.code is None and len(known):
                bounds = np.quantile(known, [0.001, 0.999])
                column = np.nan_to_num(column, nan=np.median(known)).clip(*bounds)
                unit = float(column.std())
            elif variable.feature not in seen and indicators[variable.feature] > 1:
                seen.add(variable.feature)  # a category's commonest value is its reference level
                continue
            if np.ptp(column) > 0:
                named.append((variable.name, unit))
                columns.append((column - column.mean()) / unit)
        design = np.column_stack(columns)
        fit = regress(design, fraud)
        # Each estimate is followed by the two ends of its 95% interval.
        intervals = fit.coefficients[:, None] + fit.errors[:, None] * np.array([0, -1.96, 1.96])
        coefficients = [
            {
                "variable": name,
                "per": unit,
                "coefficient": fit.coefficients[i],
                "odds_ratio": np.exp(intervals[i].clip(-50, 50)),
                "p_value": fit.p_values[i],
            }
            for i, (name, unit) in enumerate(named, 1)
        ]
        ways = get_args(Direction)
        return {
            "coefficients": [coefficients[i] for i in np.argsort(-fit.statistics[1:])],
            "selection": {way: [named[i][0] for i in select(design, fraud, way)] for way in ways},
        }

    def _eliminated(self, config: ModelConfig) -> dict[str, Any]:
        kept, steps = eliminate(self.split.trainer, config)
        return {"kept": [self.schema.classifier_sources[i].name for i in kept], "steps": steps}

    def _inputs(self, classifier: Classifier) -> list[str]:
        """Name the encoded rows that the classifier's only member sees."""
        encoder, names = classifier.ensemble.encoder, []
        for row, source in enumerate(encoder.sources):
            suffix = " (steps)" if row < len(encoder.cuts) else ""
            names.append(self.schema.classifier_sources[source].name + suffix)
        return names[classifier.ensemble.members[0].view]

    def _svm_weights(self, svm: Classifier) -> dict[str, float]:
        line = svm.ensemble.members[0].scorer
        assert isinstance(line, Linear)
        weights = zip(self._inputs(svm), line.weights.tolist(), strict=True)
        return dict(sorted(weights, key=lambda pair: -abs(pair[1])))

    def _hinton(self, network: Classifier) -> dict[str, Any]:
        layer = network.ensemble.members[0].scorer
        assert isinstance(layer, Dense)
        return {"inputs": self._inputs(network), "hidden": layer.weights, "output": layer.output}

    def _evidence(self, bayes: Classifier) -> dict[str, dict[str, float]]:
        """Return the log-odds that each value, or each range of a number, adds."""
        encoder, table, evidence = bayes.ensemble.encoder, bayes.ensemble.members[0].scorer, {}
        assert isinstance(table, Bayes)
        for row, feature in enumerate(encoder.sources[: encoder.scores.start].tolist()):
            source = self.schema.classifier_sources[feature]
            if row < len(encoder.cuts):
                steps = 1 + np.count_nonzero(encoder.rises[row, 1:])
                values = encoder.cuts[row, :steps].clip(-1e30)
                edges = [source.in_field_units(cut) for cut in values[1:].tolist()]
                names = [f"below {edges[0]:.4g}" if edges else "any"]
                names += [f"from {edge:.4g}" for edge in edges]
            else:
                category = encoder.categories[row - len(encoder.cuts)]
                values = category.codes[np.argsort(-np.abs(category.shifts[:-1]))[:_MOST_VALUES]]
                names = [self.variables.spell(feature, float(code)) for code in values]
            probes = np.repeat(bayes.typical[:, None], len(values), axis=1)
            probes[feature] = values
            shifts = table.table[row, Bayes.levels(encoder(probes)[row])]
            evidence[source.name] = dict(zip(names, shifts.tolist(), strict=True))
        return dict(sorted(evidence.items(), key=lambda pair: -np.ptp([*pair[1].values()])))

    def _described(self, node: Node) -> dict[str, Any]:
        flagged = node.share > self._bar
        described = {"events": round(node.events), "fraud_share": node.share, "flagged": flagged}
        if node.test is None:
            return described
        no, yes = map(self._described, node.children)
        return described | {"test": self.variables.spelled((node.test,)), "no": no, "yes": yes}

    def _rule_sets(
        self, tree: Node, network: Classifier, name: str, imitated: Classifier
    ) -> list[dict[str, Any]]:
        examples, values, weights = self._examples, self._values, self._weights
        surrogate = trees.grow(values, _flags(imitated, examples), weights, _LEAVES).rules(0.5)
        layer = network.ensemble.members[0].scorer
        assert isinstance(layer, Dense)
        encoded = network.ensemble.encoder(examples["features"].T).T
        hidden = (encoded @ layer.weights + layer.biases).clip(0)
        inner = trees.through_hidden_units(values, hidden, _flags(network, examples), weights)
        return [
            self._measured("a tree trained on the labels", tree.rules(self._bar), imitated),
            self._measured(f"a tree that imitates {name}", surrogate, imitated),
            self._measured("the hidden units of a network", inner, network),
        ]

    def _measured(self, source: str, rules: list[Rule], original: Classifier) -> dict[str, Any]:
        tests = self.split.tests
        values, fraud, weights = self.variables.values(tests), tests["fraud"], tests["weight"]
        matched, flagged = trees.matches(rules, values), _flags(original, tests)

        def share(part: Mask, whole: Mask | bool = True) -> float:
            among = float((weights * whole).sum(dtype=np.float64))
            within = float((weights * (part & whole)).sum(dtype=np.float64))
            return within / among if among else np.nan

        def quality(hits: Mask) -> dict[str, float]:
            return {"precision": share(fraud, hits), "recall": share(hits, fraud)}

        return {
            "from": source,
            "rules": [
                {"rule": self.variables.spelled(rule), **quality(trees.matches([rule], values))}
                for rule in rules
            ],
            "conditions": sum(map(len, rules)),
            "accuracy": share(matched == fraud),
            **quality(matched),
            "fidelity": share(matched == flagged),
            "fidelity_on_flags": share(matched == flagged, matched | flagged),
        }


def _flags(classifier: Classifier, examples: Examples) -> Mask:
    return classifier.predict(examples["features"].T, examples["size"]).flagged
