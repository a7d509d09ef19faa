"""A changed configuration keeps the state."""

import shutil

import pandas as pd
import pytest

from dataflows.settings import Settings
from dataflows.state.directory import preview
from tests.dataflows.test_stored_state import read_next_thousand
from tests.labelled import FIELDS, labelled
from tests.replays import oddwatch, toml

TABLE = labelled(6000).assign(
    device=lambda t: t["card"] // 2, y=lambda t: t["id"] % 7, currency="EUR"
)
TABLE.loc[3300, "amount"] = 90_000
COUNT = {"n": 'count(by=merchant, within="7d")'}
BEFORE = {
    "events": FIELDS,
    "features": COUNT,
    "rules": {"show": "id == 3001 and n > 0 and card.events.value >= 0"},
    "labels": {"column": "fraud", "delay": "2h"},
}
CHANGES = {
    "nothing": {},
    "a feature is added": {"features": COUNT | {"m": 'sum(x, by=merchant, within="1h")'}},
    "a number is added": {"events": FIELDS | {"numbers": ["y", "x"]}},
    "an entity is added": {"events": FIELDS | {"entities": ["card", "device", "merchant"]}},
    "an entity is removed": {"events": FIELDS | {"entities": ["card"]}},
    "a currency is added": {"events": FIELDS | {"currency": "currency"}},
    "the cutoff changes": {"detector": {"cutoff": "fixed"}},
}


@pytest.fixture(scope="module")
def after_3000(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    for _ in range(3):
        read_next_thousand(folder, TABLE, BEFORE)
    return folder


@pytest.fixture
def folder(after_3000, tmp_path):
    return shutil.copytree(after_3000, tmp_path / "copy")


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_detection_labels_windows_and_profiles_go_on(folder, change):
    sections = BEFORE | CHANGES[change]
    resent = pd.concat([TABLE[:3900], TABLE[2900:3000], TABLE[3900:]])
    results = read_next_thousand(folder, resent, sections)
    assert (results.counts["scored"], results.counts["duplicates"]) == (900, 100)
    assert results.labels["joined"] > 900 - 120  # more than these events alone could bring
    assert results.statuses[0].proved
    (shown,) = (alert["reasons"] for alert in results.alerts if alert["kind"] == "rule")
    same_merchant, same_card = (
        TABLE[name][:3002].eq(TABLE[name][3001]).sum() for name in ("merchant", "card")
    )
    assert [reason["value"] for reason in shown] == [3001, same_merchant, same_card - 1]
    if change != "a currency is added":  # amounts start afresh then
        assert "3300" in {alert["event_id"] for alert in results.alerts}

    later = read_next_thousand(folder, resent, sections)
    assert later.labels["joined"] > 880
    assert later.counts["flagged"] < 60 or change == "the cutoff changes"  # which is uncalibrated
    assert later.statuses[0].proved


def test_a_redefined_feature_starts_afresh_and_the_log_says_so(folder, caplog):
    features = {"n": 'count(by=merchant, within="7d", where=amount > 0)'}
    results = read_next_thousand(folder, TABLE, BEFORE | {"features": features})
    (shown,) = (alert["reasons"] for alert in results.alerts if alert["kind"] == "rule")
    assert shown[1]["value"] == 1 + (TABLE["merchant"][3000] == TABLE["merchant"][3001])
    assert "features.n is redefined\n  These features start afresh: n\n" in caplog.text


def test_a_change_to_a_field_that_another_is_derived_from_is_noticed(tmp_path):
    def sections(inner):
        derived = {"net": inner, "each": "net / 2"}
        return {"events": {"numbers": ["x", "each"]}, "derived": derived}

    read_next_thousand(tmp_path, TABLE, sections("amount - y"))
    lines = preview(Settings(**sections("amount"), state={"directory": tmp_path / "state"}))
    assert lines[:2] == ["derived.net is redefined.", "These features start afresh: each."]


@pytest.mark.slow
def test_check_says_it_beforehand_and_changes_nothing(folder):
    def stored():
        return {path: path.read_bytes() for path in (folder / "state").rglob("*.*")}

    before, config = stored(), folder / "config.toml"
    config.write_text(
        toml(events=FIELDS | {"numbers": ["y"]}, features=COUNT, state={"directory": "state"})
    )
    done = oddwatch("run", "--check", "--config", config)
    assert done.returncode == 0, done.stderr
    said = done.stdout + done.stderr
    assert 'events.numbers changes from ["x"] to ["y"].' in said
    assert "start afresh: y." in said
    assert "are dropped: x." in said
    assert stored() == before
