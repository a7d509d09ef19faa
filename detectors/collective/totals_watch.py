"""Watches each period's count and sum, in total and by group."""

import itertools
from collections.abc import Iterator

import numpy as np

from detectors.arrays import MINUTE, Floats, Hashes, Ints, State
from detectors.collective.calendar import name_of, periods_of
from detectors.collective.periods import Driver, Review, review_periods
from detectors.collective.signals import COUNT, Signals, Totals
from detectors.collective.watcher import Pattern, Rows, Scope, Texts

# Set by judgement.
_OPENING, _HOURLY_WITHIN = 200, 12 * MINUTE  # periods are hours if the first events are this fast
_MOST_GROUPS = 30
# The periods that it takes to know the daily or weekly rhythm, and the most that are kept.
_HISTORY = {"hour": (72, 24 * 35), "day": (21, 1200), "week": (14, 260), "month": (14, 120)}
_LEAST_CHANGE = 0.2  # of the expected value; at high volume, any wobble is significant
_SHARE_WORSE, _FEWEST_WORSE = 0.02, 4  # an anomalous period has fewer earlier ones that were worse
_LEVEL = 0.001
_AHEAD = 200
_SUSPICIOUS = 3.5  # standard deviations


class TotalsWatch:
    """Tests each closed period. The slow full review runs only if it strays from the forecast."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._unit = scope, scope.period
        self._first_clocks = np.empty(0, np.int64)
        self._groups: dict[int, str] = {}  # by key, in order of appearance
        self._period: int | None = None
        self._whole = False  # the open period was seen from its start
        # Counts and sums. Column 0 is the total, and the last holds events in no listed group.
        self._open = np.zeros((2, _MOST_GROUPS + 2))
        self._periods, self._closed = np.empty(0, np.int64), np.empty((0, *self._open.shape))
        self._outlook: tuple[int, Signals, Floats, Floats, float] | None = None  # from which period

    def observe(self, rows: Rows) -> Iterator[Pattern]:
        scope, first = self._scope, 0
        if not scope.timed:
            return
        if self._unit is None:
            first = _OPENING - len(self._first_clocks)
            self._first_clocks = np.append(self._first_clocks, rows.clock[:first])
            if len(self._first_clocks) < _OPENING:
                return
            span = np.ptp(self._first_clocks[_OPENING // 10 :])
            self._unit = "hour" if 0 < span < _HOURLY_WITHIN else "day"
        periods = periods_of(rows.clock[first:], self._unit)
        if not len(periods):
            return
        edges = first + np.flatnonzero(periods[1:] != periods[:-1]) + 1
        for start, stop in itertools.pairwise([first, *edges.tolist(), len(rows.clock)]):
            if (period := int(periods[start - first])) != self._period:
                if self._whole and self._period is not None:
                    yield from self._close(start, self._period, self._unit)
                self._open, self._whole = np.zeros_like(self._open), self._period is not None
                self._period = period
            places = np.full(stop - start, -1)
            if scope.by:
                places = self._places(rows.texts[scope.by], start, stop)
            np.add.at(self._open[0], places, 1.0)
            if scope.amount:  # one by one, so that the rounding does not depend on the batches
                np.add.at(self._open[1], places, np.abs(rows.numbers[scope.amount][start:stop]))

    def _places(self, texts: Texts, start: int, stop: int) -> Ints:
        keys = texts.keys[start:stop]
        places = self._find(keys)
        room = _MOST_GROUPS - len(self._groups)
        if room > 0 and len(new := np.flatnonzero((places < 0) & (keys != 0))):
            firsts = np.sort(new[np.unique(keys[new], return_index=True)[1]])
            for row in firsts[:room].tolist():
                self._groups[int(keys[row])] = texts.spell(start + row)
            return self._find(keys)
        return places

    def _find(self, keys: Hashes) -> Ints:
        places = np.full(len(keys), -1, np.int8)
        for place, key in enumerate(self._groups, 1):
            places += (keys == key) * np.int8(place + 1)
        return places.astype(np.int64)

    def _close(self, row: int, period: int, unit: str) -> Iterator[Pattern]:
        self._open[:, 0] = self._open.sum(axis=1)
        earlier = np.flatnonzero(self._periods < period)[-_HISTORY[unit][1] :]
        self._periods = np.append(self._periods[earlier], period)
        self._closed = np.concatenate([self._closed[earlier], self._open[None]])
        if len(self._periods) <= _HISTORY[unit][0] or self._is_as_forecast(unit):
            return
        review = review_periods(self._totals(unit, slice(None)), _LEVEL, _AHEAD)
        if review is None:
            return
        worst, lead = np.abs(review.scores).max(axis=1), review.drivers(-1)[0]
        bar = float(np.sort(worst[:-1])[-max(_FEWEST_WORSE, int(_SHARE_WORSE * len(worst)))])
        self._outlook = period + 1, review.signals, review.forecast, review.scale, bar
        material = abs(lead.value - lead.expected) > _LEAST_CHANGE * lead.expected
        if review.distances[-1] > review.cutoff and worst[-1] > bar and material:
            yield self._pattern(row, review, unit)

    def _totals(self, unit: str, rows: slice) -> Totals:
        counts, sums = self._closed[rows, :, : len(self._groups) + 1].transpose(1, 0, 2)
        columns = sums[..., None][..., : bool(self._scope.amount)]
        return Totals(unit, self._periods[rows], counts, columns, np.zeros(columns.shape[2], bool))

    def _is_as_forecast(self, unit: str) -> bool:
        if self._outlook is None:
            return False
        first, signals, forecast, scale, bar = self._outlook
        # A forecast from a short history soon goes out of date.
        if not 0 <= (step := self._periods[-1] - first) < min(_AHEAD, len(self._periods) / 2):
            return False
        values, _ = signals.measure(self._totals(unit, slice(-1, None)))
        scores = (values[0] - forecast[step]) / scale
        return bool(np.abs(scores).max() < max(_SUSPICIOUS, 0.9 * bar))

    def _pattern(self, row: int, review: Review, unit: str) -> Pattern:
        scope, names = self._scope, [None, *self._groups.values()]
        drivers, period = review.drivers(-1), name_of(int(self._periods[-1]), unit)

        def described(driver: Driver) -> dict[str, object]:
            column = "count" if driver.column == COUNT else scope.amount
            figures = {"value": round(driver.value, 2), "typical": round(driver.expected, 2)}
            return {"group": names[driver.group], "column": column, **figures}

        lead, group = drivers[0], names[drivers[0].group]
        what = "count of events" if lead.column == COUNT else f"total {scope.amount}"
        message = (
            f"the {what}{f' for this {scope.by}' if group else ''} in the {unit} of {period} is "
            f"{lead.value:,.0f}, where {lead.expected:,.0f} was expected"
        )
        details = {"period": period, "by": scope.by, "drivers": list(map(described, drivers))}
        about = {scope.by: group} if scope.by and group else {}
        p_value = float(review.p_values[-1])
        severity = "high" if p_value < _LEVEL / 100 else "medium"
        return Pattern(row, period, message, about, severity, {**details, "p_value": p_value})

    def snapshot(self) -> State:
        outlook = self._outlook and (self._outlook[0], vars(self._outlook[1]), *self._outlook[2:])
        return {
            "settings": (self._scope.by, self._scope.period),
            "progress": (self._unit, self._first_clocks, self._period, self._whole),
            "groups": list(self._groups.items()),
            "totals": (self._open.copy(), self._periods, self._closed),
            "outlook": outlook,
        }

    def restore(self, state: State) -> None:
        """Restore the history, unless the grouping or the period has been changed."""
        if state["settings"] == (self._scope.by, self._scope.period):
            self._unit, self._first_clocks, self._period, self._whole = state["progress"]
            self._groups = dict(state["groups"])
            self._open, self._periods, self._closed = state["totals"]
            if state["outlook"]:
                first, signals, forecast, scale, bar = state["outlook"]
                self._outlook = first, Signals(**signals), forecast, scale, bar
