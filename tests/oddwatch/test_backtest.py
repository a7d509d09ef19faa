import json
import re
import tomllib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from benchmarks.workload import LEARNING
from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings
from detectors.evaluation.ranking import fitting_top
from oddwatch.backtest.advice import advise
from oddwatch.backtest.comparison import Comparison
from oddwatch.commands.backtest import BacktestRequest, backtest
from oddwatch.replay.request import ReplayRequest
from tests.labelled import COLUMN, FIELDS, label_file, labelled
from tests.pages import shown
from tests.replays import toml

pytestmark = pytest.mark.slow

COSTS = {"miss": 100, "investigation": 30}
HOSTILE = "<script>document.title='run'</script>$\\x{"


def backtested(folder, table, configuration, **options):
    folder.mkdir(exist_ok=True)
    table.to_parquet(source := folder / "events.parquet", index=False)
    (config := folder / "config.toml").write_text(configuration)
    backtest(BacktestRequest(ReplayRequest(str(source), folder, config, scores=True), **options))
    return json.loads((folder / "backtest.json").read_text())


def compared_rows(folder, table, key):
    scores = pd.read_parquet(folder / "scores.parquet")
    names = {"fraud_probability": "ensemble"} | {c: c.split(".")[1] for c in scores if "." in c}
    scores = scores.dropna(subset=[*names, "distance"]).rename(
        columns=names | {"distance": "distance alone"}
    )
    scores[key] = scores.pop("id").astype(int)
    return scores.merge(table, on=key)


def card_precision(rows, name):
    caught, shares = [], []
    for _, day in rows.groupby(rows["TX_DATETIME"].dt.date):
        left = day[~day["CUSTOMER_ID"].isin([card for blocked in caught[-6:] for card in blocked])]
        cards = left.sort_values(name, ascending=False, kind="stable").groupby(
            "CUSTOMER_ID", sort=False
        )
        top = cards["TX_FRAUD"].max()[:100]
        caught.append(top.index[top == 1])
        shares.append(top.sum() / 100)
    return np.mean(shares)


def test_the_handbook(public_data, tmp_path, capsys):
    table = pd.read_parquet(public_data / "handbook.parquet")
    results = backtested(
        tmp_path, table, LEARNING + toml(costs={"miss": "amount", "investigation": 10})
    )
    rows, printed = compared_rows(tmp_path, table, "TRANSACTION_ID"), capsys.readouterr().err
    fraud = rows["TX_FRAUD"]
    for name in ("ensemble", "logistic_regression", "hoeffding_tree"):
        flagged = rows[name] * rows["TX_AMOUNT"] > 10
        savings = (fraud * rows["TX_AMOUNT"] - 10)[flagged].sum()
        figures = (
            average_precision_score(fraud, rows[name]),
            roc_auc_score(fraud, rows[name]),
            card_precision(rows, name),
        )
        assert " ".join(
            [name, *(f"{figure:.4f}" for figure in figures), f"{savings:,.0f}"]
        ) in " ".join(printed.split())
        (passed, false_alarms), (missed, caught) = confusion_matrix(fraud, flagged)
        assert [*results["models"][name]["confusion"].values()] == [
            passed,
            missed,
            false_alarms,
            caught,
        ]

    rules = " ".join(rule["rule"] for rule in results["explanation"]["rule_sets"][0]["rules"])
    assert any(abs(float(limit) - 220) <= 5 for limit in re.findall(r"TX_AMOUNT > ([\d.]+)", rules))
    profiles = [kind["profile"] for kind in results["kinds"] if kind["frauds"] > 2000]
    assert any(
        text.startswith("TX_AMOUNT is high") and "fraud_run" not in text for text in profiles
    )
    assert any(
        "TERMINAL_ID.fraud_run is high" in text and "TX_AMOUNT" not in text for text in profiles
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("backtest"), labelled(30_000).replace("NL", HOSTILE)
    sections = {
        "events": FIELDS,
        "labels": COLUMN,
        "costs": COSTS,
        "rules": {"large": "amount > 150"},
    }
    return folder, table, backtested(folder, table, toml(**sections), tune=True)


def test_figures_follow_from_the_scores_file(small):
    folder, table, results = small
    rows = compared_rows(folder, table, "id")
    assert (results["events"], sum(fold["frauds"] for fold in results["folds"])) == (
        len(rows),
        rows["fraud"].sum(),
    )
    for name in ("ensemble", "hoeffding_tree", "distance alone"):
        figure = results["models"][name]["average_precision"]
        assert figure["low"] < figure["value"] < figure["high"]
        assert figure["value"] == pytest.approx(average_precision_score(rows["fraud"], rows[name]))
    assert (
        results["models"]["rule large"]["savings"]["value"]
        == (100 * rows["fraud"] - 30)[rows["amount"] > 150].sum()
    )
    assert results["advice"]["chosen_on"] <= 0.6 * len(rows) - 1430


def test_every_explanation_points_at_what_makes_the_fraud(small):
    explained, truth = small[2]["explanation"], {"x", "country"}
    assert all(set([*entry][:2]) == truth for entry in explained["importance"].values())
    assert all(
        set(entry["kept"]) >= truth and len(entry["kept"]) < 8
        for entry in explained["elimination"].values()
    )
    assert {name.split()[0] for name in [*explained["svm_weights"]][:2]} == truth
    assert set([*explained["evidence"]][:2]) == truth
    assert max(explained["evidence"]["country"], key=explained["evidence"]["country"].get) == repr(
        HOSTILE
    )
    assert all(entry["fidelity_on_flags"] > 0.75 for entry in explained["rule_sets"])
    assert all(tuned["tested"] > 0.6 for tuned in small[2]["tuning"])


def test_its_rules_and_lines_run_in_the_flow(small, replay):
    _, table, results = small
    rule = " or ".join(found["rule"] for found in results["explanation"]["rule_sets"][0]["rules"])
    sections = tomllib.loads(results["advice"]["lines"])
    sections["classifier"] |= tomllib.loads(results["tuning"][0]["line"]) | {"threshold": 0.78}
    sections["alerts"] = {"cooldown": "0"}
    again = replay(
        table, events=FIELDS, labels=COLUMN, costs=COSTS, rules={"found": rule}, **sections
    )
    matched = table["fraud"][[int(alert["event_id"]) for alert in again.of_kind("rule")]]
    assert (matched.mean() > 0.75, matched.sum() > 0.95 * table["fraud"].sum()) == (True, True)
    raised = [a["fraud_probability"] for a in again.alerts if a.get("raised_by") == "classifier"]
    probabilities = again.scores["fraud_probability"]
    assert len(raised) > 100
    assert min(raised) > 0.78
    # The costs alone would have raised these too, so it is the threshold that decided.
    assert probabilities.between(0.3, 0.78).sum() > 100


def test_the_page_works_offline_and_shows_hostile_text_as_text(small, tool):
    page = shown(tool("chromium"), small[0] / "report.html")
    assert re.findall("<h2>(.*?)<", page) == [
        "Which model",
        "Which threshold",
        "Why",
        "Kinds of fraud",
    ]
    assert "<title>Oddwatch: Backtest of events.parquet</title>" in page
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|https?:|src=\"(?!data:)", page)


def test_without_time_partitions_rotate_and_noise_cannot_be_learned(tmp_path):
    table = labelled(6000).drop(columns="time")
    events = {key: value for key, value in FIELDS.items() if key != "time"}
    configuration = toml(events=events, labels={"column": "fraud"}, classifier={"shadows": []})
    results = backtested(tmp_path / "real", table, configuration)
    rows = pd.read_parquet(tmp_path / "real" / "scores.parquet")
    assert (len(results["folds"]), results["events"], results["advice"]) == (11, 6000, None)
    figure = results["models"]["ensemble"]["average_precision"]["value"]
    assert figure == pytest.approx(
        average_precision_score(table["fraud"], rows["fraud_probability"])
    )
    assert figure > 0.6
    noise = table.assign(fraud=np.random.default_rng(0).permutation(table["fraud"]))
    assert (
        backtested(tmp_path / "noise", noise, configuration, folds=3)["models"]["ensemble"][
            "roc_auc"
        ]["low"]
        < 0.5
    )


def test_a_feed_of_chargebacks_judges_only_what_has_matured(tmp_path):
    table = labelled(14_400)
    frauds = table.query("fraud == 1")
    feed = label_file(
        tmp_path, zip(frauds["id"], frauds["fraud"], frauds["time"] + 3600, strict=True)
    )
    sections = {
        "events": FIELDS,
        "labels": feed | {"maturity": "2d"},
        "classifier": {"shadows": []},
    }
    results = backtested(tmp_path, table.drop(columns="fraud"), toml(**sections))
    rows = compared_rows(tmp_path, table, "id")
    assert len(rows) - 2900 <= results["events"] <= len(rows) - 2800
    assert results["frauds"] == rows["fraud"][: results["events"]].sum()


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [({}, "needs labels"), ({"column": "fraud", "delay": "9d"}, "a comparison needs 30")],
)
def test_too_little_to_compare_is_named(tmp_path, labels, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        backtested(tmp_path, labelled(2000), toml(events=FIELDS, labels=labels))


@pytest.mark.parametrize("lasting", [True, False])
def test_a_change_is_recommended_only_if_it_saves_more_on_held_out_events(lasting):
    """Scores of 0.2 are fraud in the first half, and in the second only if that is `lasting`."""
    rows = np.arange(1000)
    probabilities = np.tile([0.9, 0.2, 0.0, 0.0], 250)
    fraud = (probabilities == 0.9) | ((probabilities == 0.2) & ((rows < 500) | lasting))
    settings = Settings(costs=COSTS, labels=COLUMN)
    name = settings.classifier.model.shown_as
    log = SimpleNamespace(
        fraud=fraud,
        at_stake=np.full(1000, 100.0),
        probabilities={name: probabilities},
        decisions={name: probabilities > 0.3},
    )
    split = SimpleNamespace(rows=rows, blocks=rows // 50, choosing=rows < 500, judging=rows >= 500)
    comparison = Comparison(log, split, SimpleNamespace(timed=False), settings.decisions.costs, 1)
    advice = advise(comparison, settings)
    assert (advice["change"], "threshold" in advice["lines"]) == (lasting, lasting)
    assert (advice["savings"].value, advice["savings_unchanged"].value) == (
        8750 * (1 + lasting),
        8750,
    )


def test_k_fits_the_number_of_cards_with_a_fraud():
    cards = np.random.default_rng(0).integers(1, 2**63, 5000).astype(np.uint64)
    days, place = np.repeat(np.arange(10), 5000), np.tile(np.arange(5000), 10)
    assert [fitting_top(place < frauds, days, cards[place]) for frauds in (1, 8, 90)] == [
        1,
        10,
        100,
    ]


def test_a_fixed_cost_makes_a_small_fraud_worth_catching():
    costs = {"miss": "amount", "investigation": 10, "fixed": 25}
    decisions = Settings(events=FIELDS, labels=COLUMN, costs=costs).decisions
    assert decisions.costs.at_stake(np.array([1.0, 100])).tolist() == [26, 125]
