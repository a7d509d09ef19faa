"""Distributions on which detectors are known to fail."""

import numpy as np
import pandas as pd
import pytest

from tests.replays import PAYMENT_FIELDS, gaussian, payments
from tests.test_detection import attacked


def numbers(table):
    return {"numbers": list(table.columns)}


@pytest.mark.parametrize("fields", [{"amount": "amount"}, PAYMENT_FIELDS])
def test_one_price_for_most_payments(replay, fields):
    table = payments(30_000)
    usual = np.random.default_rng(1).random(30_000) < 0.7
    table.loc[usual, "amount"] = 9.99
    table.loc[25_000, "amount"] = 50_000
    flagged = replay(table, events=fields).flagged
    assert flagged[~usual].mean() < 0.01
    assert flagged[25_000]


@pytest.mark.parametrize("constant", [0, 5, -3.5, 1e9])
def test_a_constant_column_that_jumps_leads_the_reasons_each_time(replay, constant):
    table = gaussian(12_000).assign(quiet=float(constant))
    table.loc[[300, 2000, 11_000], "quiet"] = 1_000_000
    results = replay(table, events=numbers(table))
    for row in (300, 2000, 11_000):
        first = results.alert_for(row)["reasons"][0]
        assert (first["feature"], first["value"], first["typical"]) == ("quiet", 1e6, constant)


@pytest.mark.parametrize("fields", [{"amount": "amount"}, PAYMENT_FIELDS])
def test_a_cent_more_than_the_constant_amount_is_no_alarm(replay, fields):
    table = payments(6000).assign(amount=100.0)
    table.loc[[1000, 5000], "amount"] = 100.01
    table.loc[5500, "amount"] = 1000
    results = replay(table, events=fields)
    assert not results.flagged[[1000, 5000]].any()
    assert results.alert_for(5500)["severity"] == "critical"


@pytest.mark.parametrize(
    "change",
    [lambda t: t.assign(x1=t["x1"] * 1e9), lambda t: t * 1e-5, lambda t: t + 1e9],
    ids=["one larger", "all smaller", "shifted"],
)
def test_units_do_not_matter(replay, change):
    table = gaussian(20_000)
    table.iloc[::1500] += 4
    original, changed = (replay(t, events=numbers(t)).flagged for t in (table, change(table)))
    assert original.sum() > 20
    assert np.array_equal(original, changed)


@pytest.mark.parametrize("nudge", [0.5, -3])
def test_breaking_a_collinear_relation_is_flagged(replay, nudge):
    table = gaussian(6000, 3)
    table.loc[5000, "x0"] = 0.3
    table["twin"] = 2 * table["x0"] + 1
    table.loc[5000, "twin"] += 2 * nudge
    results = replay(table)
    assert results.alert_for(5000)["reasons"][0]["feature"] in ("twin", "x0")
    assert results.rate < 0.003


@pytest.mark.filterwarnings("error")
def test_repeated_rows_flags_and_small_counts(replay):
    random = np.random.default_rng(0)
    columns = {"flag": random.integers(2, size=20_000), "count": random.poisson(0.5, 20_000)}
    table = pd.DataFrame(columns | {"rare": random.random(20_000) < 0.03})
    table = table.loc[table.index.repeat(2)]
    results = replay(table, events=numbers(table))
    assert np.isfinite(results.scores["score"][200:]).all()
    assert results.rate < 0.003


def test_identical_rows_are_never_flagged(replay):
    table = pd.DataFrame({"a": [3.0] * 5000, "b": 0.0})
    results = replay(table, events=numbers(table))
    assert (results.summary["scored"], results.alerts) == (4800, [])


@pytest.mark.parametrize(("rows", "columns"), [(5, 10), (50, 3)])
def test_few_rows_only_warm_up(replay, capsys, rows, columns):
    results = replay(gaussian(rows, columns))
    assert (results.summary["warming_up"], results.alerts) == (rows, [])
    assert results.scores["score"].isna().all()
    assert "Still warming up: scoring starts after 200 events" in capsys.readouterr().err


def test_a_number_that_is_mostly_missing_still_counts_when_present(replay):
    table = gaussian(30_000)
    table.loc[np.random.default_rng(1).random(30_000) < 0.9, "x0"] = np.nan
    table.loc[20_000, "x0"] = 15
    results = replay(table)
    assert results.alert_for(20_000)["reasons"][0]["feature"] == "x0"
    assert results.rate < 0.002


def test_zero_amounts_and_refunds_are_ordinary(replay):
    table = payments(20_000)
    table.loc[3::100, "amount"] *= -1
    table.loc[7::500, "amount"] = 0
    results = replay(table, events=PAYMENT_FIELDS)
    assert results.summary["rejected"] == 0
    assert results.flagged[table["amount"] <= 0].mean() < 0.01


@pytest.mark.parametrize(("columns", "shift"), [(["x0"], 2), (["x0"], 10), (["x0", "x1", "x2"], 4)])
@pytest.mark.parametrize("at", [30_000, 31_500])
def test_a_lasting_shift_gives_one_notice_and_then_the_nominal_rate(replay, columns, shift, at):
    table, hold = gaussian(100_000), 6 * 3600  # without times, a row counts as a second
    table.loc[at:, columns] += shift
    results = replay(table)
    assert len(results.of_kind("drift")) == 1
    assert len(results.of_kind("window")) <= 1
    assert 0.0004 < results.flagged[at + hold + 6000 :].mean() < 0.002


def test_a_long_attack_stays_flagged_until_a_notice_says_otherwise(replay):
    table, attack = attacked(120_000, start=20_000)
    results = replay(table)
    (notice,) = results.of_kind("drift")
    accepted = results.windows[notice["window"]]["end"]
    assert accepted > 70_000
    assert results.flagged[:accepted][attack[:accepted]].mean() > 0.9
    assert results.flagged[accepted + 1 :].mean() < 0.003


@pytest.mark.parametrize("smaller", [0.2, 0.25, 0.3, 0.4])
def test_two_clusters_of_normal_traffic(replay, smaller):
    table = gaussian(80_000)
    table.loc[np.random.default_rng(1).random(80_000) < smaller, ["x0", "x1"]] += 8
    assert 0.0005 <= replay(table).rate <= 0.002
