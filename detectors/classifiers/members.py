"""River models behind one interface: learn from arrays, and compile to a scorer."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from river import ensemble, forest, linear_model, naive_bayes, optim, tree

from detectors.arrays import Floats, Mask, Singles
from detectors.classifiers.network import NeuralNetwork
from detectors.classifiers.scorers import (
    LEVELS,
    NODE,
    Bayes,
    Forest,
    Fourier,
    Kernel,
    Linear,
    Scorer,
    Sum,
)

# These and each member's class attributes are set by judgement, with the benchmark sets in view.
_COMPONENTS = 128  # random Fourier features
_SUBSPACE, _ROW_SHARE, _ROW_WEIGHT = 0.6, 0.3, 12


class Member(ABC):
    """One model of an ensemble. Its features are named 0 to p - 1."""

    least_steps = 0  # a small first batch is repeated to reach this many updates
    rows_per_step = 100  # it learns this many in a few milliseconds
    trust = 16.0  # log-odds beyond this are compressed

    @abstractmethod
    def learn(self, rows: Singles, fraud: Mask) -> None:
        """Learn from `rows` (n, p) in turn."""

    @abstractmethod
    def scorer(self) -> Scorer: ...


class RiverMember(Member):
    def __init__(self, model: Any, p: int) -> None:
        self.model, self._p = model, p

    def learn(self, rows: Singles, fraud: Mask) -> None:
        for row, label in zip(rows.tolist(), fraud.tolist(), strict=True):
            self.model.learn_one(dict(enumerate(row)), label)


class Logistic(RiverMember):
    """Logistic regression or, with `hinge`, a linear SVM."""

    least_steps = 10_000

    def __init__(self, p: int, weight_decay: float, *, hinge: bool = False) -> None:
        loss = optim.losses.Hinge() if hinge else None
        model = linear_model.LogisticRegression(optim.AdaGrad(0.1), loss, l2=weight_decay)
        super().__init__(model, p)

    def scorer(self) -> Linear:
        weights = self.model.weights
        return Linear(np.array([weights.get(j, 0.0) for j in range(self._p)]), self.model.intercept)


class KernelSVM(Logistic):
    """A linear SVM on random Fourier features. River's RBF sampler would miss interactions."""

    rows_per_step = 20

    def __init__(self, p: int, weight_decay: float, seed: int) -> None:
        super().__init__(_COMPONENTS, weight_decay, hinge=True)
        random = np.random.default_rng(seed)
        frequencies = random.normal(0, 0.5 / math.sqrt(p), (_COMPONENTS, p))
        self.expand = Fourier(frequencies, random.uniform(0, math.tau, _COMPONENTS))

    def learn(self, rows: Singles, fraud: Mask) -> None:
        super().learn(self.expand(rows.T).T, fraud)

    def scorer(self) -> Scorer:  # type: ignore[override]
        return Kernel(self.expand, super().scorer())


class NaiveBayes(Member):
    """Naive Bayes on discrete levels. Evidence takes too few values to fit Gaussians to."""

    trust = 2.0

    def __init__(self, p: int) -> None:
        self.model, self._p = naive_bayes.MultinomialNB(), p

    @staticmethod
    def counts(rows: Singles) -> list[dict[Any, float]]:
        return [dict.fromkeys(enumerate(levels), 1) for levels in Bayes.levels(rows).tolist()]

    def learn(self, rows: Singles, fraud: Mask) -> None:
        for counts, label in zip(self.counts(rows), fraud.tolist(), strict=True):
            self.model.learn_one(counts, label)

    def scorer(self) -> Bayes:
        likelihood, prior = self.model.p_feature_given_class, self.model.p_class
        cells = itertools.product(range(self._p), range(LEVELS))
        odds = [likelihood(cell, True) / likelihood(cell, False) for cell in cells]
        # A partition of a small first batch can lack the genuine class altogether.
        prior_odds = max(prior(True), 1e-6) / max(prior(False), 1e-6)
        return Bayes(np.log(odds).reshape(self._p, LEVELS), math.log(prior_odds))


class Trees(RiverMember):
    """A Hoeffding tree (Domingos and Hulten 2000), or one of River's ensembles of them.

    Those are the adaptive random forest (Gomes and others 2017), and online bagging and boosting
    (Oza 2005).
    """

    least_steps = 5000
    rows_per_step = 50
    trust = 2.0

    def scorer(self) -> Forest:
        model = self.model
        if not isinstance(model, Sequence):
            return _flattened([model], [1])
        weights = [1.0] * len(model)
        if isinstance(model, forest.ARFClassifier):
            weights = [metric.get() for metric in model._metrics]
        elif isinstance(model, ensemble.AdaBoostClassifier):
            wrong, right = model.wrong_weight, model.correct_weight
            errors = [(wrong[i] + 1e-16) / (wrong[i] + right[i] + 1e-16) for i in range(len(model))]
            weights = [1 if error > 0.5 else math.log((1 - error) / error) for error in errors]
        return _flattened(model, weights)


class SubspaceTrees(Member):
    """Hoeffding trees that each learn from a random subset of the features and of the rows.

    This is River's forest without its bookkeeping, which takes most of that forest's time.
    """

    least_steps = 5000
    rows_per_step = 200
    trust = 4.0

    def __init__(
        self, template: tree.HoeffdingTreeClassifier, count: int, p: int, seed: int
    ) -> None:
        self._random = np.random.default_rng(seed)
        size = max(min(p, 3), round(_SUBSPACE * p))
        self.trees = [template.clone() for _ in range(count)]
        self._columns = [self._random.permutation(p)[:size].tolist() for _ in range(count)]

    def learn(self, rows: Singles, fraud: Mask) -> None:
        for model, columns in zip(self.trees, self._columns, strict=True):
            # Each sees some of the rows, weighted up so that it splits as soon as River's do.
            seen = np.flatnonzero(self._random.random(len(rows)) < _ROW_SHARE)
            values, labels = rows[seen][:, columns].tolist(), fraud[seen].tolist()
            for row, label in zip(values, labels, strict=True):
                model.learn_one(dict(zip(columns, row)), label, w=_ROW_WEIGHT)  # noqa: B905

    def scorer(self) -> Forest:
        return _flattened(self.trees, [1] * len(self.trees))


def _flattened(trees: Sequence[Any], weights: Sequence[float]) -> Forest:
    # River's public view of a tree needs pandas and is far slower, so its version is pinned.
    grown = [(t, w) for t, w in zip(trees, weights, strict=True) if t._native_model is not None]
    total, roots, deepest = sum(weight for _, weight in grown) or 1, [], 0
    nodes: list[tuple[float, float, int, tuple[int, int]]] = []
    for model, weight in grown:
        roots.append(root := len(nodes))
        names, classes = model._native_adapter.feature_names, model._native_adapter.classes
        for feature, threshold, left, right, counts, depth, _ in model._native_model.nodes():
            if feature >= 0:
                nodes.append((threshold, 0, names[feature], (root + left, root + right)))
            else:
                share = counts[classes.index(True)] / (sum(counts) or 1) if True in classes else 0
                nodes.append((0, share * weight / total, 0, (len(nodes), len(nodes))))
                deepest = max(deepest, depth)
    return Forest(np.array(nodes, dtype=NODE), np.array(roots, dtype=np.int64), deepest)


class Network(Member):
    least_steps = 40_000
    rows_per_step = 2000

    def __init__(self, hidden_units: int, weight_decay: float, seed: int) -> None:
        self.model = NeuralNetwork(hidden_units, weight_decay=weight_decay, seed=seed)

    def learn(self, rows: Singles, fraud: Mask, offsets: Floats | None = None) -> None:
        self.model.learn_rows(rows, fraud.astype(np.float64), offsets)

    def scorer(self) -> Scorer:
        return self.model.scorer()


class TwoStage(Member):
    """An interpretable logistic regression, plus a second model that corrects its errors."""

    least_steps = 20_000
    rows_per_step = 20

    def __init__(self, first: Logistic, second: Network | KernelSVM) -> None:
        self.first, self.second = first, second

    def learn(self, rows: Singles, fraud: Mask) -> None:
        before = self.first.scorer()(rows.T)
        if isinstance(self.second, Network):
            self.second.learn(rows, fraud, before)
        else:
            expanded, svm = self.second.expand(rows.T).T.tolist(), self.second.model
            for row, label, offset in zip(expanded, fraud.tolist(), before, strict=True):
                # River takes no offset, but the intercept can carry one for a step.
                svm.intercept = offset
                svm.learn_one(dict(enumerate(row)), label)
            svm.intercept = 0.0
        self.first.learn(rows, fraud)

    def scorer(self) -> Scorer:
        return Sum(self.first.scorer(), self.second.scorer())
