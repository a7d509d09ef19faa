"""Renders the audit's page."""

from functools import partial

from dataflows.privacy.redactor import Redactor
from detectors.collective.periods import Review
from detectors.robust.skew import POWERS
from oddwatch.audit import pattern_plots, row_plots
from oddwatch.audit.findings import Findings, Timeline
from oddwatch.audit.summary import Summary
from oddwatch.report.drawing import label
from oddwatch.report.templates import render_template

_DRAWN_SIGNALS = 3


def render(source: str, findings: Findings, redactor: Redactor) -> str:
    summary = Summary(findings, redactor)

    def drill_down(timeline: Timeline, review: Review, row: int) -> str:
        drivers = review.drivers(row)[:_DRAWN_SIGNALS]
        titles = {driver.signal: label(summary.signal(timeline, driver)) for driver in drivers}
        return pattern_plots.drill_down(timeline, review, row, titles)

    return render_template(
        "audit",
        source=source,
        findings=findings,
        summary=summary,
        shown=redactor.shown,
        powers=POWERS,
        row_plots=row_plots,
        pattern_plots=pattern_plots,
        drill_down=drill_down,
        case_graph=partial(pattern_plots.case_graph, table=findings.table, shown=redactor.shown),
    )
