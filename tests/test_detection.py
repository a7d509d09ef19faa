"""Alert rates and recall, through a whole replay with default settings."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from sklearn.metrics import average_precision_score

from benchmarks.detection import false_alarms, with_scores
from tests.replays import PAYMENT_FIELDS, START, gaussian, payments, simulated

pytestmark = pytest.mark.slow

SHAPES = {
    "gaussian": lambda random, size: random.normal(size=size),
    "lognormal": lambda random, size: random.lognormal(size=size),
    "t3": lambda random, size: random.standard_t(3, size=size),
}


def attacked(rows, start, share=0.1, sigmas=4, stop=None):
    table = gaussian(rows, 8)
    attack = np.random.default_rng(1).random(rows) < share
    attack[:start] = attack[stop or rows :] = False
    table.iloc[attack, :3] += sigmas
    return table, attack


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("columns", "rate"), [(1, 0.001), (8, 0.001), (40, 0.001), (8, 0.05)])
def test_clean_streams_are_flagged_at_the_rate_asked_for(replay, shape, columns, rate):
    values = SHAPES[shape](np.random.default_rng(0), (60_000, columns))
    results = replay(pd.DataFrame(values).add_prefix("x"), alerts={"rate": rate})
    assert rate / 2 <= results.rate <= rate * 2
    assert results.summary["warming_up"] < 500
    assert results.summary["flagged"] == results.flagged.sum()
    assert len(results.of_kind("event")) == len(results.alerts)


@pytest.mark.parametrize("events_a_day", [None, 100, 86_400, 8_640_000_000])
def test_an_attack_on_a_tenth_of_traffic_is_flagged_at_any_pace(replay, events_a_day):
    table, attack = attacked(70_000, start=50_000)
    if events_a_day:
        table["time"] = START + np.arange(70_000) * (86_400 / events_a_day)
    results = replay(table)
    assert results.flagged[attack].mean() >= 0.9
    assert results.flagged[:50_000].mean() <= 0.002
    assert results.of_kind("window")


def test_what_only_a_windows_cutoff_catches_is_alerted_at_its_close(replay):
    table, attack = attacked(30_000, start=20_200, stop=22_200, sigmas=2.5)
    results = replay(table)
    (window,) = (window for window in results.windows if window["adaptive_cutoff"])
    (window_alert,) = results.of_kind("window")
    assert window_alert["window"] == window["window"]
    assert window["adaptive_cutoff"] < window["fixed_cutoff"]
    at_close = [alert for alert in results.of_kind("event") if alert["severity"] == "low"]
    assert attack[[int(alert["event_id"]) for alert in at_close]].sum() > 30
    assert all(
        window["adaptive_cutoff"] < a["distance"] <= window["fixed_cutoff"] for a in at_close
    )
    assert results.flagged[20_200:22_200].sum() == window["flagged"]
    assert sum(window["count"] for window in results.windows) == results.summary["scored"]


def test_a_small_blatant_attack_is_not_learned_either(replay):
    table, attack = attacked(60_000, start=30_000, share=0.02, sigmas=6)
    assert replay(table).flagged[attack].mean() > 0.95


@pytest.mark.parametrize("cutoff", ["fixed", "adaptive"])
def test_uncalibrated_cutoffs_are_the_textbook_ones(replay, cutoff):
    clean = replay(gaussian(60_000), detector={"cutoff": cutoff})
    assert 0.0005 < (clean.scores["distance"] > chi2.isf(0.001, 4)).mean() < 0.002
    skewed = replay(np.exp(gaussian(20_000)), detector={"cutoff": cutoff})
    assert skewed.rate > 0.05
    assert bool(skewed.of_kind("window")) == (cutoff == "adaptive")


@pytest.mark.parametrize(("cards", "seconds_apart"), [(20, 0.1), (1000, 0.01), (1000, 1e-5)])
def test_profiles_that_fill_up_in_a_fast_stream_raise_no_storm(replay, cards, seconds_apart):
    table = payments(100_000, cards=cards).assign(time=START + np.arange(100_000) * seconds_apart)
    assert replay(table, events=PAYMENT_FIELDS).rate < 0.0025


def test_a_window_length_can_be_set(replay):
    table = payments(1000).assign(time=lambda table: table["time"] - START)
    windows = replay(table, events=PAYMENT_FIELDS, detector={"window": "1h"}).windows
    assert [window["count"] for window in windows] == [40, *[60] * 12, 40]
    assert windows[1]["start"] == "1970-01-01T04:00:00Z"


def test_simulated_episodes_alert_although_their_amounts_are_ordinary(replay):
    table = simulated(300_000, seed=7, drift=False)
    low, high = table.query("fraud == 0")["amount"].quantile([0.005, 0.995])
    assert table.query("fraud == 1")["amount"].between(low, high).all()
    results = replay(table)
    table["alerted"] = table["id"].astype(str).isin({a["event_id"] for a in results.alerts})
    caught = table.groupby(["fraud_kind", "fraud_episode"])["alerted"].any().groupby("fraud_kind")
    assert (caught.mean() >= 0.8).all()
    assert len(caught) == 3
    assert results.flagged[table["fraud"] == 0].mean() <= 0.002


@pytest.mark.parametrize(
    ("name", "label", "least", "most"),
    [
        ("ulb", "Class", 0.0005, 0.002),
        ("handbook", "TX_FRAUD", 0.0003, 0.002),
        ("purchase_cards", None, 0.0005, 0.005),
    ],
)
def test_rate_on_public_data(public_data, name, label, least, most):
    assert (
        least
        <= false_alarms(with_scores(pd.read_parquet(public_data / f"{name}.parquet")), label)
        <= most
    )


def test_ranking_on_public_data(replay, public_data):
    precisions = []
    for path in [*(public_data / "outliers").glob("*.parquet"), public_data / "ulb.parquet"]:
        labels = pd.read_parquet(path).iloc[500:, -1]
        precisions.append(average_precision_score(labels, replay(path).scores["score"][500:]))
    assert len(precisions) == 9
    assert np.mean(precisions) >= 0.44
