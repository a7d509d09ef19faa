"""The kinds of panel that the dashboards use. Each needs a unit and a description."""

import json
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as models

PROMETHEUS = choices.DataSourceRef("prometheus", "prometheus")
POSTGRES = choices.DataSourceRef("grafana-postgresql-datasource", "postgres")
# The SDK always writes these, but Grafana 13's schema no longer has them.
_OUTDATED = {"auto", "auto_count", "auto_min", "footer"}
_Panel = TypeVar("_Panel", stat.Panel, timeseries.Panel)


def _asking(panel: _Panel, queries: dict[str, str], *, instant: bool) -> _Panel:
    for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        panel.with_target(query.instant() if instant else query.range())
    return panel.datasource(PROMETHEUS)


def _colours(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return thresholds.steps([models.Threshold(start, colour) for start, colour in steps])


def figure(title: str, description: str, unit: str, query: str) -> stat.Panel:
    """One current value."""
    panel = stat.Panel().title(title).description(description).unit(unit).span(6).height(4)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    panel.graph_mode(choices.BigValueGraphMode.NONE).thresholds(_colours((None, "text")))
    return _asking(panel, {title: query}, instant=True)


def yes_or_no(title: str, description: str, query: str) -> stat.Panel:
    colours = _colours((None, "red"), (1, "green"))
    return figure(title, description, "bool_yes_no", query).thresholds(colours)


def graph(title: str, description: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` go by their legend."""
    panel = timeseries.Panel().title(title).description(description).unit(unit).span(12).height(8)
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    panel.legend(legend.display_mode(choices.LegendDisplayMode.LIST)).axis_soft_min(0)
    panel.tooltip(common.VizTooltipOptions().mode(choices.TooltipDisplayMode.MULTI))
    return _asking(panel, queries, instant=False)


@dataclass(frozen=True)
class _Sql(Dataquery):
    """The SDK has no query for PostgreSQL. This is its own builder."""

    text: str

    def build(self) -> Dataquery:
        return self

    def to_json(self) -> dict[str, Any]:
        sql = " ".join(self.text.split())
        return {"refId": "A", "format": "table", "editorMode": "code", "rawSql": sql}


def listing(title: str, description: str, sql: str, widths: dict[str, int]) -> table.Panel:
    panel = table.Panel().title(title).description(description).unit("none").span(24).height(12)
    for column, width in widths.items():
        panel.override_by_name(column, [models.DynamicConfigValue("custom.width", width)])
    query: Any = _Sql(sql)
    return panel.datasource(POSTGRES).with_target(query).inspect(True)


def page(title: str, panels: list[Any]) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Oddwatch").type(models.DashboardLinkType.DASHBOARDS)
    built = dashboard.Dashboard(title).uid(f"oddwatch-{title.lower()}").tags(["oddwatch"])
    built.link(others.tags(["oddwatch"]).keep_time(True)).refresh("10s").time("now-30m", "now")
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built.tooltip(models.DashboardCursorSync.CROSSHAIR)


def as_json(built: models.Dashboard) -> str:
    def current(part: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in part.items() if key not in _OUTDATED}

    plain = json.loads(JSONEncoder().encode(built), object_hook=current)
    return json.dumps(plain, sort_keys=True, indent=2) + "\n"
