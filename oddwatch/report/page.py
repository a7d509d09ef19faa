"""Renders the report: one page with no script and nothing to fetch."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from dataflows.alerts.wording import figure
from dataflows.card_numbers import masked
from dataflows.settings import Settings
from oddwatch.report import chart
from oddwatch.report.digest import Digest
from oddwatch.totals import Totals


def _percent(share: float) -> str:
    if math.isnan(share):
        return "–"
    return f"{100 * share:.2g}%" if abs(share) < 0.1 else f"{share:.0%}"


def render(source: str, settings: Settings, totals: Totals, digest: Digest) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: masked(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["count"] = "{:,}".format
    templates.filters["figure"] = lambda value: value if isinstance(value, str) else figure(value)
    templates.filters["percent"] = _percent
    templates.filters["moment"] = lambda time: time[:19].replace("T", " ")
    return templates.get_template("report.html.jinja").render(
        source=source,
        settings=settings,
        totals=totals,
        counts=totals.counts,
        digest=digest,
        chart=chart.Chart(digest) if totals.counts["scored"] else None,
        frame=chart,
    )
