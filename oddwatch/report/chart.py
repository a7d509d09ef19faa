"""Lays out the chart of distances over time, in the coordinates of its SVG."""

from dataclasses import dataclass

import numpy as np

from dataflows.core.values import iso_time, time_of
from detectors.arrays import DAY, HOUR, MINUTE, SECOND, Floats
from oddwatch.report.data import ReportData

LEFT, RIGHT, TOP, BOTTOM = 48, 944, 12, 312
_TIME_STEPS = [
    *(n * SECOND for n in (1, 5, 15)),
    *(n * MINUTE for n in (1, 5, 15)),
    *(n * HOUR for n in (1, 3, 6, 12)),
]
_ROUND = np.outer(10 ** np.arange(12), [1, 2, 5]).ravel()
_MOST_TICKS = 8


@dataclass(frozen=True)
class Band:
    """A window with an excess, and its adaptive cutoff if it has one."""

    x: float
    width: float
    cutoff_y: float | None
    title: str


class Chart:
    """Plots time against distance, on a square-root scale that spreads chi-square well."""

    def __init__(self, report: ReportData) -> None:
        ordinary, flagged = report.ordinary.points, report.flagged.points
        schema, everything = report.schema, np.concatenate([ordinary, flagged])
        self._start = everything[:, 0].min()
        self._end = max(everything[:, 0].max(), self._start + SECOND)
        # One absurd value must not flatten the rest; it is drawn at the top edge.
        self._highest = np.clip(everything[:, 1].max(), 1.3 * schema.cutoff, 10 * schema.cutoff)

        self.ordinary = self._dots(ordinary[ordinary[:, 1] <= schema.cutoff])
        self.flagged = self._dots(flagged)
        self.cutoff_y = self._y(schema.cutoff)
        self.bands = []
        for window in report.windows:
            left, right = (self._x(time_of(window[edge])) for edge in ("start", "end"))
            cutoff = window["adaptive_cutoff"]
            condition, excess = window["condition"], window["excess"]
            title = f"Window {window['window']}: {condition}, excess {excess:.1%}"
            self.bands.append(Band(left, max(right - left, 3), cutoff and self._y(cutoff), title))
        levels = [0, *_ROUND[(self._highest / 50 < _ROUND) & (self._highest >= _ROUND)]]
        self.y_ticks = [(self._y(level), f"{level:,}") for level in levels]
        self.x_ticks = self._x_ticks(timed=schema.timed)

    def _x(self, time: float) -> float:
        return round(float(np.interp(time, [self._start, self._end], [LEFT, RIGHT])), 1)

    def _y(self, distance: float) -> float:
        y = np.interp(max(distance, 0) ** 0.5, [0, self._highest**0.5], [BOTTOM, TOP])
        return round(float(y), 1)

    def _dots(self, points: Floats) -> str:
        """Return an SVG path of strokes with no length, which round caps turn into dots."""
        return "".join(f"M{self._x(time)} {self._y(distance)}h0" for time, distance in points)

    def _x_ticks(self, *, timed: bool) -> list[tuple[float, str]]:
        steps = [*_TIME_STEPS, *(int(n) * DAY for n in _ROUND)] if timed else _ROUND * SECOND
        step = int(next(step for step in steps if (self._end - self._start) / step <= _MOST_TICKS))
        ticks = range(-(-int(self._start) // step) * step, int(self._end) + 1, step)
        shown = slice(0, 10) if step >= DAY else slice(5, 16) if step >= MINUTE else slice(11, 19)
        return [
            (self._x(t), iso_time(t)[shown].replace("T", " ") if timed else f"{t // SECOND:,}")
            for t in ticks
        ]
