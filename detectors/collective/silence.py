"""Finds stretches of periods with no events, where the other periods lead one to expect many."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detectors.arrays import Floats, Ints, Mask
from detectors.collective.calendar import phases
from detectors.collective.signals import Totals

# Set by judgement.
_FEWEST_MISSED = 20  # events
_FEWEST_OTHERS = 7  # periods with events
_LONGEST = 20_000  # periods; earlier ones are not looked at
_MOST_TESTED = 30  # stretches of a group
_NEARBY = 7  # periods with events on each side, which give the current level
_USUAL_PAUSES = 4  # a group's silence must be twice as long as its fourth longest other one
_OFTEN_EMPTY = 0.1  # of the periods in which events are due
_QUIET = 0.1  # of the busiest period of a stretch; quieter ones at its ends are not part of it


class Silence(NamedTuple):
    group: int  # 0 stands for all events
    first: int
    last: int
    expected: Floats  # events in each period
    p_value: float

    @property
    def length(self) -> int:
        return self.last - self.first + 1


class Counts:
    """The events in each of consecutive periods, empty ones included. Group 0 is their total."""

    def __init__(self, unit: str, periods: Ints, counts: Floats, last: int) -> None:
        """Spread `counts` (periods, groups) over every period up to `last`."""
        self._first = max(int(periods[0]), last - _LONGEST)
        kept = periods >= self._first
        self._counts = np.zeros((counts.shape[1], last - self._first + 1))
        self._counts[:, periods[kept] - self._first] = counts[kept].T
        self._phases = phases(np.arange(self._first, last + 1), unit)

    def silences(self, group: int, level: float) -> Iterator[Silence]:
        """Yield a group's silences that are significant at `level`."""
        stretches, sizes = self._stretches(group)
        for index in np.argsort(-sizes, kind="stable")[:_MOST_TESTED].tolist():
            if found := self._test(group, stretches, sizes, index, level):
                yield found

    def current_silence(self, group: int, level: float) -> Silence | None:
        """Return a group's silence that lasts to the end, if it is significant at `level`."""
        counts = self._counts[group]
        if counts[-1] or (counts[::-1] > 0).argmax() * counts.max() < _FEWEST_MISSED:
            return None
        stretches, sizes = self._stretches(group)
        return self._test(group, stretches, sizes, len(sizes) - 1, level)

    def usually_empty(self, periods: Ints) -> Mask:
        """Say which `periods` come at a point of a cycle at which most others are empty."""
        occupied = (self._counts[0] > 0).astype(np.float64)
        found = np.zeros(len(occupied), bool)
        for phase in self._phases[1:]:
            others = np.bincount(phase)[phase] - 1
            found |= np.bincount(phase, occupied)[phase] - occupied < (others - 1) / 2
        return found.take(periods - self._first, mode="clip")

    def _active(self, group: int) -> Mask:
        """Return the periods that tell of a group: not before it began, nor in a general outage."""
        begun: Mask = np.maximum.accumulate(self._counts[group] > 0)
        return begun & (self._counts[0] > 0) if group else begun

    def _stretches(self, group: int) -> tuple[Ints, Floats]:
        """Return the start and stop of each empty stretch, and roughly how many events it lacks."""
        counts, active = self._counts[group], self._active(group)
        empty = (counts == 0) & np.maximum.accumulate(counts > 0)
        stretches = np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2)
        missed = np.append(0, (self._means(counts, active).min(axis=0) * active).cumsum())
        return stretches, missed[stretches[:, 1]] - missed[stretches[:, 0]]

    def _means(self, counts: Floats, known: Mask) -> Floats:
        """Return, for each cycle and period, the mean of the `known` periods at its point."""
        means = np.zeros((len(self._phases), len(counts)))
        for index, phase in enumerate(self._phases):
            peers, sums = np.bincount(phase, known), np.bincount(phase, counts * known)
            fallback = means[max(index - 1, 0)]
            means[index] = np.where(peers[phase] > 0, (sums / peers.clip(1))[phase], fallback)
        return means

    def _test(
        self, group: int, stretches: Ints, sizes: Floats, index: int, level: float
    ) -> Silence | None:
        """Test one stretch by the negative binomial chance of no event in any of its periods."""
        counts, active = self._counts[group], self._active(group)
        stretch, occupied = slice(*stretches[index]), np.flatnonzero(counts)
        pauses = np.sort(np.delete(sizes, index))
        if len(occupied) < _FEWEST_OTHERS or (
            group and len(pauses) >= _USUAL_PAUSES and sizes[index] < 2 * pauses[-_USUAL_PAUSES]
        ):
            return None
        known = active.copy()
        known[stretch] = False
        counts = counts.clip(max=np.quantile(counts[occupied], 0.9))  # a peak is no sign of gaps
        means = self._means(counts, known)
        # The most cautious cycle decides whether events were due. The closest says how many.
        spreads = [
            self._dispersion(counts, m, known, p) for m, p in zip(means, self._phases, strict=True)
        ]
        closest = means[int(np.argmin(spreads))]
        dispersion, place = max(min(spreads), 1e-6), occupied.searchsorted(stretch.start)
        sides = occupied[max(place - _NEARBY, 0) : place], occupied[place : place + _NEARBY]
        spans = (slice(side[0], side[-1] + 1) for side in sides if len(side))
        recent = [counts[span].sum() / (closest * known)[span].sum() for span in spans]
        usual = closest[stretch] * active[stretch]
        expected = usual * max(recent)
        due = np.minimum(usual * min(recent), means[:, stretch].min(axis=0))
        surprises = np.log1p(dispersion * due) / dispersion
        # Events that come in batches leave more periods empty than their variance suggests.
        empty = np.average(counts[known] == 0, weights=closest[known])
        if empty > _OFTEN_EMPTY and len(pauses) >= _USUAL_PAUSES:
            surprises = surprises.clip(max=-math.log(empty))
        p_value = math.exp(-min(surprises.sum(), 690))
        if due.sum() < _FEWEST_MISSED or p_value >= level:
            return None
        first, last = np.flatnonzero(due >= _QUIET * due.max())[[0, -1]].tolist()
        start = self._first + int(stretch.start)
        return Silence(group, start + first, start + last, expected[first : last + 1], p_value)

    @staticmethod
    def _dispersion(counts: Floats, means: Floats, known: Mask, phase: Ints) -> float:
        """Estimate the variance beyond Poisson's, as a share of the squared mean."""
        n, fitted = known.sum(), np.count_nonzero(np.bincount(phase, known))
        if 2 * fitted > n:
            return math.inf
        counts, means = counts[known], means[known]
        squares = ((counts - means) ** 2).sum() * n / (n - fitted)
        return float((squares - means.sum()) / (means**2).sum())


def without_silences(totals: Totals, silences: list[tuple[int, int, int]]) -> Totals:
    """Blank what would mislead a baseline: strays in usually empty periods, and `silences`.

    Each of those is a group with its first and last period.
    """
    if not len(totals.periods):
        return totals
    blank, periods, overall = (
        np.zeros(totals.counts.shape, bool),
        totals.periods,
        totals.counts[:, 0],
    )
    counts = Counts(totals.unit, periods, totals.counts[:, :1], int(periods[-1]))
    blank[counts.usually_empty(periods) & (overall < np.median(overall) / 2)] = True
    for group, first, last in silences:
        blank[(first <= periods) & (periods <= last), group] = True
    values = np.where(blank[..., None], np.nan, totals.values)
    return replace(totals, counts=np.where(blank, np.nan, totals.counts), values=values)
