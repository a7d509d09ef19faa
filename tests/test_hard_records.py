"""Times, ids, entities and messages on which detectors are known to fail."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.replays import PAYMENT_FIELDS, START, as_messages, payments

YEAR = 365 * 86_400


@pytest.mark.parametrize("wrong_time", [START + 10 * YEAR, START + 86_400 * 6, 0])
@pytest.mark.parametrize("row", [0, 100, 3000])
def test_one_wrong_timestamp_moves_nothing_else(replay, wrong_time, row):
    table = payments(6000)
    table.loc[row, "card"] = 999
    fields = PAYMENT_FIELDS | {"entities": ["card"]}
    # An old time at the very start may be true, so that event counts as any other.
    right = replay(table if (row, wrong_time) == (0, 0) else table.drop(row), events=fields)
    table.loc[row, "time"] = wrong_time
    wrong = replay(table, events=fields)
    assert wrong.summary["late"] <= (wrong_time == 0)
    assert [(w["start"], w["count"]) for w in wrong.windows] == [
        (w["start"], w["count"]) for w in right.windows
    ]
    assert wrong.scores["id"].tolist() == [str(number) for number in range(6000)]
    scores = [own.scores.set_index("id")["score"] for own in (wrong, right)]
    assert (scores[0] - scores[1]).drop(str(row)).abs().mean() < 0.05


def test_a_run_of_wrong_timestamps_does_not_stop_the_clock_for_good(replay):
    table = payments(12_000)
    table.loc[3000:3020, "time"] += 10 * YEAR
    results = replay(table, events=PAYMENT_FIELDS, input={"order": "file"})
    assert results.summary["late"] < 1000
    assert results.windows[-1]["end"] == "2023-11-23T06:12:20Z"


def test_late_events_are_scored_and_counted(replay):
    table = payments(5000)
    table.loc[1000::100, "time"] -= 7200
    table.loc[4000, "amount"] = 90_000
    results = replay(table, events=PAYMENT_FIELDS)
    assert (results.summary["late"], results.summary["scored"]) == (40, 4800)
    assert results.alert_for(4000)["time"] == "2023-11-17T14:53:20Z"


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_no_order_at_all_loses_nothing(replay, order):
    table = payments(20_000)
    table = table.sample(frac=1, random_state=0) if order == "shuffled" else table[::-1]
    results = replay(table, events=PAYMENT_FIELDS, input={"order": "file"})
    assert sorted(results.scores["id"].astype(int)) == list(range(20_000))
    assert results.summary["late"] > 15_000


def _across_a_clock_change(rows):
    moments = pd.date_range("2024-10-25", periods=rows, freq="min", tz="Europe/Berlin")
    return [moment.isoformat() for moment in moments]


@pytest.mark.parametrize(
    "times",
    [
        lambda n: [str(np.datetime64("2024-01-01") + row // 150) for row in range(n)],
        lambda n: [START] * n,
        lambda n: START + 60 * np.arange(n) + (np.arange(n) > n // 2) * 200 * 86_400,
        _across_a_clock_change,
    ],
    ids=["days only", "one instant", "gap of months", "daylight saving"],
)
def test_awkward_times(replay, times):
    results = replay(as_messages(payments(9000).assign(time=times(9000))), events=PAYMENT_FIELDS)
    assert (results.summary["scored"], results.summary["late"]) == (8800, 0)
    assert np.isfinite(results.scores["score"][200:]).all()
    assert 3 <= len(results.windows) <= 44
    assert all(window["count"] > 0 for window in results.windows)
    assert results.rate < 0.01


def test_dates_without_times_make_no_claim_about_minutes(replay):
    table = payments(9000).assign(time=np.arange(9000) // 150 * 86_400)
    table.loc[6000:6060, "card"] = 1
    messages = [a["message"] for a in replay(table, events=PAYMENT_FIELDS).alerts]
    assert any("payments in a day against this card's usual" in text for text in messages)
    assert not any("minutes" in text for text in messages)


def test_the_same_id_counts_once(replay):
    table = payments(3000)
    once = replay(table, events=PAYMENT_FIELDS)
    twice = replay(pd.concat([table[:2000], table[1500:]]), events=PAYMENT_FIELDS)
    assert (twice.summary["duplicates"], twice.summary["late"]) == (500, 0)
    assert twice.scores.equals(once.scores)


def test_ids_that_start_again_each_day_lose_nothing(replay, capsys):
    table = payments(10_000)
    table.loc[[1500, 2940], "amount"] = 90_000
    unique = replay(table, events=PAYMENT_FIELDS)
    table["id"] %= 1440
    results = replay(pd.concat([table, table[-50:]]), events=PAYMENT_FIELDS)
    counts = [results.summary[name] for name in ("scored", "reused_ids", "duplicates")]
    assert counts == [unique.summary["scored"], 10_000 - 1440, 50]
    assert "8,560 events have the id of another" in capsys.readouterr().err
    assert len({a["alert_id"] for a in results.of_kind("event") if a["event_id"] == "60"}) == 2


def test_two_payments_with_one_id_and_one_time_have_an_alert_each(replay):
    table = payments(3000)
    table.loc[[2000, 2001], ["id", "time"]] = [2000, table["time"][2000]]
    table.loc[[2000, 2001], ["card", "amount"]] = [[1, 80_000], [2, 90_000]]
    results = replay(table, events=PAYMENT_FIELDS | {"entities": ["card"]})
    assert len({a["alert_id"] for a in results.of_kind("event") if a["event_id"] == "2000"}) == 2


def test_events_without_their_id_are_not_duplicates_of_each_other(replay):
    table = payments(300).astype({"id": object})
    table.loc[[5, 6], "id"] = None
    results = replay(as_messages(table), events=PAYMENT_FIELDS)
    assert results.scores["id"][4:8].tolist() == ["4", "@5", "@6", "7"]


@pytest.mark.parametrize(
    ("field", "spelling", "reason"),
    [
        *(("x", missing, None) for missing in ("NaN", "null", '""', '"NaN"')),
        *((field, "Infinity", "infinite or beyond ±1e30") for field in ("x", "amount")),
        *(("x", huge, "infinite or beyond ±1e30") for huge in ("1e308", "-1e999", '"inf"')),
        *((field, '"abc"', "not a number") for field in ("x", "amount")),
        *(("amount", missing, "missing") for missing in ("NaN", "null", '""')),
        ("amount", "true", "not a number"),
        ("x", "[1]", "a list or object, not one value"),
        ("time", '"yesterday"', "not a date or an epoch number"),
        ("time", "null", "missing"),
    ],
)
def test_bad_values(replay, field, spelling, reason):
    table = payments(700).assign(x=np.random.default_rng(0).normal(size=700)).astype(object)
    table.loc[400, field] = "HERE"
    messages = [line.replace(b'"HERE"', spelling.encode()) for line in as_messages(table)]
    fields = PAYMENT_FIELDS | {"numbers": ["x"]}
    results = replay(messages, events=fields)
    assert np.isfinite(results.scores["score"][200:]).all()
    if reason is None:
        assert results.summary["scored"] == 500
    else:
        position = {"row": 400, "line": 401}
        assert results.rejected == [{"position": position, "field": field, "reason": reason}]
        assert results.scores.equals(replay(messages[:400] + messages[401:], events=fields).scores)


def test_broken_lines_leave_their_neighbours_alone(replay):
    clean = as_messages(payments(600))
    broken = {
        b'{"id": "\xff"}': "not valid UTF-8",
        clean[0][:-9]: "not valid JSON",
        b"[" + clean[0] + b"]": "not a JSON object",
        b"null": "not a JSON object",
        clean[0] + clean[1]: "not valid JSON",
        b'{"a":' * 100_000: "nested more than 256 deep",
    }
    results = replay([*clean[:300], *broken, *clean[300:]], events=PAYMENT_FIELDS)
    for row, (rejection, reason) in enumerate(zip(results.rejected, broken.values(), strict=True)):
        assert rejection["position"]["row"] == 300 + row
        assert rejection["reason"].startswith(reason)
    assert results.scores.equals(replay(clean, events=PAYMENT_FIELDS).scores)


@pytest.mark.parametrize(
    "spell",
    [
        lambda event: json.dumps(event, indent=2),
        lambda event: json.dumps(event, indent=2 if event["id"] % 3 else None),
        lambda event: json.dumps(event) + "\r\n",
        lambda event: "  " + json.dumps(event),
        lambda event: json.dumps(event | {"amount": f"{event['amount']:.2f}"}),
        lambda event: json.dumps({k: str(v) if event["id"] % 2 else v for k, v in event.items()}),
        lambda event: json.dumps(event | {"time": event["time"] * 1000}),
        lambda event: json.dumps(event | {"extra": [{"a": 1}, "b", None][event["id"] % 3]}),
    ],
    ids=["pretty", "partly pretty", "CRLF", "indented", "quoted", "mixed", "millis", "extra"],
)
def test_other_spellings_read_as_the_clean_form(replay, spell):
    table = payments(600)
    respelled = [spell(event).encode() for event in table.to_dict("records")]
    clean = replay(as_messages(table), events=PAYMENT_FIELDS)
    assert replay(respelled, events=PAYMENT_FIELDS).scores.equals(clean.scores)


@pytest.mark.parametrize(
    "ids", [[2**53 + 1, 2**53], [2**64 - 1, 2**63], [10**25 + 1, 10**25], ["007", "07", 7]]
)
def test_long_ids_and_leading_zeros_survive(replay, ids):
    table = payments(len(ids)).assign(id=pd.Series(ids, dtype=object))
    assert replay(as_messages(table), events=PAYMENT_FIELDS).scores["id"].tolist() == [
        *map(str, ids)
    ]


def test_missing_entities_are_not_one_busy_entity(replay):
    table = payments(6000).astype({"card": "Int64"})
    table.loc[4000:4040, ["card", "time"]] = [None, table["time"][4000]]
    table.loc[[4010, 4011], "amount"] = 50_000
    results = replay(table, events=PAYMENT_FIELDS | {"entities": ["card"]})
    assert np.flatnonzero(results.flagged[4000:4041]).tolist() == [10, 11]
    assert results.alert_for(4010)["entities"] == results.alert_for(4011)["entities"] == {}
