"""Draws the figures about digits, periods and cases."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dataflows.alerts.wording import figure
from detectors.collective.benford import Benford
from detectors.collective.calendar import name_of
from detectors.collective.links import Case, Tie
from detectors.collective.periods import Review
from oddwatch.audit.findings import Timeline
from oddwatch.audit.table import Table
from oddwatch.report.drawing import FIXED, FLAGGED, INK, ORDINARY, PALETTE, WARNED, drawing, label

MOST_DRAWN_ROWS = 40


def digit_bars(found: Benford) -> str:
    with drawing(2, 2, height=5) as plot:
        first, second, spare, last = plot.axes
        spare.remove()
        last.set_subplotspec(last.get_gridspec()[1, :])
        for axes, test in zip((first, second, last), found.tests, strict=True):
            colours = [FLAGGED if digit in test.in_excess else ORDINARY for digit in test.digits]
            axes.bar(test.digits, test.observed, color=colours)
            axes.plot(test.digits, test.expected, color=INK, linewidth=1, label="Benford's law")
            axes.set(title=f"{test.name.capitalize()} digit{'s' * (axes is last)}", xmargin=0.01)
            axes.set_xticks(test.digits[:: 5 if axes is last else 1])
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        first.legend()
    return plot.image


def _over_time(axes: Any, timeline: Timeline, ticks: int) -> None:
    unit = timeline.totals.unit
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 1.2, 2.4, 3, 6, 10]))
    axes.xaxis.set_major_formatter(lambda at, _: name_of(int(at), unit).replace("T", " "))
    axes.yaxis.set_major_formatter(lambda value, _: figure(value))
    axes.set(xmargin=0.01)


def overview(timeline: Timeline, review: Review) -> str:
    periods, anomalous = timeline.totals.periods, review.anomalous
    with drawing(height=2.8) as plot:
        (axes,) = plot.axes
        top = 3 * review.cutoff
        distances = review.distances.clip(max=top)
        axes.vlines(periods, 0, distances, ORDINARY, linewidth=min(6, 400 / len(periods) + 0.3))
        mark = partial(axes.scatter, s=24, zorder=3)
        mark(periods[anomalous], distances[anomalous], c=FLAGGED, label="anomalous")
        if rows := sorted({row for row, _ in review.recurring}):
            mark(periods[rows], distances[rows], c=WARNED, marker="D", label="recurs with a season")
        for index, silence in enumerate(timeline.outages):
            ends, name = (silence.first - 0.5, silence.last + 0.5), None if index else "no rows"
            axes.axvspan(*ends, color=FLAGGED, alpha=0.25, linewidth=0.5, label=name)
        axes.axhline(review.cutoff, color=FIXED, linestyle="--", linewidth=1, label="cutoff")
        axes.set(ylabel="squared distance", ylim=0)
        _over_time(axes, timeline, 8)
        plot.figure.legend(loc="outside lower center", ncols=4)
    return plot.image


def drill_down(timeline: Timeline, review: Review, row: int, titles: dict[int, str]) -> str:
    """Plot the signals in `titles` around one period."""
    near = slice(max(0, row - 60), row + 60)
    periods = timeline.totals.periods
    with drawing(len(titles), height=2.4) as plot:
        for axes, (signal, title) in zip(plot.axes, titles.items(), strict=True):
            expected, observed = review.expected[near, signal], review.observed[near, signal]
            axes.plot(periods[near], expected, color=ORDINARY, linewidth=2, label="expected")
            axes.plot(periods[near], observed, color=INK, linewidth=1, label="observed")
            axes.scatter(periods[row], review.observed[row, signal], 30, FLAGGED, zorder=3)
            axes.set(title=title)
            _over_time(axes, timeline, 6 // len(titles) + 1)
        handles, labels = plot.axes[0].get_legend_handles_labels()
        plot.figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return plot.image


def case_graph(case: Case, table: Table, shown: Callable[[str, str], str]) -> str:
    """Draw the rows on a ring, with the linking entities inside it and the others outside."""
    rows = np.array([int(event) for event in case.events][:MOST_DRAWN_ROWS])
    events, fields = table.events[rows], table.parts.links
    ties = [[(name, events.column(name)[i].as_py()) for name in fields] for i in range(len(rows))]
    ties.sort(key=lambda of_row: [tie for tie in of_row if tie in case.links] + of_row)
    strongest = {tie for tie in case.links if tie[0] != fields[0] or len(fields) == 1}
    ring = np.exp(2j * np.pi * np.arange(len(rows)) / len(rows))
    members: dict[Tie, list[complex]] = {}
    for point, of_row in zip(ring, ties, strict=True):
        for tie in of_row:
            if tie[1]:
                members.setdefault(tie, []).append(point)
    with drawing(height=5) as plot:
        (axes,) = plot.axes
        for (field, value), points in members.items():
            colour, links = PALETTE[2 + fields.index(field) % 6], (field, value) in strongest
            middle = np.mean(points)
            outside = 1.25 + 0.15 * fields.index(field)
            node = 0.6 * middle if links else outside * np.exp(1j * np.angle(middle))
            for point in points:
                line = np.array([node, point])
                axes.plot(line.real, line.imag, color=colour, linewidth=0.6)
            axes.scatter(node.real, node.imag, 160 if links else 18, colour, zorder=3)
            box = {"facecolor": "white", "edgecolor": colour} if links else None
            text = label(f"{field} {shown(field, value)}" if links else shown(field, value))
            shift = (0, 14) if links else (16 * node.real, 8 * node.imag)
            style = {"fontsize": 9 if links else 7, "bbox": box, "ha": "center", "va": "center"}
            axes.annotate(text, (node.real, node.imag), shift, textcoords="offset points", **style)
        axes.scatter(ring.real, ring.imag, 28, FLAGGED, zorder=3)
        axes.set(xlim=(-1.9, 1.9), ylim=(-1.6, 1.6))
        axes.set_axis_off()
    return plot.image
