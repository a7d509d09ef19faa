import numpy as np
import pandas as pd
import pytest

from tests.replays import PAYMENT_FIELDS, payments


@pytest.fixture
def table():
    """Card 0 usually pays 65.10, and nothing from row 5000 to 5100."""
    table = payments(8000, cards=400)
    table["amount"] *= np.random.default_rng(1).lognormal(0, 0.7, 400)[table["card"]]
    table.loc[table["card"] == 0, "card"] = 1
    table.loc[[*range(0, 4900, 300)], ["card", "merchant", "amount"]] = [0, 0, 65.1]
    return table


def test_an_alert_says_what_happened(replay, table):
    table.loc[5000:5005, ["card", "merchant", "amount"]] = [0, 0, 65.1]
    table.loc[5005, "amount"] = 912.4
    alert = replay(table, events=PAYMENT_FIELDS, alerts={"cooldown": "0"}).alert_for(5005)
    assert "amount 912.40 is 14× this card's usual 65.10" in alert["message"]
    assert "6 payments in 10 minutes" in alert["message"]
    assert alert["entities"] == {"card": "0", "merchant": "0"}
    assert (alert["position"], alert["time"]) == ({"row": 5005}, "2023-11-18T09:38:20Z")
    shares = [reason["share"] for reason in alert["reasons"]]
    assert shares == sorted(shares, reverse=True)
    by_feature = {reason["feature"]: reason for reason in alert["reasons"]}
    assert (by_feature["card.amount"]["value"], by_feature["card.amount"]["typical"]) == (
        912.4,
        65.1,
    )


def test_a_new_card_is_compared_with_everyone(replay, table):
    table.loc[5000, ["card", "amount"]] = [9999, 40_000]
    first = replay(table, events=PAYMENT_FIELDS | {"entities": ["card"]}).alert_for(5000)[
        "reasons"
    ][0]
    assert (first["feature"], first["value"]) == ("amount", 40_000)
    assert first["typical"] == pytest.approx(table["amount"].median(), rel=0.1)


def test_two_anomalies_in_a_row_are_both_flagged_and_visibly_folded(replay, table):
    table.loc[[5000, 5001, 5002, 5100], ["card", "amount"]] = [0, 90_000]
    results = replay(table, events=PAYMENT_FIELDS)
    assert results.flagged[[5000, 5001, 5002, 5100]].all()
    first, repeats, after = (a for a in results.alerts if a["entities"].get("card") == "0")
    assert (first["event_id"], after["event_id"]) == ("5000", "5100")
    assert (repeats["kind"], repeats["first_alert_id"]) == ("repeats", first["alert_id"])
    assert (repeats["folded"], repeats["event_ids"]) == (2, ["5001", "5002"])
    summary = results.summary
    assert summary["flagged"] == len(results.of_kind("event")) + summary["folded"]
    assert summary["folded"] == sum(alert["folded"] for alert in results.of_kind("repeats"))


def test_a_more_severe_alert_is_never_folded(replay, table):
    table.loc[[5000, 5030], "card"] = 0
    table.loc[[5000, 5030], "amount"] = [260, 900_000]
    results = replay(table, events=PAYMENT_FIELDS)
    assert results.alert_for(5000)["severity"] != "critical"
    assert results.alert_for(5030)["severity"] == "critical"


def test_a_rare_category_is_a_reason(replay):
    table = pd.DataFrame({"country": np.random.default_rng(0).choice(["DE", "FR", "NL"], 5000)})
    table.loc[4000, "country"] = "K\nP"
    (alert,) = replay(table).alerts
    assert alert["event_id"] == "4000"
    assert alert["message"].startswith(r'country "K\nP" is rare')
