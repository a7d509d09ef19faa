"""Writes the dashboards into grafana/dashboards."""

from pathlib import Path

from grafana.pages import dashboards

for name, text in dashboards().items():
    (Path(__file__).with_name("dashboards") / name).write_text(text)
