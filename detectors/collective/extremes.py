"""Outliers in one variable: z-scores, and Grubbs's (1969) test."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from detectors.arrays import Floats, Ints, State, rows_by_group
from detectors.collective.watcher import Pattern, Rows, Scope
from detectors.robust.standardise import centre_and_scale

# The z-score's threshold is the conventional one, and the rest are set by judgement.
THRESHOLD = 3.0
_FEWEST = 7
_MOST_REMOVED = 100
_STREAM_LEVEL = 0.001  # for a whole window
_FEWEST_IN_A_WINDOW = 30  # fewer cannot show that they are far from normal
_MOST_GROUPS = 200


class Removal(NamedTuple):
    row: int
    statistic: float
    p_value: float


@dataclass(frozen=True)
class Extremes:
    """The rows that each method picks out."""

    count: int
    classic: Ints
    robust: Ints
    grubbs: list[Removal]
    caveat: str | None  # why they are not to be trusted


def z_scores(values: Floats, *, robust: bool) -> Floats:
    """Standardise by mean and deviation or, if `robust`, by median and median deviation."""
    centre, scale = centre_and_scale(values)[:2] if robust else (values.mean(), values.std(ddof=1))
    scores: Floats = (values - centre) / (scale or 1)
    return scores


def grubbs(values: Floats, level: float = 0.05) -> list[Removal]:
    """Remove the farthest value for as long as the two-sided test calls it an outlier.

    >>> (found,) = grubbs(np.array([5.1, 4.9, 5.0, 5.2, 4.8, 5.1, 9.0]))
    >>> found.row, round(found.statistic, 2)
    (6, 2.26)
    """
    order = values.argsort()
    ordered = values[order] - values[order[len(order) // 2]]
    # Only the ends can go, so the middle is summed once.
    reach = min(_MOST_REMOVED, len(values) // 2)
    middle = ordered[reach : len(ordered) - reach]
    ends = np.delete(np.arange(len(values)), slice(reach, len(values) - reach))
    total, squares = middle.sum(), middle @ middle
    removals: list[Removal] = []
    while len(removals) < reach and (n := len(values) - len(removals)) >= _FEWEST:
        outer = ordered[ends]
        mean = (total + outer.sum()) / n
        if (variance := (squares + outer @ outer - n * mean**2) / (n - 1)) <= 0:
            break
        farthest = int(np.abs(outer - mean).argmax())
        statistic = float(abs(outer[farthest] - mean) / math.sqrt(variance))
        t = statistic * math.sqrt(n * (n - 2) / max((n - 1) ** 2 - n * statistic**2, 1e-300))
        if (p_value := float(2 * n * stdtr(n - 2, -t))) >= level:
            break
        removals.append(Removal(int(order[ends[farthest]]), statistic, p_value))
        ends = np.delete(ends, farthest)
    return removals


def find_extremes(values: Floats, threshold: float = THRESHOLD, level: float = 0.05) -> Extremes:
    """Find outliers by classic and robust z-scores and by Grubbs's test, ignoring NaN."""
    rows = np.flatnonzero(~np.isnan(values))
    values, n = values[rows], len(rows)
    if n < _FEWEST:
        return Extremes(n, rows[:0], rows[:0], [], f"too few values: {_FEWEST} are needed")
    classic = rows[np.abs(z_scores(values, robust=False)) > threshold]
    robust = rows[np.abs(z_scores(values, robust=True)) > threshold]
    removals, caveat = grubbs(values, level), None
    if not _is_near_normal(np.delete(values, [removal.row for removal in removals])):
        removals, caveat = [], "too far from normal: skewed, tied or heavy-tailed"
    elif len(removals) == _MOST_REMOVED:
        caveat = f"Grubbs's test stopped at {_MOST_REMOVED} outliers"
    elif (n - 1) / math.sqrt(n) <= threshold:
        caveat = f"too few values for a classic z-score to reach {threshold:g}"
    removals = [removal._replace(row=int(rows[removal.row])) for removal in removals]
    return Extremes(n, classic, robust, removals, caveat)


def _is_near_normal(values: Floats) -> bool:
    """Judge normality by the straightness of a Q-Q plot. A formal test fails any large sample."""
    n = len(values)
    ranks = np.arange(n) if n <= 2000 else np.linspace(0, n - 1, 4001)[1::2].astype(int)
    ordered = np.sort(values)[ranks]
    if ordered[0] == ordered[-1]:
        return False
    straightness = np.corrcoef(ordered, ndtri((ranks + 0.625) / (n + 0.25)))[0, 1] ** 2
    return bool(straightness > 0.97 - 3 / (n + 10))


class ExtremesWatch:
    """Applies Grubbs's test to each numeric field by window and group. Amounts use a log scale."""

    def __init__(self, scope: Scope) -> None:
        self._by, self._amount = scope.by, scope.amount
        self._fields = (scope.amount, *scope.numbers) if scope.amount else scope.numbers
        self._parts: list[tuple[Floats, Ints]] = []  # the open window's values and groups
        self._names: dict[int, str] = {}
        self._windows = 0

    def observe(self, rows: Rows) -> Iterator[Pattern]:
        if not self._fields:
            return
        values = np.stack([rows.numbers[name] for name in self._fields])
        if self._amount:
            values[0] = np.log(np.where(values[0] > 0, values[0], np.nan))
        keys = rows.texts[self._by].keys.view(np.int64) if self._by else np.zeros_like(rows.clock)
        for start, stop in zip([0, *rows.windows], [*rows.windows, None], strict=True):
            self._parts.append((values[:, start:stop], keys[start:stop]))
            if self._by:
                for key, row in zip(*np.unique(keys[start:stop], return_index=True), strict=True):
                    self._names.setdefault(int(key), rows.texts[self._by].spell(start + row))
            if stop is not None:
                yield from self._test_window(int(stop))
                self._parts, self._names, self._windows = [], {}, self._windows + 1

    def _test_window(self, row: int) -> Iterator[Pattern]:
        values, keys = (np.concatenate(parts, axis=-1) for parts in zip(*self._parts, strict=True))
        groups = rows_by_group(keys, _MOST_GROUPS)
        for group in groups:
            about = {self._by: self._names[keys[group[0]]]} if self._by else {}
            for name, column in zip(self._fields, values[:, group], strict=True):
                found = find_extremes(column, level=_STREAM_LEVEL / len(groups) / len(values))
                if found.grubbs and found.count >= _FEWEST_IN_A_WINDOW:
                    first, count = found.grubbs[0], len(found.grubbs)
                    message = (
                        f"{count} of a window's {found.count:,} values of {name} fail "
                        f"Grubbs's test, with a z-score of up to {first.statistic:.1f}"
                    )
                    details = {"field": name, "outliers": count, "p_value": first.p_value}
                    identity = f"{self._windows} {name} {keys[group[0]]} {column[first.row]}"
                    yield Pattern(row, identity, message, about, "low", details)

    def idle(self, now: int) -> Iterator[Pattern]:
        return iter(())

    def snapshot(self) -> State:
        return {"parts": list(self._parts), "names": list(self._names.items()), "n": self._windows}

    def restore(self, state: State) -> None:
        self._parts, self._names, self._windows = state["parts"], dict(state["names"]), state["n"]
