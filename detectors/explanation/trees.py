"""Small decision trees, and the if-then rules in them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from detectors.arrays import Floats, Mask, Singles

_MISSING = -1e35  # so that a missing value fails every "above"
_FEWEST_IN_A_LEAF = 10


class Condition(NamedTuple):
    variable: int
    above: bool
    threshold: float


Rule = tuple[Condition, ...]


@dataclass(frozen=True)
class Node:
    events: float
    share: float  # of them that are positive
    test: Condition | None = None
    children: tuple["Node", ...] = ()  # where the test fails, and where it holds

    def leaves(self, path: Rule = ()) -> Iterator[tuple[Rule, "Node"]]:
        if self.test is None:
            yield path, self
            return
        for above, child in zip((False, True), self.children, strict=True):
            # A later test of a variable on the same side is the stricter one.
            rest = (c for c in path if (c.variable, c.above) != (self.test.variable, above))
            yield from child.leaves((*rest, self.test._replace(above=above)))

    def rules(self, bar: float) -> list[Rule]:
        """Return a rule for each leaf whose share is above `bar`, with the most positives first."""
        leaves = sorted(self.leaves(), key=lambda leaf: -leaf[1].events * leaf[1].share)
        return [path for path, leaf in leaves if leaf.share > bar and path]


def grow(
    variables: Floats | Singles, target: Mask, weights: Floats, leaves: int, bar: float = 0.5
) -> Node:
    """Grow a CART tree on `variables` (n, m). Prune splits whose leaves all agree about `bar`."""
    values = np.nan_to_num(variables, nan=_MISSING).astype(np.float32)
    model = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=leaves,
        min_samples_leaf=_FEWEST_IN_A_LEAF,
        random_state=0,
    )
    tree = model.fit(values, target, weights).tree_

    def built(index: int, rows: Mask) -> Node:
        events = float(weights[rows].sum())
        node = Node(events, float(weights[rows & target].sum() / events))
        if (variable := tree.feature[index]) < 0:
            return node
        column = values[:, variable]
        above = column > tree.threshold[index]
        left, right = tree.children_left[index], tree.children_right[index]
        children = built(left, rows & ~above), built(right, rows & above)
        if len({leaf.share > bar for child in children for _, leaf in child.leaves()}) == 1:
            return node
        threshold = _roundest(float(column[rows & ~above].max()), float(column[rows & above].min()))
        return Node(node.events, node.share, Condition(int(variable), True, threshold), children)

    return built(0, np.ones(len(values), dtype=bool))


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits from `low` to just under `high`.

    >>> _roundest(219.87, 220.13), _roundest(0, 1), _roundest(0.0412, 0.0467)
    (220.0, 0.0, 0.044)
    """
    if low <= _MISSING / 2:
        low = high - max(abs(high), 1)
    if low <= 0 < high:
        return 0.0
    coarsest = -math.floor(math.log10(max(abs(low), abs(high))))
    options = (round((low + high) / 2, digits) for digits in range(coarsest, coarsest + 10))
    return next((float(option) for option in options if low <= option < high), low)


def matches(rules: list[Rule], variables: Floats) -> Mask:
    found = np.zeros(len(variables), dtype=bool)
    for rule in rules:
        found |= np.all([(variables[:, c.variable] > c.threshold) == c.above for c in rule], axis=0)
    return found


def through_hidden_units(
    variables: Floats, activations: Singles, flagged: Mask, weights: Floats
) -> list[Rule]:
    """Find rules on a network's hidden units, and restate each in terms of its inputs."""
    rules: list[Rule] = []
    for state in grow(activations, flagged, weights, 5).rules(0.5):
        reached = matches([state], activations.astype(np.float64))
        rules += grow(variables, reached, weights, 6).rules(0.5)
    return list(dict.fromkeys(rules))
