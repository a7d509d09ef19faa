"""Renders the templates. Each page is one file, with no script and nothing to fetch."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from dataflows.alerts.wording import figure, money
from dataflows.privacy.card_numbers import masked
from dataflows.privacy.control_characters import spelled_out


def _percent(share: float) -> str:
    if math.isnan(share):
        return "–"
    return f"{100 * share:.2g}%" if abs(share) < 0.1 else f"{share:.0%}"


def _figure(value: float | str) -> str:
    return value if isinstance(value, str) else "–" if math.isnan(value) else figure(value)


def _safe_to_show(value: object) -> object:
    return spelled_out(masked(value)) if type(value) is str else value


def render_template(name: str, **content: object) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_safe_to_show,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "count": "{:,}".format,
        "figure": _figure,
        "money": money,
        "percent": _percent,
        "moment": lambda time: time[:19].replace("T", " "),
    }
    return templates.get_template(f"{name}.html.jinja").render(content)
