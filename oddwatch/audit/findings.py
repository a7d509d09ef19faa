"""Runs every detector over a table."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dataflows.core.errors import OddwatchError
from detectors.arrays import DAY, FOREVER, Ints, rows_by_group
from detectors.collective.benford import FEWEST, Benford, benford
from detectors.collective.calendar import STEP, name_of, periods_of
from detectors.collective.extremes import Extremes, find_extremes
from detectors.collective.links import Case, CaseLinker, Flag
from detectors.collective.periods import Driver, Review, review_periods
from detectors.collective.signals import COUNT, Totals
from detectors.robust.screening import Screening, fewest_rows, screen, screen_classically
from oddwatch.audit.table import Table
from oddwatch.audit.totals import add_up

_PERIODS_LEVEL = 0.025  # for all periods together
_MOST_GROUPS = 200
_MOST_LINKED = 20_000
_HORIZON = 30 * DAY


@dataclass(frozen=True)
class Timeline:
    totals: Totals
    groups: list[str | None]  # None stands for all rows
    columns: tuple[str, ...]
    review: Review | None

    def period(self, row: int) -> str:
        return name_of(int(self.totals.periods[row]), self.totals.unit)

    def period_at(self, time: int) -> str:
        return name_of(int(periods_of(np.array([time]), self.totals.unit)[0]), self.totals.unit)

    @property
    def unit(self) -> str:
        return "period" if self.totals.unit == STEP else self.totals.unit

    def group(self, driver: Driver) -> str | None:
        return self.groups[driver.group]

    def column(self, driver: Driver) -> str:
        return "count" if driver.column == COUNT else self.columns[driver.column]


@dataclass(frozen=True)
class Findings:
    """Computes each finding on first use. Rows are numbered among the valid ones."""

    table: Table
    classic: bool
    period: str | None
    threshold: float

    @cached_property
    def screening(self) -> Screening:
        values, groups = self.table.values, self.table.groups
        complete, needed = int((~np.isnan(values)).all(axis=0).sum()), fewest_rows(len(values))
        if complete < needed:
            gappiest = self.table.parts.columns[np.isnan(values).sum(axis=1).argmax()]
            hint = f"; leave {gappiest!r} out of --columns" if len(self.table) >= needed else ""
            raise OddwatchError(
                f"{len(values)} columns need {needed} rows that have them all, "
                f"and there are {complete}{hint}"
            )
        if self.classic:
            return screen_classically(values)
        if self.table.parts.amount:  # a refund is as ordinary as a payment of its size
            values = np.vstack([np.abs(values[0]), values[1:]])
        return screen(values, groups and groups[0])

    @cached_property
    def outliers(self) -> Ints:
        """The outlying rows, worst first."""
        rows = np.flatnonzero(self.screening.outliers)
        # Calibrated distances tie where the probability underflows, so the raw ones give the order.
        return rows[np.argsort(-self.screening.ellipsoid.distances(self.screening.values[:, rows]))]

    @cached_property
    def reasons(self) -> Ints:
        """The column with the largest share of each outlier's distance."""
        pieces = np.array_split(self.outliers, len(self.outliers) // 1000 + 1)
        ellipsoid, values = self.screening.ellipsoid, self.screening.values
        return np.concatenate([ellipsoid.shares(values[:, rows]).argmax(axis=0) for rows in pieces])

    @cached_property
    def amount_total(self) -> float | None:
        amount = self.table.parts.amount
        return round(math.fsum(self.table.events.number(amount)), 6) if amount else None

    def _segments(self, field: str | None, fewest: int = 1) -> list[tuple[str, Ints]]:
        if field is None:
            return []
        codes, names = self.table.coded(field)
        largest = rows_by_group(codes, _MOST_GROUPS)
        return [(names[codes[rows[0]]], rows) for rows in largest if len(rows) >= fewest]

    @cached_property
    def extremes(self) -> list[tuple[str, str | None, Ints, Extremes]]:
        """The (column, group, rows, extremes) of each column, overall and in each group."""
        segments = [(None, np.arange(len(self.table))), *self._segments(self.table.parts.by)]
        return [
            (name, group, rows, find_extremes(column[rows], self.threshold))
            for name, column in zip(self.table.parts.columns, self.table.values, strict=True)
            for group, rows in segments
        ]

    @cached_property
    def digits(self) -> list[tuple[str | None, str | None, Benford]]:
        """The (field, value, Benford test) of all amounts, and of each group and entity."""
        parts = self.table.parts
        if parts.amount is None:
            return []
        amounts = self.table.events.number(parts.amount)
        fields = dict.fromkeys([parts.by, *parts.links])
        segments = [(f, name, rows) for f in fields for name, rows in self._segments(f, FEWEST)]
        tests = [(field, name, benford(amounts[rows])) for field, name, rows in segments]
        return [(None, None, benford(amounts)), *tests]

    @cached_property
    def timeline(self) -> Timeline | None:
        if self.table.parts.time is None:
            return None
        totals, groups = add_up(self.table, self.period)
        review = review_periods(totals, _PERIODS_LEVEL / max(len(totals.periods), 1))
        return Timeline(totals, groups, self.table.parts.columns, review)

    @cached_property
    def cases(self) -> list[Case]:
        """The cases, least likely by chance first. Their event ids are row numbers."""
        table, links = self.table, self.table.parts.links
        times = table.events.time if table.parts.time else np.zeros(len(table), np.int64)
        coded = {name: table.coded(name) for name in links}
        counts = {name: np.bincount(codes)[codes] for name, (codes, _) in coded.items()}
        linker, cases = CaseLinker(_HORIZON if table.parts.time else FOREVER), {}
        rows = np.sort(self.outliers[:_MOST_LINKED] if links else self.outliers[:0])
        for row in rows[times[rows].argsort(kind="stable")].tolist():
            ties = [(name, names[codes[row]]) for name, (codes, names) in coded.items()]
            payer = ties[0] if len(ties) > 1 and ties[0][1] else None
            flag = Flag(str(row), int(times[row]), [tie for tie in ties if tie[1]], payer)
            shares = {name: float(counts[name][row] / len(table)) for name in links}
            if case := linker.add(flag, shares):
                cases[case.name] = case
        return sorted(filter(lambda c: c.size, cases.values()), key=lambda c: -c.surprise)
