"""Runs every detector over a table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dataflows.core.errors import OddwatchError
from detectors.arrays import DAY, FOREVER, Ints
from detectors.collective.benford import FEWEST, Benford, benford
from detectors.collective.calendar import STEP, name_of, periods_of
from detectors.collective.extremes import Extremes, find_extremes
from detectors.collective.links import Case, CaseLinker, Flag
from detectors.collective.periods import Driver, Review, review_periods
from detectors.collective.signals import COUNT, Totals
from detectors.collective.silence import Counts, Silence, without_silences
from detectors.robust.columns import FEWEST_IN_A_GROUP, in_own_units
from detectors.robust.cutoff import FAR_TAIL
from detectors.robust.screening import Screening, fewest_rows, screen, screen_classically
from oddwatch.audit.table import Table
from oddwatch.audit.totals import add_up, counts_by_value

_PERIODS_LEVEL = 0.025  # for all periods together
_MOST_GROUPS = 200
_MOST_LINKED = 20_000
_HORIZON = 30 * DAY


class NamedSilence(NamedTuple):
    field: str | None  # this and the value are None for a silence of the whole table
    value: str | None
    silence: Silence


@dataclass(frozen=True)
class Timeline:
    totals: Totals
    groups: list[str | None]  # None stands for all rows
    columns: tuple[str, ...]
    review: Review | None
    silences: list[NamedSilence]  # those of the whole table first, then by the rows missed

    @property
    def outages(self) -> list[Silence]:
        """The silences of the whole table."""
        return [silence for field, _, silence in self.silences if field is None]

    def name(self, period: int) -> str:
        return name_of(period, self.totals.unit)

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
    rate: float = FAR_TAIL

    @cached_property
    def screening(self) -> Screening:
        table, parts = self.table, self.table.parts
        units = table.coded(parts.currency)[0] if parts.currency and table.currencies else None
        values = table.values if units is None else in_own_units(table.values, units)
        if units is not None and np.bincount(units).max() < FEWEST_IN_A_GROUP:
            raise OddwatchError(f"no currency has the {FEWEST_IN_A_GROUP} rows that are needed")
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
        groups = table.group_codes(parts.by) if parts.by else None
        # A refund is as ordinary as a payment of its size.
        return screen(table.values, groups, units=units, signed=bool(parts.amount), rate=self.rate)

    @cached_property
    def outliers(self) -> Ints:
        """The outlying rows, worst first."""
        rows = np.flatnonzero(self.screening.outliers)
        return rows[np.argsort(-self.screening.distances[rows], kind="stable")]

    @cached_property
    def reasons(self) -> Ints:
        """The column with the largest share of each outlier's distance."""
        pieces = np.array_split(self.outliers, len(self.outliers) // 1000 + 1)
        ellipsoid, values = self.screening.ellipsoid, self.screening.values
        return np.concatenate([ellipsoid.shares(values[:, rows]).argmax(axis=0) for rows in pieces])

    def worth(self, rows: Ints | slice = slice(None)) -> dict[str, float]:
        """Add up the amounts of `rows` by currency. With a single one, its name is empty."""
        if self.table.parts.amount is None:
            return {}
        amounts = self.table.events.number(self.table.parts.amount)[rows]
        currencies = self.table.currencies or {"": np.ones(len(self.table), bool)}
        parts = ((name, amounts[members[rows]]) for name, members in currencies.items())
        return {name: round(math.fsum(part), 6) for name, part in parts if len(part)}

    @cached_property
    def extremes(self) -> list[tuple[str, str | None, Ints, Extremes]]:
        """The (column, group, rows, extremes) of each column, overall and in each group."""
        table = self.table
        segments = [(None, np.arange(len(table))), *table.segments(table.parts.by, _MOST_GROUPS)]
        return [
            (name, group, rows, find_extremes(table.values[column, rows], self.threshold))
            for name, column, measured in table.measures
            for group, members in segments
            if len(rows := members[measured[members]])
        ]

    @cached_property
    def digits(self) -> list[tuple[str | None, str | None, Benford]]:
        """The (field, value, Benford test) of all amounts, and of each group and entity.

        With several currencies, those cover the commonest, and each other gets one test.
        """
        table, parts = self.table, self.table.parts
        if parts.amount is None:
            return []
        every = table.events.number(parts.amount)
        amounts = np.where(table.measures[0].rows, every, 0)
        fields = [
            field for field in dict.fromkeys([parts.by, *parts.links]) if field != parts.currency
        ]
        samples = [
            (f, name, amounts[rows])
            for f in fields
            for name, rows in table.segments(f, _MOST_GROUPS)
        ]
        others = [*table.currencies.items()][1:]
        samples += [(parts.currency, name, every[rows]) for name, rows in others]
        tests = [
            (f, name, benford(part))
            for f, name, part in samples
            if np.count_nonzero(part) >= FEWEST
        ]
        return [(None, None, benford(amounts)), *tests]

    @cached_property
    def timeline(self) -> Timeline | None:
        if self.table.parts.time is None:
            return None
        totals, groups = add_up(self.table, self.period)
        level = _PERIODS_LEVEL / max(len(totals.periods), 1)
        silences = list(self._silences(totals, level))
        silences.sort(key=lambda named: (named.field is not None, -named.silence.expected.sum()))
        by = self.table.parts.by
        blanks = [
            (groups.index(v), s.first, s.last) for f, v, s in silences if f == by and v in groups
        ]
        review = review_periods(without_silences(totals, blanks), level)
        names = tuple(measure.name for measure in self.table.measures)
        return Timeline(totals, groups, names, review, silences)

    def _silences(self, totals: Totals, level: float) -> Iterator[NamedSilence]:
        """Find the silences of the whole table, and of the busiest groups and entities."""
        if not len(totals.periods):
            return
        parts, unit, periods = self.table.parts, totals.unit, totals.periods
        last = int(periods[-1])
        for silence in Counts(unit, periods, totals.counts[:, :1], last).silences(0, level):
            yield NamedSilence(None, None, silence)
        payees = parts.links[1:] or parts.links  # a payer may well stop paying
        for field in filter(None, dict.fromkeys([parts.by, *payees])):
            table, names = counts_by_value(self.table, field, totals)
            counts = Counts(unit, periods, table, last)
            for group, name in enumerate(names, 1):
                for silence in counts.silences(group, level / len(names)):
                    yield NamedSilence(field, name, silence)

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
