"""An attack is one incident, and does not become normal before people could have seen it."""

import numpy as np
import pytest

from tests.broker import wait_for
from tests.pages import shown
from tests.replays import PAYMENT_FIELDS, START, as_messages, gaussian, oddwatch, payments

pytestmark = pytest.mark.slow

ONSET = 30_000


def under_attack(rows, per_second, share, factor=100):
    table = payments(rows, cards=2000).assign(time=START + np.arange(rows) / per_second)
    attack = (np.random.default_rng(1).random(rows) < share) & (table.index >= ONSET)
    table.loc[attack, "amount"] *= factor
    return table, attack


@pytest.mark.parametrize(("share", "rows"), [(0.02, 200_000), (0.1, 150_000), (0.5, 100_000)])
def test_at_a_thousand_events_a_second_it_stays_flagged_as_one_storm(replay, share, rows):
    table, attack = under_attack(rows, 1000, share)
    results = replay(table, events=PAYMENT_FIELDS)
    for part in np.array_split(np.arange(ONSET, rows), 10):
        assert results.flagged[part][attack[part]].mean() > 0.99
    assert results.flagged[~attack].mean() < 0.05
    assert not results.of_kind("drift")
    assert len(results.of_kind("window")) == 1
    assert len(results.alerts) < 450

    *updates, last = results.of_kind("storm")
    assert {storm["storm_id"] for storm in updates} == {last["storm_id"]}
    assert last["ended"]
    assert last["flagged"] > attack.sum() - 1500  # those before its onset are not folded
    assert attack[[int(event) for event in last["event_ids"]]].all()
    assert [event["event_id"] for event in last["worst"]] == last["event_ids"][:10]


@pytest.mark.parametrize(("share", "factor"), [(0.1, 100), (1, 5)], ids=["attack", "shift"])
@pytest.mark.parametrize(("detector", "hours"), [({}, 6), ({"hold": "8h"}, 8)])
def test_a_change_is_accepted_only_after_the_hold(replay, share, factor, detector, hours):
    table, attack = under_attack(ONSET + 130_000, 3, share, factor)
    results = replay(table, events=PAYMENT_FIELDS, detector=detector)
    (notice,) = results.of_kind("drift")
    accepted = sum(window["count"] for window in results.windows[: notice["window"] + 1])
    assert hours <= (accepted - ONSET) / 3 / 3600 < hours + 1
    if share < 1:
        assert results.flagged[:accepted][attack[:accepted]].mean() > 0.9
    assert results.flagged[accepted + 10_000 :].mean() < 0.005


def test_a_young_model_does_not_learn_an_attack_that_fits_in_one_window(replay):
    table = payments(45_000, cards=2000)
    table.loc[5000:, "time"] = table["time"][5000] + np.arange(40_000) // 1000
    table.loc[5000::10, "amount"] *= 100
    results = replay(table, events=PAYMENT_FIELDS | {"entities": []})
    assert results.flagged[-10_000::10].mean() > 0.9


@pytest.mark.parametrize("per_second", [10, 100])
def test_profiles_that_are_filling_up_are_no_attack(replay, per_second):
    results = replay(under_attack(ONSET, per_second, 0)[0], events=PAYMENT_FIELDS)
    assert {window["condition"] for window in results.windows} == {"clean"}
    assert results.rate < 0.003


def test_a_loaded_model_that_does_not_fit_the_traffic_is_soon_replaced(replay):
    detector = {"start_from": replay(gaussian(30_000)).folder / "model.json"}
    assert replay(gaussian(20_000) + 9, detector=detector).flagged[8000:].mean() < 0.005


def test_the_report_shows_a_storm(replay, tool):
    results = replay(under_attack(40_000, 1000, 0.3)[0], events=PAYMENT_FIELDS)
    storms = shown(tool("chromium"), results.folder / "report.html").split('id="storms"')[1]
    assert f"<b>{results.of_kind('storm')[-1]['event_ids'][0]}</b>" in storms


def test_an_operator_can_accept_a_change_at_once(live):
    assert "no Oddwatch is running" in oddwatch("accept", "--config", live.config).stderr
    messages = as_messages(under_attack(ONSET + 20_000, 100, 1, 20)[0])
    live.send(messages[:-10_000])
    live.start()
    live.await_read(ONSET + 10_000)
    assert live.metric("held_seconds") >= 0
    assert oddwatch("accept", "--config", live.config).returncode == 0
    wait_for(lambda: [alert for alert in live.filed() if alert["kind"] == "drift"])
    before = live.metric("flagged_events_total")
    live.send(messages[-10_000:])
    live.await_read(ONSET + 20_000)
    assert live.metric("flagged_events_total") - before < 500
    assert "storm of alerts" in live.stop()
