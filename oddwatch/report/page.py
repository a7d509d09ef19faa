"""Renders the report of a replay."""

from dataflows.settings import Settings
from oddwatch.report import chart
from oddwatch.report.digest import Digest
from oddwatch.report.templates import render_template
from oddwatch.totals import Totals


def render(source: str, settings: Settings, totals: Totals, digest: Digest) -> str:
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
