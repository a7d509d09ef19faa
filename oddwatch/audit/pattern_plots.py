"""The figures about digits, periods and cases."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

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
    with drawing(2, 2, height=5) as made:
        first, second, spare, last = made.axes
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
    return made.image


def _over_time(axes: Any, timeline: Timeline, ticks: int) -> None:
    unit = timeline.totals.unit
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 1.2, 2.4, 3, 6, 10]))
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda at, _: name_of(int(at), unit).replace("T", " "))
    )
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
    axes.set(xmargin=0.01)


def overview(timeline: Timeline, review: Review) -> str:
    periods, anomalous = timeline.totals.periods, review.anomalous
    with drawing(height=2.8) as made:
        (axes,) = made.axes
        top = 3 * review.cutoff
        distances = review.distances.clip(max=top)
        axes.vlines(periods, 0, distances, ORDINARY, linewidth=min(6, 400 / len(periods) + 0.3))
        axes.scatter(
            periods[anomalous], distances[anomalous], 24, FLAGGED, zorder=3, label="anomalous"
        )
        if rows := sorted({row for row, _ in review.recurring}):
            axes.scatter(
                periods[rows],
                distances[rows],
                s=24,
                c=WARNED,
                marker="D",
                zorder=3,
                label="recurs with a season",
            )
        axes.axhline(review.cutoff, color=FIXED, linestyle="--", linewidth=1, label="cutoff")
        axes.set(ylabel="squared distance", ylim=0)
        _over_time(axes, timeline, 8)
        made.figure.legend(loc="outside lower center", ncols=3)
    return made.image


def drill_down(timeline: Timeline, review: Review, row: int, titles: dict[int, str]) -> str:
    """Some signals, by their titles, around one period."""
    near = slice(max(0, row - 60), row + 60)
    periods = timeline.totals.periods
    with drawing(len(titles), height=2.4) as made:
        for axes, (signal, title) in zip(made.axes, titles.items(), strict=True):
            axes.plot(
                periods[near],
                review.expected[near, signal],
                color=ORDINARY,
                linewidth=2,
                label="expected",
            )
            axes.plot(
                periods[near],
                review.observed[near, signal],
                color=INK,
                linewidth=1,
                label="observed",
            )
            axes.scatter(periods[row], review.observed[row, signal], 30, FLAGGED, zorder=3)
            axes.set(title=title)
            _over_time(axes, timeline, 6 // len(titles) + 1)
        made.figure.legend(
            *made.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
        )
    return made.image


def case_graph(case: Case, table: Table, shown: Callable[[str, str], str]) -> str:
    """Rows on a ring, with what they share inside it and what each has alone outside."""
    rows = np.array([int(event) for event in case.events][:MOST_DRAWN_ROWS])
    events, fields = table.events[rows], table.parts.links
    ties = [[(name, events.column(name)[i].as_py()) for name in fields] for i in range(len(rows))]
    order = sorted(
        range(len(rows)), key=lambda i: [tie for tie in ties[i] if tie in case.links] + ties[i]
    )
    strongest = {tie for tie in case.links if tie[0] != fields[0] or len(fields) == 1}
    ring = np.exp(2j * np.pi * np.arange(len(rows)) / len(rows))
    members: dict[Tie, list[complex]] = {}
    for place, index in zip(ring, order, strict=True):
        for tie in ties[index]:
            if tie[1]:
                members.setdefault(tie, []).append(place)
    with drawing(height=5) as made:
        (axes,) = made.axes
        for (field, value), places in members.items():
            colour, binds = PALETTE[2 + fields.index(field) % 6], (field, value) in strongest
            middle = np.mean(places)
            outside = 1.25 + 0.15 * fields.index(field)
            node = 0.6 * middle if binds else outside * np.exp(1j * np.angle(middle))
            for place in places:
                axes.plot(
                    [node.real, place.real], [node.imag, place.imag], color=colour, linewidth=0.6
                )
            axes.scatter(node.real, node.imag, 160 if binds else 18, colour, zorder=3)
            box = {"facecolor": "white", "edgecolor": colour} if binds else None
            text = label(f"{field} {shown(field, value)}" if binds else shown(field, value))
            shift = (0, 14) if binds else (16 * node.real, 8 * node.imag)
            axes.annotate(
                text,
                (node.real, node.imag),
                shift,
                textcoords="offset points",
                ha="center",
                va="center",
                fontsize=9 if binds else 7,
                bbox=box,
            )
        axes.scatter(ring.real, ring.imag, 28, FLAGGED, zorder=3)
        axes.set(xlim=(-1.9, 1.9), ylim=(-1.6, 1.6))
        axes.set_axis_off()
    return made.image
