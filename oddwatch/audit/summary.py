"""Describes the findings in plain sentences."""

from collections.abc import Iterator

import numpy as np

from dataflows.alerts.cases import describe
from dataflows.alerts.wording import figure, money
from dataflows.privacy.redactor import Redactor
from detectors.arrays import Ints
from detectors.collective.calendar import CYCLES
from detectors.collective.periods import Driver
from detectors.robust.columns import FEWEST_IN_A_GROUP
from oddwatch.audit.findings import Findings, NamedSilence, Timeline

_MOST_NAMED = 3


class Summary:
    def __init__(self, findings: Findings, redactor: Redactor) -> None:
        self._findings, self._redactor, self._parts = findings, redactor, findings.table.parts

    def sentences(self) -> list[str]:
        timeline = self._findings.timeline
        silent = self._silences(timeline, overall=False) if timeline else ()
        return [*self._periods(), *silent, *self._rows(), *self._cases(), *self._digits()]

    def signal(self, timeline: Timeline, driver: Driver) -> str:
        """Name a driver's signal, such as "quantity of beef"."""
        group, column = timeline.group(driver), timeline.column(driver)
        if group is None:
            return f"overall {column}"
        return f"{column} of {self._redactor.shown(self._parts.by, group) or '(blank)'}"

    def departure(self, timeline: Timeline, driver: Driver) -> str:
        value, expected = driver.value, driver.expected
        change = f"{abs(value / expected - 1):.0%} " if 0 < abs(value) < 3 * expected else ""
        side = "above" if value > expected else "below"
        comparison = f"{change}{side} the expected {figure(expected)}"
        return f"{self.signal(timeline, driver)} was {figure(value)}, {comparison}"

    def silence(self, timeline: Timeline, named: NamedSilence) -> str:
        field, value, silence = named
        who = f"{field} {self._redactor.shown(field, value)} has" if field else "There are"
        first, last = timeline.name(silence.first), timeline.name(silence.last)
        when = f"in {first}"
        if field and silence.last == timeline.totals.periods[-1] and silence.length > 1:
            usual = f"{silence.expected.mean():,.0f} each {timeline.unit}"
            return f"{who} no rows from {first} on, after about {usual}."
        if silence.length > 1:
            when = f"in the {silence.length:,} {timeline.unit}s from {first} to {last}"
        return f"{who} no rows {when}, where about {silence.expected.sum():,.0f} were expected."

    def worth(self, rows: Ints | slice = slice(None)) -> str:
        """Word the total amount of `rows`, in each of the commonest currencies."""
        totals = [
            f"{money(total)} {name}".strip() for name, total in self._findings.worth(rows).items()
        ]
        more = ["more in other currencies"] * (len(totals) > _MOST_NAMED)
        return " and ".join(totals[:_MOST_NAMED] + more)

    def _periods(self) -> Iterator[str]:
        if (timeline := self._findings.timeline) is None:
            return
        review, count, unit = timeline.review, len(timeline.totals.periods), timeline.unit
        if review is None:
            yield f"{count} {unit}s are too few, or too empty, to compare their totals."
            yield from self._silences(timeline, overall=True)
            return
        anomalous, empty = review.anomalous.tolist(), sum(s.length for s in timeline.outages)
        unusual = len(anomalous) + empty
        verb = "stand" if unusual > 1 else "stands"
        yield f"{unusual or 'None'} of {count + empty:,} {unit}s {verb} out."
        yield from self._silences(timeline, overall=True)
        for row in anomalous[:_MOST_NAMED]:
            departure = self.departure(timeline, review.drivers(row)[0])
            yield f"In {timeline.period(row)}, the {departure}."
        repeats: dict[tuple[int, str], list[int]] = {}
        for (row, signal), cycle in sorted(review.recurring.items()):
            repeats.setdefault((signal, cycle), []).append(row)
        for (signal, cycle), rows in sorted(repeats.items(), key=lambda r: -len(r[1]))[
            :_MOST_NAMED
        ]:
            length, slip = CYCLES[timeline.totals.unit][cycle]
            gaps = np.diff(timeline.totals.periods[rows])
            name, last = (
                self.signal(timeline, review.driver(rows[-1], signal)),
                timeline.period(rows[-1]),
            )
            if len(gaps) and (np.abs(gaps - length) <= 2 * slip + 1).all():
                yield (
                    f"The {name} is unusual once every {cycle}, last in {last}. "
                    "That is seasonal, and not counted."
                )
            else:
                when = f"{len(rows):,} {unit}s, last in {last}" if len(gaps) else last
                yield (
                    f"The {name} is also unusual in {when}. That is not counted, because it is "
                    f"much the same at that point of every {cycle}."
                )

    def _silences(self, timeline: Timeline, *, overall: bool) -> Iterator[str]:
        found = [named for named in timeline.silences if (named.field is None) == overall]
        yield from (self.silence(timeline, named) for named in found[:_MOST_NAMED])
        if (more := len(found) - _MOST_NAMED) > 0:
            yield f"Further such silences: {more:,}."

    def _rows(self) -> Iterator[str]:
        findings, rows = self._findings, len(self._findings.table)
        sizes = (int(members.sum()) for members in findings.table.currencies.values())
        if rare := sum(size for size in sizes if size < FEWEST_IN_A_GROUP):
            yield f"Rows not judged, because their currency is too rare: {rare:,}."
        if not len(outliers := findings.outliers):
            yield f"None of the {rows:,} rows is farther from the others than chance explains."
            return
        column = self._parts.columns[np.bincount(findings.reasons).argmax()]
        worth = f", worth {self.worth(outliers)}," if self._parts.amount else ""
        verb = "is" if len(outliers) == 1 else "are"
        yield (
            f"{len(outliers):,} of {rows:,} rows ({100 * len(outliers) / rows:.2g}%){worth} "
            f"{verb} farther from the others than chance explains, most often in {column}."
        )

    def _cases(self) -> Iterator[str]:
        for case in self._findings.cases[:_MOST_NAMED]:
            (field, value), _ = case.strongest[0]
            yield f"{field} {self._redactor.shown(field, value)}: {describe(case, 'rows')}."

    def _digits(self) -> Iterator[str]:
        if not self._findings.digits:
            return
        (_, _, overall), *_ = digits = self._findings.digits
        amounts = " in ".join(["amounts", *[*self._findings.table.currencies][:1]])
        if overall.not_applicable:
            yield f"Benford's law is not applicable to the {amounts}: {overall.not_applicable}."
        elif (pairs := overall.tests[-1]).conformity == "nonconforming":
            excess = ", ".join(map(str, pairs.in_excess[:_MOST_NAMED]))
            ending = f": too many start with {excess}." if excess else "."
            yield f"The {amounts} do not follow Benford's law{ending}"
        else:
            yield f"The {amounts} follow Benford's law (conformity: {pairs.conformity})."
        spikes = [(found.spike, field, value) for field, value, found in digits if found.spike]
        for spike, field, value in sorted(spikes, key=lambda s: -s[0].evidence)[:_MOST_NAMED]:
            whose = f" of {field} {self._redactor.shown(field, value)}" if field else ""
            yield (
                f"{spike.observed:,} amounts{whose} start with {spike}, where the digits beside "
                f"them suggest {spike.expected:,.0f}. Look for a fixed price, or a limit above."
            )
