"""Renders the report of a replay."""

from dataflows.settings import Settings
from oddwatch.console.counts import RunCounts
from oddwatch.report import chart
from oddwatch.report.data import ReportData
from oddwatch.report.templates import render_template


def render(source: str, settings: Settings, totals: RunCounts, report: ReportData) -> str:
    return render_template(
        "replay",
        source=source,
        settings=settings,
        totals=totals,
        counts=totals.counts,
        report=report,
        chart=chart.Chart(report) if totals.counts["scored"] else None,
        frame=chart,
    )
