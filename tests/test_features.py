"""Features under [features], through the whole flow."""

import math

import numpy as np
import pandas as pd
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings
from tests.dataflows.test_flow import alerts_across_restarts
from tests.replays import START, as_messages, payments

EVENTS = {"id": "id", "time": "time", "amount": "amount", "entities": ["card"]}
FEATURES = {
    "declines": 'count(by=card, within="30m", where=status == "failed")',
    "cards": 'distinct(card, by=device, within="1h")',
    "spent": 'sum(amount, by=[card, merchant], within="1d")',
    "usual": 'mean(amount, by=card, within="10m")',
    "least": 'min(tip, by=merchant, within="2h")',
    "most": 'max(amount * 2, by=merchant, within="2h", where=tip > 1)',
    "before": "previous(country, by=card)",
    "last_tip": "previous(tip, by=card) + 0",
    "fresh": "is_new(country, by=card)",
    "known": "age(device)",
}
# It matches every event, and its reasons show each feature's value.
SHOW_ALL = {"all": " or ".join(["amount > -1e9", 'before == ""', *FEATURES.keys() - {"before"}])}
SECTIONS = {
    "events": EVENTS,
    "features": FEATURES,
    "rules": SHOW_ALL,
    "alerts": {"cooldown": "0"},
    "input": {"order": "file"},
}


def traffic(seed, rows=2500):
    """With ties, late events and missing values."""
    random = np.random.default_rng(seed)

    def sometimes_missing(values):
        return pd.Series(random.choice(values, rows), dtype=object).mask(random.random(rows) < 0.1)

    late = random.integers(7200, size=rows) * (random.random(rows) < 0.05)
    return payments(rows, seed, cards=12).assign(
        time=START + 30 * random.integers(3, size=rows).cumsum() - late,
        status=random.choice(["failed", "paid"], rows),
        device=sometimes_missing([f"d{number}" for number in range(8)]),
        country=sometimes_missing(["DE", "FR", "Côte d’Ivoire", "NL", "JP"]),
        tip=sometimes_missing([0.5, 1.25, 3.0, 10.0]).astype(float),
    )


def brute_force(table):
    """Compute each feature from the events so far, which are in the order of their arrival."""
    events = table.astype(object).where(table.notna(), None).to_dict("records")
    for count, event in enumerate(events):

        def same(*keys, event=event, count=count):
            return [e for e in events[: count + 1] if all(e[key] == event[key] for key in keys)]

        def window(seconds, *keys, time=event["time"]):
            return [e for e in same(*keys) if time - seconds < e["time"] <= time]

        def previous(name):
            known = [e for e in same("card")[:-1] if e[name] is not None]
            return max(reversed(known), key=lambda e: e["time"])[name] if known else None

        on_device = same("device")
        tips = [e for e in window(7200, "merchant") if e["tip"] is not None]
        recent = [e["amount"] for e in window(600, "card")]
        yield {
            "declines": sum(e["status"] == "failed" for e in window(1800, "card")),
            "cards": event["device"] and len({e["card"] for e in window(3600, "device")}),
            "spent": math.fsum(e["amount"] for e in window(86_400, "card", "merchant")),
            "usual": math.fsum(recent) / len(recent),
            "least": min((e["tip"] for e in tips), default=None),
            "most": max((2 * e["amount"] for e in tips if e["tip"] > 1), default=None),
            "before": previous("country") or "",
            "last_tip": previous("tip"),
            "fresh": event["country"] and len(same("card", "country")) == 1,
            "known": event["device"] and event["time"] - min(e["time"] for e in on_device),
        }


def check(table, alerts):
    matches = [alert for alert in alerts if alert["kind"] == "rule"]
    order = [int(alert["event_id"]) for alert in matches]
    assert sorted(order) == list(range(len(table)))
    for alert, expected in zip(matches, brute_force(table.iloc[order]), strict=True):
        found = {reason["feature"]: reason["value"] for reason in alert["reasons"]}
        assert {name: found[name] for name in FEATURES} == expected, alert["event_id"]


def test_every_feature_equals_a_brute_force_computation_in_any_batches(replay):
    table = traffic(0, 900)
    results = replay(table, **SECTIONS)
    check(table, results.alerts)
    assert replay(table, **SECTIONS, flow={"batch_size": 37}).alerts == results.alerts


@pytest.mark.slow
def test_so_it_does_across_restarts(tmp_path):
    (table := traffic(1)).to_parquet(tmp_path / "events.parquet")
    settings = Settings(**SECTIONS, state={"directory": tmp_path / "state"})
    check(table, alerts_across_restarts(settings, tmp_path / "events.parquet"))


@pytest.mark.slow
def test_so_it_does_on_three_workers(replay):
    table = traffic(2, 1500)
    check(table, replay(as_messages(table), {"workers": 3}, **SECTIONS).alerts)


def test_a_feature_is_a_reason_in_its_own_words(replay):
    table = payments(4000, cards=500).assign(device=lambda t: "d" + t["card"].astype(str))
    table.loc[3000:3006, "device"] = "shared"
    features = {"cards": 'distinct(card, by=device, within="1d")'}
    results = replay(table, events=EVENTS, features=features, alerts={"cooldown": "0"})
    alert = results.alert_for(3006)
    assert alert["message"].startswith("7 cards on this device in a day")
    assert (alert["reasons"][0]["feature"], alert["reasons"][0]["value"]) == ("cards", 7)
    hidden = {"cards": {"value": features["cards"], "models": False}}
    assert not replay(table, events=EVENTS, features=hidden).flagged[3006]


def test_a_classifier_learns_from_a_feature(replay):
    table = payments(12_000, cards=40)
    table["country"] = np.random.default_rng(1).choice(["DE", "FR", "NL"], len(table))
    after_nl = table.groupby("card")["country"].shift() == "NL"
    table["fraud"] = (after_nl & (table["id"] % 5 == 0)).astype(int)
    features = {"after_nl": 'previous(country, by=card) == "NL"'}
    scores = replay(table, events=EVENTS, features=features, labels={"column": "fraud"}).scores
    means = scores["fraud_probability"][-3000:].groupby(after_nl[-3000:]).mean()
    assert means[False] < 0.02
    assert means[True] == pytest.approx(0.2, abs=0.06)


def test_a_busy_key_is_cut_short_and_counted(replay, capsys):
    table = payments(300).assign(card=1)
    features, rules = {"n": 'count(by=card, within="1d")'}, {"most": "n >= 100", "over": "n > 100"}
    limits = {"window_events_per_key": 100}
    results = replay(table, events=EVENTS, features=features, rules=rules, profiles=limits)
    assert {alert["rule"] for alert in results.of_kind("rule")} == {"most"}
    assert results.summary["short_windows"] == 200
    assert "window was cut short" in capsys.readouterr().err


def test_previous_stores_and_shows_no_secret(replay):
    table = payments(6).assign(card=1, email=["anna@example.com"] * 3 + ["bo@example.com"] * 3)
    results = replay(
        table,
        events=EVENTS,
        features={"before": "previous(email, by=card)"},
        rules={"changed": {"when": "before != email", "message": "was {before}, is {email}"}},
        privacy={"sensitive": ["email"], "key": "a key of enough length"},
    )
    (alert,) = results.alerts
    before, email = (reason["value"] for reason in alert["reasons"])
    assert (alert["event_id"], alert["message"]) == ("3", f"was {before}, is {email}")
    assert len(before) == len(email) == 32


@pytest.mark.parametrize(
    ("sections", "complaint"),
    [
        ({"features": {"n": "count(by=card)"}}, r"features.n must call count as in count\(by"),
        ({"features": {"n": 'count(by=card, within="1 week")'}}, "a number with a unit"),
        ({"features": {"n": 'count(by="card", within="1h")'}}, "without quotes"),
        ({"features": {"n": 'count(by=card, withn="1h")'}}, "did you mean 'within'"),
        ({"features": {"n": 'sum(n, by=card, within="1h")'}}, "outside any other aggregate"),
        ({"features": {"n": "n + 1"}}, "uses itself"),
        ({"features": {"amount": "age(card)"}}, "a name that no field has"),
        ({"features": {"n": "age(crad)"}}, "did you mean 'card'"),
        ({"features": {"n": "card.burst * 2"}}, "only rules can"),
        ({"rules": {"r": 'count(by=card, within="1h") > 5'}}, r"define it under \[features\]"),
        ({"features": {"n": "age(sex)"}, "privacy": {"barred": ["sex"]}}, "privacy.barred"),
        ({"features": {"n": "previous(y, by=card)"}, "labels": {"column": "y"}}, "label away"),
    ],
    ids=range(12),
)
def test_mistakes_are_named(replay, sections, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        replay(payments(5), events=EVENTS, **sections)


def test_a_window_that_is_still_filling_raises_no_flood(replay):
    features = {"n": 'count(by=merchant, within="30d")', "s": 'sum(amount, by=card, within="30d")'}
    assert replay(payments(20_000), events=EVENTS, features=features).rate < 0.003
