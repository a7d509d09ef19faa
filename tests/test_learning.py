"""Classifiers in a whole replay."""

import typing

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from benchmarks import learning
from detectors.classifiers.config import ModelName
from tests.labelled import COLUMN, DAY, FIELDS, label_file, labelled
from tests.replays import PAYMENT_FIELDS, Replayer, Results, as_messages, oddwatch, payments

pytestmark = pytest.mark.slow

COSTS = {"miss": 100, "investigation": 30}
LATER = slice(15_000, None)


@pytest.fixture(scope="module")
def table():
    table = labelled(30_000)
    table.loc[25_000, ["amount", "x"]] = [1e6, -2]
    return table


@pytest.fixture(scope="module")
def results(table, tmp_path_factory):
    replay = Replayer(tmp_path_factory.mktemp("learning"))
    return replay(table, events=FIELDS, labels=COLUMN, costs=COSTS)


def test_it_learns_what_the_distance_cannot_see(table, results):
    scores, fraud = results.scores[LATER], table["fraud"][LATER]
    assert average_precision_score(fraud, scores["distance"]) < 0.05
    assert average_precision_score(fraud, scores["score"]) > 0.75
    assert scores["fraud_probability"].sum() == pytest.approx(fraud.sum(), rel=0.15)
    assert results.summary["labels"]["joined"] == 30_000 - DAY
    assert results.summary["models"][0]["proved"]


def test_with_costs_it_flags_when_the_expected_saving_is_positive(results):
    scores = results.scores[LATER]
    pays = scores["fraud_probability"] * 100 > 30
    assert scores["flagged"][pays].all()
    assert (scores["p_value"][scores["flagged"] & ~pays] < 0.0001).all()
    alert = next(a for a in results.of_kind("event")[::-1] if a["raised_by"] == "classifier")
    assert alert["expected_saving"] == pytest.approx(alert["fraud_probability"] * 100 - 30)
    assert {reason["feature"] for reason in alert["reasons"][:2]} == {"country", "x"}
    assert 'country is "NL"' in alert["message"]


def test_the_distance_decides_first_and_still_raises_what_is_new(results):
    raisers = [(int(a["event_id"]), a["raised_by"]) for a in results.of_kind("event")]
    assert {raiser for row, raiser in raisers if row < DAY + 400} == {"distance"}
    assert results.scores["fraud_probability"][:DAY].isna().all()
    assert results.scores["score"][results.summary["warming_up"] :].notna().all()
    assert results.alert_for(25_000)["raised_by"] == "distance"


def test_without_costs_it_flags_at_the_rate(replay):
    table = labelled(60_000)
    flagged = replay(table, events=FIELDS, labels=COLUMN, alerts={"rate": 0.003}).flagged[LATER]
    assert 0.0015 < flagged[table["fraud"][LATER] == 0].mean() < 0.006
    assert flagged[table["fraud"][LATER] == 1].mean() > 0.3


def test_labels_that_mean_nothing_never_take_over(replay, table):
    noise = table.assign(fraud=np.random.default_rng(0).permutation(table["fraud"]))
    results = replay(noise, events=FIELDS, labels=COLUMN, costs={"miss": 100, "investigation": 1})
    assert results.scores["fraud_probability"][LATER].notna().all()
    assert results.flagged.tolist() == replay(noise, events=FIELDS).flagged.tolist()


@pytest.mark.parametrize("source", ["column", "file"])
@pytest.mark.parametrize("seed", range(3))
def test_no_label_changes_a_score_before_it_arrives(replay, tmp_path, source, seed):
    random = np.random.default_rng(seed)
    table = labelled(12_000)
    first = random.integers(6000, 9000)
    # After a gap the clock lags behind the first events, which must not release their labels.
    table.loc[first:, "time"] += seed * 5 * 86_400

    def scores(fraud):
        arrivals = zip(table["id"], fraud, table["time"] + 86_400, strict=True)
        labels = COLUMN if source == "column" else label_file(tmp_path, arrivals)
        return replay(table.assign(fraud=fraud), events=FIELDS, labels=labels, costs=COSTS).scores

    changed = table["fraud"].astype(str)
    changed[first:] = random.choice(["0", "1", "", "garbage"], len(table) - first)
    before, after = scores(table["fraud"].astype(str)), scores(changed)
    assert before[: first + DAY].equals(after[: first + DAY])
    assert before["fraud_probability"][first:].notna().all()
    assert not before[: first + DAY + 120].equals(after[: first + DAY + 120])


@pytest.mark.parametrize("spelling", [[False, True], ["no", "Yes"], ["FALSE", "true"], [0.0, 1.0]])
def test_every_spelling_of_a_label(replay, table, spelling):
    table = table[:5000]
    expected = replay(table, events=FIELDS, labels=COLUMN).scores
    respelled = as_messages(table.assign(fraud=np.array(spelling)[table["fraud"]]))
    assert replay(respelled, events=FIELDS, labels=COLUMN).scores.equals(expected)


def test_chargebacks_alone_train_a_sound_model(replay, tmp_path):
    table = labelled(40_000)
    frauds = table[table["fraud"] == 1]
    arrival = frauds["time"] + np.random.default_rng(0).integers(3600, 4 * 86_400, len(frauds))
    chargebacks = sorted(
        zip(frauds["id"], frauds["fraud"], arrival, strict=True), key=lambda c: c[2]
    )
    labels = label_file(tmp_path, chargebacks) | {"maturity": "5d"}
    results = replay(table.drop(columns="fraud"), events=FIELDS, labels=labels, costs=COSTS)
    scores, fraud = results.scores[20_000:], table["fraud"][20_000:]
    assert average_precision_score(fraud, scores["score"]) > 0.75
    assert scores["fraud_probability"].sum() == pytest.approx(fraud.sum(), rel=0.2)
    assert results.flagged[table["fraud"] == 0].mean() < 0.01
    assert results.summary["labels"]["matured"] == (table["fraud"][: -5 * DAY] == 0).sum()


def test_labels_that_are_early_repeated_corrected_late_or_broken(replay, tmp_path):
    table = labelled(15_000)
    at = table["time"]
    labels = [
        (500, 1, at[100]),  # before its event
        (1000, 1, at[1100]),
        (1000, 1, at[1300]),  # twice
        (2000, 1, at[2100]),
        (2000, 0, at[2500]),  # corrected
        (3000, "maybe", at[3100]),
        (3001, "", at[3100]),
        (10, 1, at[12_000]),  # its event is long gone
        ("nobody", 1, at[14_900]),
    ]
    settings = label_file(tmp_path, labels) | {
        "maturity": "never",
        "retention": "1d",
        "megabytes": 10,
    }
    results = replay(table, events=FIELDS, labels=settings)
    counts = {
        "joined": 3,
        "repeated": 1,
        "corrected": 1,
        "too_late": 2,
        "rejected": 1,
        "matured": 0,
    }
    assert results.summary["labels"] == counts
    assert [(r["source"], r["position"], r["field"]) for r in results.rejected] == [
        ("labels", {"row": 5}, "label")
    ]
    assert results.summary["rejected"] == 0


def test_a_file_of_labels_without_times_equals_the_column(replay, table, results, tmp_path):
    table[["id", "fraud"]][::-1].to_parquet(path := tmp_path / "labels.parquet")
    labels = {"file": str(path), "label_field": "fraud", "delay": "1d", "maturity": "never"}
    assert replay(table, events=FIELDS, labels=labels, costs=COSTS).scores.equals(results.scores)


def test_a_compromised_merchant_is_known_by_its_labels(replay):
    table = labelled(60_000).assign(merchant=np.random.default_rng(5).integers(200, size=60_000))
    table["fraud"] = ((table["merchant"] - table.index // 1000) % 200 < 8).astype(int)
    results = replay(table, events=FIELDS, labels={"column": "fraud", "delay": "2h"}, costs=COSTS)
    assert results.flagged[30_000:][table["fraud"][30_000:] == 1].mean() > 0.6
    leading = [a["reasons"][0]["feature"] for a in results.of_kind("event")[-100:]]
    assert sum("merchant" in feature for feature in leading) >= 90, leading


@pytest.mark.parametrize("rebuild_below", [0, 0.2])
def test_it_starts_afresh_when_the_fraud_changes(replay, rebuild_below):
    table = labelled(70_000)
    table.loc[35_000:, "country"] = (
        table["country"].map({"NL": "ES", "ES": "NL"}).fillna(table["country"])
    )
    table.loc[35_000:, "x"] *= -1
    results = replay(
        table,
        events=FIELDS,
        labels=COLUMN,
        costs=COSTS,
        classifier={"rebuild_below": rebuild_below},
    )
    assert results.summary["models"][0]["rebuilds"]["errors"] >= 1
    assert average_precision_score(table["fraud"][55_000:], results.scores["score"][55_000:]) > 0.7


def test_it_is_rebuilt_when_savings_fall_or_inputs_move(replay):
    table = labelled(50_000)
    # The ranking stays as good, but each fraud is now hardly worth an investigation.
    thinned = table.assign(fraud=table["fraud"] * ((table.index < 25_000) | (table.index % 5 < 2)))
    summary = replay(
        thinned, events=FIELDS, labels=COLUMN, costs={"miss": 100, "investigation": 45}
    ).summary
    assert summary["models"][0]["rebuilds"]["savings"] >= 1
    table.loc[25_000:, "amount"] *= 20
    assert (
        replay(table, events=FIELDS, labels=COLUMN).summary["models"][0]["rebuilds"]["inputs"] >= 1
    )


def test_shadows_are_scored_and_measured_but_change_no_alert(replay, table, results):
    shadows = [name for name in typing.get_args(ModelName) if name != "ensemble"]
    watched = replay(
        table, events=FIELDS, labels=COLUMN, costs=COSTS, classifier={"shadows": shadows}
    )
    assert watched.alerts == results.alerts
    for name, model in zip(shadows, watched.summary["models"][1:], strict=True):
        probabilities = watched.scores[f"shadows.{name}"][LATER]
        assert average_precision_score(table["fraud"][LATER], probabilities) > 0.5, name
        assert (model["name"], model["proved"]) == (name, True)
        assert model["quality"]["savings"] > 0, model


def test_a_learned_loss_decides_which_frauds_are_worth_it(replay, table):
    table = table.assign(loss=(3 * table["amount"] - 50).where(table["fraud"] == 1))
    costs = {"miss": "learned", "investigation": 90}
    results = replay(table, events=FIELDS, labels=COLUMN | {"loss_field": "loss"}, costs=costs)
    alerts = [a for a in results.of_kind("event")[-50:] if a["raised_by"] == "classifier"]
    losses = [(a["expected_saving"] + 90) / a["fraud_probability"] for a in alerts]
    amounts = table["amount"][[int(alert["event_id"]) for alert in alerts]]
    assert len(alerts) > 40
    np.testing.assert_allclose(losses, 3 * amounts - 50, rtol=0.03)


def test_one_card_cannot_take_the_budget_with_alerts_that_wait(replay):
    table = payments(2000, cards=500)
    others = list(range(600, 620))
    table.loc[others, ["card", "merchant"]] = np.arange(1000, 1040).reshape(20, 2)
    table.loc[others, "amount"] = 5000
    table.loc[620:650, ["card", "amount"]] = [7, 90_000]
    results = replay(table, events=PAYMENT_FIELDS, alerts={"budget": 10})
    day = [a for a in results.of_kind("event") if a["time"].startswith("2023-11-15")]
    assert len(day) == 10
    assert [alert["entities"]["card"] for alert in day].count("7") == 1


@pytest.mark.parametrize("alerts", [{}, {"cooldown": "0"}], ids=["default cooldown", "no cooldown"])
def test_a_daily_budget_keeps_the_most_valuable_alerts(replay, table, alerts):
    settings = {"events": FIELDS, "labels": COLUMN, "costs": {"miss": "amount", "investigation": 5}}
    unlimited = replay(table, alerts=alerts, **settings)
    limited = replay(table, alerts=alerts | {"budget": 10}, **settings)
    assert limited.flagged.tolist() == unlimited.flagged.tolist()
    assert (limited.summary["folded"] > 0) == ("cooldown" not in alerts)

    def savings_by_day(results):
        days = {}
        for alert in results.of_kind("event"):
            days.setdefault(alert["time"][:10], []).append(alert.get("expected_saving", 0))
        return days

    kept, offered = savings_by_day(limited), savings_by_day(unlimited)
    assert [len(kept[day]) for day in offered] == [min(10, len(day)) for day in offered.values()]
    best = sum(sum(sorted(day)[-10:]) for day in list(offered.values())[8:])
    assert sum(sum(kept[day]) for day in list(offered)[8:]) > 0.95 * best
    withheld = limited.summary["withheld"]
    assert withheld == sum(notice["withheld"] for notice in limited.of_kind("budget"))
    sent = {alert["alert_id"] for alert in limited.of_kind("event")}
    assert len(sent) + limited.summary["folded"] + withheld == limited.flagged.sum()
    # Repeats are reported only for alerts that the budget let through.
    assert {repeats["first_alert_id"] for repeats in limited.of_kind("repeats")} <= sent


def test_batch_size_and_workers_change_nothing(replay, table, tmp_path):
    sections = {"events": FIELDS, "labels": COLUMN, "costs": COSTS, "alerts": {"budget": 15}}
    whole = replay(table[:9000], **sections)
    assert "classifier" in {alert.get("raised_by") for alert in whole.alerts}
    for size in (7, 1000):
        pieces = replay(table[:9000], flow={"batch_size": size}, **sections)
        assert pieces.alerts == whole.alerts
        assert pieces.scores.equals(whole.scores)
    source, config = whole.folder / "events.parquet", pieces.folder / "config.toml"
    assert (
        oddwatch("replay", source, "--config", config, "--out", tmp_path, "--workers", 2).returncode
        == 0
    )
    assert Results(tmp_path).alerts == whole.alerts


def test_the_handbook(public_data):
    precision, card_precision = learning.handbook(public_data)["score"]
    assert precision >= 0.73
    assert card_precision >= 0.305


def test_ulb(public_data):
    assert learning.ulb(public_data) >= 0.78


def test_the_claims(public_data):
    assert learning.claims(public_data, learning.all_claim_fields(public_data)) >= 130_000
    assert learning.claims(public_data, learning.CLAIMS_EXAMPLE.read_text()) >= 160_000
