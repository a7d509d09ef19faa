"""Renders the report of a replay."""

from dataflows.settings import Settings
from oddwatch.console.counts import RunCounts
from oddwatch.report import chart
from oddwatch.report.digest import ReportData
from oddwatch.report.templates import render_template


def render(source: str, settings: Settings, totals: RunCounts, digest: ReportData) -> str:
    return render_template(
        "replay",
        source=source,
        settings=settings,
        totals=totals,
        counts=totals.counts,
        digest=digest,
        chart=chart.Chart(digest) if totals.counts["scored"] else None,
        frame=chart,
    )
