"""State written by earlier releases must go on working.

Each archive is a state directory after the first 3,000 of `EVENTS`, under `SECTIONS`; or of
`private_events()`, under `PRIVATE`. Never write one again: for a new format, add a migration and
another archive.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

from dataflows.settings import Settings
from dataflows.state.directory import open_state
from oddwatch.console.counts import RunCounts
from tests.dataflows.test_flow import events_in, run_next_thousand
from tests.labelled import FIELDS, labelled

SECTIONS = {
    "events": FIELDS,
    "labels": {"column": "fraud", "delay": "2h"},
    "alerts": {"budget": 20},
    "costs": {"miss": 100, "investigation": 30},
}
EVENTS = labelled(3900)
PRIVATE = {
    "events": FIELDS,
    "alerts": {"rate": 0.01, "budget": 20},
    "rules": {"large": "amount > 500"},
    "privacy": {"sensitive": ["id", "merchant", "country"], "key": "a key of enough length"},
}
CARD = "4111111111111111"


def private_events():
    """At the 3,000th, a cooldown, a rule's cooldown and a case are open, and alerts are waiting."""
    table = labelled(3900).astype({"card": str})
    table.loc[2960:3020:2, ["merchant", "amount"]] = [99, 400]
    table.loc[2991:3009:2, ["card", "amount"]] = [CARD, 9000]
    for name in ("id", "merchant", "country"):
        table[name] = "secret-" + table[name].astype(str)
    return table


class Results(RunCounts):
    def __init__(self):
        super().__init__()
        self.alerts = []

    def write(self, outcome):
        super().write(outcome)
        self.alerts += outcome.alerts


def read_next_thousand(folder, table, sections=SECTIONS):
    settings, totals = Settings(**sections, state={"directory": folder / "state"}), Results()
    table.to_parquet(folder / "events.parquet")
    run_next_thousand(
        settings, events_in(folder / "events.parquet", settings.record_fields), totals
    )
    return totals


def unpack(archive, folder):
    with tarfile.open(Path(__file__).with_name(f"state-format-{archive}.tar.xz")) as stored:
        stored.extractall(folder, filter="data")


@pytest.mark.parametrize("archive", ["2", "3", "4"])
def test_it_remembers_ids_models_and_waiting_labels(tmp_path, archive):
    unpack(archive, tmp_path)
    totals = read_next_thousand(tmp_path, pd.concat([EVENTS, EVENTS[:100]]))
    assert (totals.counts["scored"], totals.counts["duplicates"]) == (900, 100)
    assert totals.labels["joined"] > 900 - 120  # more than these events alone could bring
    assert totals.statuses[0].proved
    assert totals.statuses[0].version > 5


@pytest.mark.parametrize("archive", ["2-private", "3-private", "4-private"])
def test_open_cooldowns_cases_and_waiting_alerts_go_on(tmp_path, archive):
    unpack(archive, tmp_path)
    with open_state(Settings(**PRIVATE, state={"directory": tmp_path / "state"})):
        stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*.*"))
    assert b"secret-" not in stored
    assert CARD.encode() not in stored

    others = read_next_thousand(tmp_path, private_events(), PRIVATE).alerts
    repeats, case = (next(a for a in others if a["kind"] == kind) for kind in ("repeats", "case"))
    assert (repeats["entities"], repeats["folded"]) == ({"card": "411111******1111"}, 9)
    assert len(set(case["event_ids"])) >= 29  # 20 of them came before the restart
    waited = {alert["time"][11:16] for alert in others if alert["kind"] == "event"}
    assert waited >= {"00:01", "00:03", "00:04"}
