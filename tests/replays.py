"""Makes events, replays them as the command does, and reads the results back."""

import itertools
import json
import subprocess
import sys
from functools import cached_property

import numpy as np
import pandas as pd

from dataflows.core.batches import OUTCOMES
from oddwatch.commands.replay import replay
from oddwatch.replay.request import ReplayRequest
from oddwatch.simulator.traffic import Scenario, traffic

START = 1_700_000_000
COMMAND = [sys.executable, "-m", "oddwatch"]
PAYMENT_FIELDS = {"id": "id", "time": "time", "amount": "amount", "entities": ["card", "merchant"]}


def oddwatch(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, **options)


def toml(**sections):
    def text(value):
        if not isinstance(value, dict):
            return json.dumps(value, default=str)
        return "{" + ", ".join(f'"{key}" = {text(own)}' for key, own in value.items()) + "}"

    return "".join(
        f"[{name}]\n"
        + "".join(f"{key} = {text(value)}\n" for key, value in keys.items() if value is not None)
        for name, keys in sections.items()
    )


def gaussian(rows, columns=4, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, columns))).add_prefix("x")


def payments(rows, seed=0, cards=50):
    """One a minute, with nothing unusual."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": START + 60 * np.arange(rows),
            "card": random.integers(cards, size=rows),
            "merchant": random.integers(20, size=rows),
            "amount": random.lognormal(4, 0.4, rows).round(2),
        }
    )


def simulated(events, **scenario):
    days = traffic(Scenario(events, **scenario))
    return pd.concat((day.to_pandas() for day in days), ignore_index=True)


def as_messages(table):
    return [json.dumps(record).encode() for record in table.to_dict("records")]


def without_position(alerts):
    return [alert | {"position": None} for alert in alerts]


class Results:
    def __init__(self, folder):
        self.folder = folder
        self.summary = summary = json.loads((folder / "summary.json").read_text())
        assert summary["read"] == sum(summary[part] for part in OUTCOMES)
        self.alerts, self.windows, self.rejected = (
            [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]
            for name in ("alerts", "windows", "rejected")
        )

    @cached_property
    def scores(self):
        return pd.read_parquet(self.folder / "scores.parquet")

    @property
    def flagged(self):
        return self.scores["flagged"].to_numpy()

    @property
    def rate(self):
        return self.summary["flagged"] / self.summary["scored"]

    def of_kind(self, kind):
        return [alert for alert in self.alerts if alert["kind"] == kind]

    def alert_for(self, event_id):
        (alert,) = (alert for alert in self.alerts if alert["event_id"] == str(event_id))
        return alert


class Replayer:
    def __init__(self, folder):
        self._folders = (folder / f"replay-{number}" for number in itertools.count())

    def __call__(self, source, options=None, **sections):
        """`source` is a data frame, the lines of a JSON Lines file, a path or an address."""
        folder = next(self._folders)
        folder.mkdir()
        if isinstance(source, pd.DataFrame):
            source.to_parquet(folder / "events.parquet", index=False)
            source = folder / "events.parquet"
        elif isinstance(source, list):
            (folder / "events.jsonl").write_bytes(b"\n".join(source) + b"\n")
            source = folder / "events.jsonl"
        (config := folder / "config.toml").write_text(toml(**sections))
        replay(ReplayRequest(str(source), folder, config, scores=True, **(options or {})))
        return Results(folder)
