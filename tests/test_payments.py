"""Currencies, kinds of event, local time, context and change feeds."""

import base64
import json

import numpy as np
import pandas as pd
import pytest

from dataflows.core.errors import OddwatchError
from tests.replays import PAYMENT_FIELDS, START, as_messages, payments

IN_CURRENCIES = PAYMENT_FIELDS | {"currency": "currency"}
NO_COOLDOWN = {"cooldown": "0"}


def matched(results, rule=None):
    matches = results.of_kind("rule")
    return [int(alert["event_id"]) for alert in matches if rule in (None, alert["rule"])]


def test_each_currency_is_flagged_at_the_rate_whatever_its_size_and_spread(replay):
    table, random = payments(120_000, cards=3000), np.random.default_rng(1)
    kind = table["card"] % 10 // 4  # two in five, two in five and one in five
    table["currency"] = np.array(["eur", "usd", "jpy"])[kind]
    table["amount"] = random.lognormal(np.array([4, 4.5, 9])[kind], np.array([0.5, 0.7, 1.1])[kind])
    rates = table.assign(flagged=replay(table, events=IN_CURRENCIES).flagged)
    assert rates.groupby("currency")["flagged"].mean().between(0.0005, 0.002).all()


def test_a_new_currency_is_scored_and_alerts_show_the_original_amount(replay):
    table = payments(5000).assign(currency="eur", amount=lambda t: (t["amount"] * 100).round())
    table.loc[3000::7, "currency"] = "jpy"
    table.loc[3000::7, "amount"] *= 3
    table.loc[4400, "amount"] = 2_000_000
    results = replay(table, events=IN_CURRENCIES | {"minor_units": True})
    assert results.summary["scored"] == 4800
    assert results.flagged[3000::7].sum() <= 3
    alert = results.alert_for(4400)
    assert (alert["amount"], alert["currency"]) == (2_000_000, "JPY")
    assert "amount 2,000,000 JPY is" in alert["message"]
    usual = next(r["typical"] for r in alert["reasons"] if r["feature"] == "card.amount")
    assert usual == pytest.approx(table["amount"][3000::7].median(), rel=0.3)


def test_minor_units_follow_each_currency(replay):
    table = payments(5).assign(amount=1234, currency=["usd", "JPY", "414", "ISK", "XYZ"])
    events, own = IN_CURRENCIES | {"minor_units": True}, {"exponents": {"isk": 2}}
    results = replay(table, events=events, currencies=own, rules={"r": "1"}, alerts=NO_COOLDOWN)
    assert [(alert["amount"], alert["currency"]) for alert in results.alerts] == [
        *((12.34, "USD"), (1234, "JPY"), (1.234, "KWD"), (12.34, "ISK"), (12.34, "XYZ"))
    ]


@pytest.fixture
def converted(replay, tmp_path):
    """What a rule and a sum see of 100 units in five events, one a day from 14 November."""

    def run(text=None):
        (tmp_path / "rates.csv").write_bytes((text or "").encode())
        table = payments(5).assign(card=1, amount=100, time=START + 86_400 * np.arange(5))
        results = replay(
            table.assign(currency=["usd", "usd", "usd", "EUR", "CHF"]),
            events=IN_CURRENCIES,
            currencies={"base": "eur", "rates": tmp_path / "rates.csv"} if text else {},
            features={"spent": 'sum(amount, by=card, within="9d")'},
            rules={"r": "amount > 0 or spent > 0"},
        )
        values = [[reason["value"] for reason in alert["reasons"]] for alert in results.alerts]
        return values, results.summary["without_rate"]

    return run


@pytest.mark.parametrize(
    "text",
    [
        "date,currency,rate\n2023-11-16,USD,0.75\n2023-11-15,USD,0.5\n",
        "\ufeffDate;Currency;Rate\r\n15.11.2023;usd;0,5\r\n16.11.2023;usd;0,75\r\n\r\n",
    ],
)
def test_rates_hold_from_their_date(converted, text):
    assert converted(text) == ([[50, 50], [50, 100], [75, 175], [100, 275], [None, 275]], 1)


def test_without_rates_sums_stay_within_a_currency(converted):
    assert converted() == ([[100, 100], [100, 200], [100, 300], [100, 100], [100, 100]], 0)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("code,value\nUSD,1\n", "columns date, currency and rate"),
        ("currency,rate\nUSD,0.9\nUSD,0.8\n", "two rates of 'USD' and no column 'date'"),
        ("currency,rate\nUSD,0\n", "a rate above 0"),
        ("currency,rate\nUSD,1\nEUR,1.1\n", "is not in EUR"),
        ("currency,rate\nUSD,0.9\nGBP,x\n", "row 2 after the header: 'rate' is not a number"),
    ],
)
def test_a_bad_table_of_rates_is_refused(converted, text, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        converted(text)


def test_filtered_records_are_counted_and_neither_scored_nor_rejected(replay):
    table = payments(600).assign(type=np.where(np.arange(600) % 3, "charge", "note"))
    table.loc[table["type"] == "note", "amount"] = np.nan
    messages = [*as_messages(table), b"{broken"]
    summary = replay(messages, events=PAYMENT_FIELDS | {"keep": 'type == "charge"'}).summary
    assert (summary["filtered"], summary["rejected"], summary["scored"]) == (200, 1, 200)


@pytest.mark.parametrize(("amount", "told"), [(-4000, {}), (4000, {"refund": 'kind == "refund"'})])
def test_a_refund_is_not_spending(replay, amount, told):
    table = payments(4000).assign(kind="charge")
    table.loc[3000, ["amount", "kind"]] = [amount, "refund"]
    features = {"spent": 'sum(amount, by=merchant, within="1h")'}
    rules = {"total": "merchant.daily_spend.value > spent > 2000"}
    results = replay(table, events=PAYMENT_FIELDS | told, features=features, rules=rules)
    assert not results.flagged[3000]
    assert not results.of_kind("rule")
    table.loc[3000, ["amount", "kind"]] = [4000, "charge"]
    results = replay(table, events=PAYMENT_FIELDS | told, features=features, rules=rules)
    assert results.flagged[3000]
    assert results.of_kind("rule")


def test_where_payments_are_negative_they_are_judged(replay):
    table = payments(3000).assign(amount=lambda t: -t["amount"])
    table.loc[2000, "amount"] = -9000
    assert replay(table, events=PAYMENT_FIELDS).flagged[2000]


def test_declines_places_and_new_devices_need_no_features(replay):
    table, random = payments(12_000, cards=600), np.random.default_rng(1)
    table["status"] = np.where(random.random(len(table)) < 0.03, "failed", "paid")
    table["device"] = table["card"]
    table[["lat", "lon"]] = random.normal([52.5, 13.4], 0.05, (len(table), 2))
    table.loc[7000:7048:8, ["card", "device", "status"]] = [7, 7, "failed"]
    table.loc[9000:9300:50, "device"] = -1
    table.loc[[11_000, 11_020], ["card", "device"]] = 9
    table.loc[11_020, ["lat", "lon"]] = [35.7, 139.7]
    roles = {"declined": 'status == "failed"', "location": ["lat", "lon"]}
    events = PAYMENT_FIELDS | roles | {"entities": ["card", "merchant", "device"]}
    results = replay(table, events=events, alerts=NO_COOLDOWN, collective={"detectors": []})
    assert "7 declines for this" in results.alert_for(7048)["message"]
    assert "7 cards on this device in a day" in results.alert_for(9300)["message"]
    assert "this card would have travelled at 26," in results.alert_for(11_020)["message"]


@pytest.mark.parametrize(
    ("zone", "hours", "times"),
    [
        (None, [23, 23, 23, 12], ["14:30", "18:00", "23:30", "12:00"]),
        ("Europe/Berlin", [16, 20, 23, 14], ["14:30", "18:00", "21:30", "12:00"]),
    ],
)
def test_local_time_is_by_the_offset_or_the_zone(replay, zone, hours, times):
    written = ["2026-07-01T23:30:00+09:00", "2026-07-01T23:30:00+0530", "2026-07-01 23:30:00"]
    table = payments(4).assign(time=[*written, "1782993600"])
    events, rules = PAYMENT_FIELDS | {"zone": zone}, {"r": "hour == hour(time)"}
    alerts = replay(table, events=events, rules=rules, alerts=NO_COOLDOWN).alerts
    assert [alert["reasons"][0]["value"] for alert in alerts] == hours
    seconds = [alert["reasons"][1]["value"] for alert in alerts]
    assert list(pd.to_datetime(seconds, unit="s").strftime("%H:%M")) == times


def test_shown_fields_reach_alerts_and_tables_under_the_privacy_rules(replay):
    table = payments(900).assign(ip="192.0.2.7", email="anna@example.com", note="=4111111111111111")
    table.loc[800, "amount"] = 90_000
    results = replay(
        table,
        {"alerts_as": "csv"},
        events=PAYMENT_FIELDS | {"show": ["ip", "email", "note"]},
        rules={"big": "amount > 5000"},
        privacy={"sensitive": ["email"], "key": "a key of enough length"},
    )
    by_rule, by_model = (a["context"] for a in results.alerts if a["event_id"] == "800")
    assert by_rule == by_model
    assert (by_rule["ip"], by_rule["note"]) == ("192.0.2.7", "=411111******1111")
    assert len(by_rule["email"]) == 32
    row = pd.read_csv(results.folder / "alerts.csv").query("event_id == 800").iloc[0]
    assert (row["amount"], row["context.note"]) == (90_000, "'=411111******1111")


def changes(wrap):
    """Six payments of one card are inserted as pending, and then fail. That update comes twice."""
    for number in range(6):
        row = {"id": number, "time": START + 60 * number, "card": "c", "amount": 12.5}
        yield wrap(row | {"status": "pending"}, "c")
        yield wrap(row | {"status": "failed"}, "u")
        yield wrap(row | {"status": "failed"}, "u")


def debezium(row, operation):
    return {"before": None, "after": row, "op": operation, "source": {}, "ts_ms": 0}


def with_schema(row, operation):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = [{"field": "amount", "type": "bytes"} | decimal]
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": columns}]}
    amount = base64.b64encode((1250).to_bytes(2)).decode()
    return {"schema": schema, "payload": debezium(row | {"amount": amount}, operation)}


@pytest.mark.parametrize("wrap", [debezium, with_schema, lambda row, _: row])
def test_a_payment_that_is_updated_counts_once_and_its_decline_is_seen(replay, wrap):
    results = replay(
        [json.dumps(message).encode() for message in changes(wrap)],
        events=PAYMENT_FIELDS | {"entities": ["card"], "declined": 'status == "failed"'},
        features={
            "declines": 'count(by=card, within="10m", where=declined)',
            "spent": 'sum(amount, by=card, within="1h")',
        },
        rules={
            "testing": {"when": "declined and declines >= 5", "message": "{declines}, {spent}"},
            "any": "amount > 1",
        },
        alerts=NO_COOLDOWN,
    )
    summary = results.summary
    assert (summary["warming_up"], summary["updates"], summary["duplicates"]) == (6, 6, 6)
    assert matched(results, "any") == [*range(6)]
    assert [a["message"] for a in results.alerts if a["rule"] == "testing"] == ["5, 62.5", "6, 75"]
