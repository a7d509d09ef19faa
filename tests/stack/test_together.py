"""Simulator → Kafka → Oddwatch → Prometheus, Alertmanager and PostgreSQL, from the shipped files.

Only addresses and paths are changed, and Prometheus works faster.
"""

import json
import math
import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

import psycopg
import pytest
import yaml

from grafana.pages import dashboards
from tests.broker import PASSWORD, free_port, wait_for
from tests.live import fetch
from tests.replays import COMMAND

ROOT = Path(__file__).parents[2]
SHIPPED = (
    "stack/oddwatch.toml",
    "stack/accounts.sql",
    "prometheus/compose.yml",
    "prometheus/rules.yml",
    "prometheus/alertmanager.yml",
)


class Stack:
    def __init__(self, folder, broker, postgres):
        self.folder, self.processes = folder, []
        self.addresses = {
            name: f"127.0.0.1:{free_port()}" for name in ("oddwatch", "prometheus", "alertmanager")
        }
        self._changes = {
            "kafka:9092": broker.address,
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "oddwatch:9464": self.addresses["oddwatch"],
            "alertmanager:9093": self.addresses["alertmanager"],
            '"0.0.0.0"': f'"127.0.0.1"\nport = {self.addresses["oddwatch"].split(":")[1]}',
            "interval: 5s": "interval: 250ms",
            "--rate 500": "--rate 5000",
            "=/prometheus": f"={folder}/series",
            "=/alertmanager": f"={folder}/silences",
        }
        paths = (
            "/run/passwords",
            "/var/lib/oddwatch",
            "/etc/oddwatch",
            "/etc/prometheus",
            "/etc/alertmanager",
        )
        self._changes |= dict.fromkeys(paths, str(folder))
        for name in SHIPPED:
            (folder / Path(name).name).write_text(self._local((ROOT / name).read_text()))

    def _local(self, text):
        for shipped, local in self._changes.items():
            text = text.replace(shipped, local)
        return text

    def start(self, service, *program):
        command = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"][service][
            "command"
        ]
        arguments = shlex.split(
            self._local(command if isinstance(command, str) else " ".join(command))
        )
        if service in ("prometheus", "alertmanager"):
            arguments.append(f"--web.listen-address={self.addresses[service]}")
        self.processes.append(subprocess.Popen([*program, *arguments]))

    def values(self, expression):
        """The finite ones, over the last minute."""
        for variable, period in (("$__rate_interval", "5s"), ("$__range", "5m")):
            expression = expression.replace(variable, period)
        query = urlencode(
            {"query": expression, "start": time.time() - 60, "end": time.time(), "step": 0.25}
        )
        answer = fetch(f"http://{self.addresses['prometheus']}/api/v1/query_range?{query}")
        results = json.loads(answer)["data"]["result"] if answer else []
        return [
            float(v) for series in results for _, v in series["values"] if math.isfinite(float(v))
        ]


@pytest.fixture
def stack(tmp_path, broker, server, postgres, tool):
    stack = Stack(tmp_path, broker, postgres)
    subprocess.run(["sh", ROOT / "stack/passwords.sh", tmp_path], check=True)
    psql = [tool("psql"), postgres.url, "-v", "ON_ERROR_STOP=1", "-f", tmp_path / "accounts.sql"]
    subprocess.run(psql, env=os.environ | {"PGPASSWORD": PASSWORD}, check=True)
    broker.topic(3, "transactions")
    yield stack
    for process in stack.processes:
        process.kill()
        process.wait()


def test_every_panel_has_data_and_a_rule_reaches_alertmanager(stack, broker, postgres, tool):
    stack.start("alertmanager", tool("prometheus-alertmanager"))
    stack.start("prometheus", tool("prometheus"))
    stack.start("oddwatch", *COMMAND)
    stack.start("simulator", *COMMAND)
    wait_for(lambda: 1 in stack.values("oddwatch_classifier_proved"), 120)

    # A tenth of a day's payments are far too large.
    stack.processes[-1].terminate()
    stack.processes[-1].wait()
    latest = sorted(map(json.loads, broker.read("transactions")), key=lambda event: event["id"])[
        -6000:
    ]
    for number, event in enumerate(latest):
        day = "2030" + event["time"][4:]
        event |= {
            "id": f"x{number}",
            "time": day,
            "amount": event["amount"] * (50 if number % 10 == 0 else 1),
        }
    broker.send("transactions", [(0, json.dumps(event).encode()) for event in latest])
    routed = wait_for(
        lambda: json.loads(fetch(f"http://{stack.addresses['alertmanager']}/api/v2/alerts") or "[]")
    )
    assert [(a["labels"]["alertname"], a["receivers"]) for a in routed] == [
        ("OddwatchContaminatedWindow", [{"name": "ticket"}])
    ]

    targets = [
        t
        for text in dashboards().values()
        for p in json.loads(text)["panels"]
        for t in p["targets"]
    ]
    empty = [target["expr"] for target in targets if "expr" in target]
    deadline = time.monotonic() + 30
    while empty := [expression for expression in empty if not stack.values(expression)]:
        assert time.monotonic() < deadline, empty
    for rule in yaml.safe_load((stack.folder / "rules.yml").read_text())["groups"][0]["rules"]:
        for metric in re.findall(r"oddwatch_\w+(?:{.*?})?", rule["expr"]):
            assert stack.values(metric), metric

    reader = {
        "user": "grafana",
        "password": (stack.folder / "reader").read_text(),
        "dbname": "oddwatch",
    }

    def table(sql, entity):
        sql = sql.replace("$__timeFilter(raised_at)", "raised_at > now() - interval '30 minutes'")
        return postgres.query(sql.replace("${entity:sqlstring}", f"'{entity}'"), **reader)

    (sql,) = (target["rawSql"] for target in targets if "rawSql" in target)
    rows = table(sql, "")
    card, reasons = next(
        (row[4].split(", ")[0].split()[1], row[6]) for row in rows if row[3] == "event"
    )
    assert "%" in reasons
    assert 0 < len(own := table(sql, card)) < len(rows)
    assert all(f"card {card}" in row[4] for row in own)
    for change in (
        "delete from oddwatch_alerts",
        "create table t ()",
        "create temporary table t ()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            postgres.query(change, **reader)
