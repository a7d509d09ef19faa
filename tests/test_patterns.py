"""Collective detectors and segments, through the flow."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from dataflows.settings import Settings
from detectors.collective.registry import WATCHERS
from oddwatch.simulator.traffic import FIELDS
from tests.dataflows.test_flow import alerts_across_restarts
from tests.dataflows.test_privacy import KEY
from tests.replays import PAYMENT_FIELDS, gaussian, payments, simulated

pytestmark = pytest.mark.slow

EVENTS, ALL = FIELDS.model_dump(), {"detectors": [*WATCHERS, "cases"]}


@pytest.mark.parametrize("seed", range(2))
def test_clean_traffic_raises_hardly_any(replay, seed):
    results = replay(simulated(400_000, fraud=False, seed=seed), events=EVENTS, collective=ALL)
    for kind in (*WATCHERS, "case"):
        assert len(results.of_kind(kind)) < 0.01 * len(results.windows)


def test_a_compromised_merchant_is_one_case(replay):
    random, table = np.random.default_rng(0), simulated(100_000, fraud=False)
    robbed = table.index[80_000:81_200:4]
    table.loc[robbed, ["merchant", "amount"]] = pd.DataFrame(
        {"merchant": "m250", "amount": random.uniform(300, 600, 300)}, robbed
    )
    results = replay(table, events=EVENTS)
    assert results.flagged[robbed].sum() > 200
    about = [alert for alert in results.alerts if alert["entities"].get("merchant") == "m250"]
    cases = [alert for alert in about if alert["kind"] == "case"]
    assert len(about) < 40
    assert len({case["case_id"] for case in results.of_kind("case")}) == 1
    assert set(cases[-1]["event_ids"]) >= {str(row) for row in robbed if results.flagged[row]}
    assert cases[-1]["surprise"] > cases[0]["surprise"]
    assert "share this merchant" in (results.folder / "report.html").read_text()


def test_amounts_just_under_a_limit_are_caught_by_their_digits_and_fixed_prices_are_not(replay):
    random, table = np.random.default_rng(0), payments(120_000)
    table["amount"] = random.lognormal(7, 1.3, len(table)).round(2)
    fixed = table["merchant"] == 3
    table.loc[fixed, "amount"] = random.choice([9.99, 19.99, 49.99], fixed.sum())
    invented = (table["merchant"] == 7) & (table.index > 70_000) & (random.random(len(table)) < 0.1)
    table.loc[invented, "amount"] = random.uniform(4800, 5000, invented.sum()).round(2)
    results = replay(table, events=PAYMENT_FIELDS)
    assert results.flagged[invented].mean() < 0.02
    about = [
        (a["entities"], a["digits"])
        for a in results.of_kind("digits")
        if "merchant" in a["entities"]
    ]
    assert about in ([({"merchant": "7"}, [48, 49])] * times for times in (1, 2))


def eventful():
    """Forty days, with a merchant's case, a spike in digits and a day of dear fuel."""
    table = simulated(12_000, cards=100, merchants=30, fraud=False)[list(FIELDS.names)]
    day = table["time"].str.startswith("2026-02-03") & (table["category"] == "fuel")
    table.loc[day, "amount"] *= 3
    table.loc[6000:6100:4, ["merchant", "amount"]] = ["secret", 900]
    table.loc[10_000:11_000:6, "amount"] = 77
    table.loc[1000:1003, "amount"] = 1e5
    return table


def test_totals_name_the_day_and_the_group(replay):
    (alert,) = (
        a
        for a in replay(eventful(), events=EVENTS).of_kind("totals")
        if a["period"] == "2026-02-03"
    )
    assert alert["entities"] == {"category": "fuel"}
    driver = alert["drivers"][0]
    assert (driver["column"], 2 < driver["value"] / driver["typical"] < 4.5) == ("amount", True)


def test_batches_and_restarts_change_no_pattern(replay, tmp_path):
    sections = {"events": EVENTS, "collective": ALL, "detector": {"segments": 2}}
    whole = replay(eventful(), **sections)
    assert {alert["kind"] for alert in whole.alerts} >= {*WATCHERS, "case"}
    assert len({alert["alert_id"] for alert in whole.alerts}) == len(whole.alerts)
    assert replay(eventful(), flow={"batch_size": 7}, **sections).alerts == whole.alerts
    settings = Settings(**sections, state={"directory": tmp_path / "state"})
    assert alerts_across_restarts(settings, whole.folder / "events.parquet") == whole.alerts


def test_patterns_hide_sensitive_values(replay):
    results = replay(
        eventful(),
        events=EVENTS,
        collective=ALL,
        privacy={"sensitive": ["merchant", "category"], "key": KEY},
    )
    assert results.of_kind("case")
    assert not [
        word for word in ("secret", "fuel") if word in (results.folder / "alerts.jsonl").read_text()
    ]


def test_each_large_segment_has_its_own_normal_and_the_rate_holds(replay):
    random, table = np.random.default_rng(0), gaussian(60_000)
    table["country"] = random.choice(["DE", "JP", "LI"], len(table), p=[0.6, 0.395, 0.005])
    table.loc[table["country"] == "JP", "x0"] += 10
    table.loc[[50_000, 50_001], ["country", "x0"]] = [["DE", 10], ["LI", 5000]]
    events = {"numbers": ["x0", "x1", "x2", "x3"], "categories": ["country"]}
    assert not replay(table, events=events).flagged[50_000]
    results = replay(table, events=events, detector={"segments": "country"})
    assert results.flagged[[50_000, 50_001]].all()
    reason = results.alert_for(50_000)["reasons"][0]
    assert (reason["feature"], abs(reason["typical"]) < 0.2) == ("x0", True)
    assert 0.0005 < results.rate < 0.002
    again = replay(
        table[49_900:50_100], events=events, detector={"start_from": results.folder / "model.json"}
    )
    assert again.flagged[100]


def test_clusters_show_the_outliers_between_them(replay):
    random, table = np.random.default_rng(0), gaussian(40_000)
    corners = 12 * np.eye(4)[random.integers(3, size=len(table))]
    between = random.random(len(table)) < 0.001
    table += np.where(between[:, None], [4, 4, 4, 0], corners)
    one, several = replay(table), replay(table, detector={"segments": 3})
    precision = [
        average_precision_score(between[5000:], r.scores["score"][5000:]) for r in (one, several)
    ]
    assert precision[0] < 0.1 < 0.8 < precision[1]
    assert several.flagged[~between].mean() < 0.002
