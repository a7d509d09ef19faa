"""Describes the findings in plain sentences."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dataflows.alerts.cases import describe
from dataflows.alerts.wording import figure, money
from dataflows.privacy.redactor import Redactor
from detectors.collective.periods import Driver
from oddwatch.audit.findings import Findings, Timeline

_MOST_NAMED = 3


class Summary:
    def __init__(self, findings: Findings, redactor: Redactor) -> None:
        self._findings, self._redactor, self._parts = findings, redactor, findings.table.parts

    def sentences(self) -> list[str]:
        return [*self._periods(), *self._rows(), *self._cases(), *self._digits()]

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

    def _periods(self) -> Iterator[str]:
        if (timeline := self._findings.timeline) is None:
            return
        review, count, unit = timeline.review, len(timeline.totals.periods), timeline.unit
        if review is None:
            yield f"{count} {unit}s are too few, or too empty, to compare with each other."
            return
        anomalous = review.anomalous.tolist()
        verb = "stand" if len(anomalous) > 1 else "stands"
        yield f"{len(anomalous) or 'None'} of {count:,} {unit}s {verb} out."
        for row in anomalous[:_MOST_NAMED]:
            departure = self.departure(timeline, review.drivers(row)[0])
            yield f"In {timeline.period(row)}, the {departure}."
        repeats = Counter((signal, cycle) for (_, signal), cycle in review.recurring.items())
        for (signal, cycle), _ in repeats.most_common(_MOST_NAMED):
            row = max(row for row, other in review.recurring if other == signal)
            yield (
                f"The {self.signal(timeline, review.driver(row, signal))} is unusual once every "
                f"{cycle}, last in {timeline.period(row)}. That is seasonal, and not counted."
            )

    def _rows(self) -> Iterator[str]:
        findings, rows = self._findings, len(self._findings.table)
        if not len(outliers := findings.outliers):
            yield f"None of the {rows:,} rows is farther from the others than chance explains."
            return
        column = self._parts.columns[np.bincount(findings.reasons).argmax()]
        worth = ""
        if self._parts.amount:
            amounts = findings.table.events.number(self._parts.amount)
            worth = f", worth {money(amounts[outliers].sum())},"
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
        if overall.not_applicable:
            yield f"Benford's law is not applicable to the amounts: {overall.not_applicable}."
        elif (pairs := overall.tests[-1]).conformity == "nonconforming":
            excess = ", ".join(map(str, pairs.in_excess[:_MOST_NAMED]))
            ending = f": too many start with {excess}." if excess else "."
            yield f"The amounts do not follow Benford's law{ending}"
        else:
            yield f"The amounts follow Benford's law (conformity: {pairs.conformity})."
        spikes = [(found.spike, field, value) for field, value, found in digits if found.spike]
        for spike, field, value in sorted(spikes, key=lambda s: -s[0].evidence)[:_MOST_NAMED]:
            whose = f" of {field} {self._redactor.shown(field, value)}" if field else ""
            yield (
                f"{spike.observed:,} amounts{whose} start with {spike}, where the digits beside "
                f"them suggest {spike.expected:,.0f}. Look for a fixed price, or a limit above."
            )
