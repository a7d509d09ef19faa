"""Watches each period's count and sum, in total and by group."""

import itertools
from collections.abc import Iterator

import numpy as np

from detectors.arrays import MINUTE, Floats, Hashes, Ints, State
from detectors.collective.calendar import name_of, periods_of
from detectors.collective.periods import Driver, Review, review_periods
from detectors.collective.signals import COUNT, Signals, Totals
from detectors.collective.silence import Counts, Silence, without_silences
from detectors.collective.watcher import Pattern, Rows, Scope, Texts

# Set by judgement.
_OPENING, _HOURLY_WITHIN = 200, 12 * MINUTE  # periods are hours if the first events are this fast
_MOST_GROUPS = 30
# The periods that it takes to know the daily or weekly rhythm, and the most that are kept.
_HISTORY = {"hour": (72, 24 * 35), "day": (21, 1200), "week": (14, 260), "month": (14, 120)}
_LEAST_CHANGE = 0.2  # of the expected value; at high volume, any wobble is significant
_SHARE_WORSE, _FEWEST_WORSE = 0.02, 4  # an anomalous period has fewer earlier ones that were worse
_LEVEL = 0.001
_SILENCE_LEVEL = 1e-6  # stricter, since each group is tested in each period
_MOST_EMPTY = 24 * 8  # periods in a row that are tested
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
        self._silent: dict[int, tuple[int, int]] = {}  # by group, the ends of a reported silence
        self._idle_since: int | None = None  # the period of the last event, if `idle` has closed it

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
            period = int(periods[start - first])
            if not self._is_overtaken(period):
                yield from self._move_to(period, start, self._unit)
                self._idle_since = None
            places = np.full(stop - start, -1)
            if scope.by:
                places = self._places(rows.texts[scope.by], start, stop)
            np.add.at(self._open[0], places, 1.0)
            if scope.amount:  # one by one, so that the rounding does not depend on the batches
                np.add.at(self._open[1], places, np.abs(rows.numbers[scope.amount][start:stop]))

    def idle(self, now: int) -> Iterator[Pattern]:
        if self._unit is None or self._period is None:
            return
        if (period := int(periods_of(np.array([now]), self._unit)[0])) > self._period:
            if self._idle_since is None:
                self._idle_since = self._period
            yield from self._move_to(period, 0, self._unit)

    def _is_overtaken(self, period: int) -> bool:
        """Whether `idle` has closed this period. Its late events then count in the open one."""
        since, current = self._idle_since, self._period
        return since is not None and current is not None and since <= period < current

    def _move_to(self, period: int, row: int, unit: str) -> Iterator[Pattern]:
        """Close the open period and the empty ones after it, and open `period`."""
        if period == (current := self._period):
            return
        if current is not None:
            if self._whole and self._open[0].any():
                yield from self._close(row, current, unit)
            if len(self._periods) > _HISTORY[unit][0]:
                latest = int(self._periods[-1])
                for empty in range(max(current, latest + 1), min(period, latest + _MOST_EMPTY)):
                    yield from self._new_silences(row, empty, unit, [0])
            if period < current:
                self._silent = {}
        self._open, self._whole = np.zeros_like(self._open), current is not None
        self._period = period

    def _new_silences(
        self, row: int, period: int, unit: str, groups: list[int]
    ) -> Iterator[Pattern]:
        """Report those of `groups`, all empty in `period`, whose silence has become significant."""
        if not (groups := [group for group in groups if group not in self._silent]):
            return
        counts = Counts(unit, self._periods, self._closed[:, 0], period)
        for group in groups:
            if silence := counts.current_silence(group, _SILENCE_LEVEL):
                self._silent[group] = silence.first, period
                yield self._silence_pattern(row, silence, unit)

    def _ended_silences(self, row: int, period: int, unit: str) -> Iterator[Pattern]:
        """Say how long each reported silence lasted in the end, if it went on after its alert."""
        for group in [group for group in self._silent if self._open[0, group]]:
            first, reported = self._silent.pop(group)
            if period > reported + 1:
                whose, about = self._subject(group)
                since, until = name_of(first, unit), name_of(period, unit)
                message = (
                    f"events{whose} resumed in the {unit} of {until}, "
                    f"after {period - first} {unit}s without any"
                )
                details: dict[str, object] = {"period": until, "by": self._scope.by, "drivers": []}
                details |= {"p_value": None, "silent_since": since}
                yield Pattern(row, f"resumed {until} {group}", message, about, "low", details)

    def _subject(self, group: int) -> tuple[str, dict[str, str]]:
        """Return the words for a group in a message, and the entity that it is."""
        if not (group and (by := self._scope.by)):
            return "", {}
        return f" for this {by}", {by: [*self._groups.values()][group - 1]}

    def _silence_pattern(self, row: int, silence: Silence, unit: str) -> Pattern:
        whose, about = self._subject(silence.group)
        since, expected = name_of(silence.first, unit), float(silence.expected.sum())
        span = f"{unit} of" if silence.length == 1 else f"{silence.length} {unit}s from"
        message = f"no events{whose} in the {span} {since}, where {expected:,.0f} were expected"
        group = next(iter(about.values()), None)
        driver = {"group": group, "column": "count", "value": 0.0, "typical": round(expected, 2)}
        details = {"period": name_of(silence.last, unit), "by": self._scope.by, "drivers": [driver]}
        more = {"p_value": silence.p_value, "silent_since": since}
        identity = f"silent {since} {silence.group}"
        return Pattern(row, identity, message, about, "high", {**details, **more})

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
        if len(self._periods) <= _HISTORY[unit][0]:
            return
        yield from self._ended_silences(row, period, unit)
        empty = np.flatnonzero(self._open[0, : len(self._groups) + 1] == 0).tolist()
        yield from self._new_silences(row, period, unit, empty)
        if self._is_as_forecast(unit):
            return
        silences = [(group, first, period) for group, (first, _) in self._silent.items()]
        totals = without_silences(self._totals(unit, slice(None)), silences)
        review = review_periods(totals, _LEVEL, _AHEAD)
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
        scores[np.isin(signals.groups, [*self._silent])] = 0
        return bool(np.abs(scores).max() < max(_SUSPICIOUS, 0.9 * bar))

    def _pattern(self, row: int, review: Review, unit: str) -> Pattern:
        scope, names = self._scope, [None, *self._groups.values()]
        drivers, period = review.drivers(-1), name_of(int(self._periods[-1]), unit)

        def described(driver: Driver) -> dict[str, object]:
            column = "count" if driver.column == COUNT else scope.amount
            figures = {"value": round(driver.value, 2), "typical": round(driver.expected, 2)}
            return {"group": names[driver.group], "column": column, **figures}

        lead = drivers[0]
        whose, about = self._subject(lead.group)
        what = "count of events" if lead.column == COUNT else f"total {scope.amount}"
        message = (
            f"the {what}{whose} in the {unit} of {period} is "
            f"{lead.value:,.0f}, where {lead.expected:,.0f} was expected"
        )
        details = {"period": period, "by": scope.by, "drivers": list(map(described, drivers))}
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
            "silent": list(self._silent.items()),
            "idle_since": self._idle_since,
        }

    def restore(self, state: State) -> None:
        """Restore the history, unless the grouping or the period has been changed."""
        if state["settings"] == (self._scope.by, self._scope.period):
            self._unit, self._first_clocks, self._period, self._whole = state["progress"]
            self._groups = dict(state["groups"])
            self._open, self._periods, self._closed = state["totals"]
            self._silent, self._idle_since = dict(state.get("silent", ())), state.get("idle_since")
            if state["outlook"]:
                first, signals, forecast, scale, bar = state["outlook"]
                self._outlook = first, Signals(**signals), forecast, scale, bar
