import hmac
import json
import random
import re

import numpy as np
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.privacy.card_numbers import masked
from tests.broker import wait_for
from tests.dataflows.test_stored_state import SECTIONS, read_next_thousand
from tests.labelled import labelled
from tests.replays import PAYMENT_FIELDS, as_messages, payments

KEY = "a key of enough length"


def card_number(start, length, chance):
    digits = [*map(int, start), *chance.choices(range(10), k=length - len(start) - 1)]
    doubled = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]
    total = sum(doubled[d] if i % 2 == 0 else d for i, d in enumerate(reversed(digits)))
    return "".join(map(str, [*digits, -total % 10]))


def hashed(text):
    return hmac.digest(KEY.encode(), text.encode(), "sha256").hex()[:32]


def everything(folder):
    outputs = ("alerts.jsonl", "alerts.csv", "report.html", "summary.json", "model.json")
    return "".join((folder / name).read_text() for name in outputs)


@pytest.mark.parametrize(
    ("start", "length"),
    [("4", 13), ("4", 16), ("4", 19), ("51", 16), ("2221", 16), ("37", 15), ("36", 14), ("62", 19)],
)
def test_card_numbers_are_masked_however_they_are_written(start, length):
    chance = random.Random(length)
    for _ in range(100):
        number, gap = card_number(start, length, chance), chance.choice(["", " ", "-", "\xa0"])
        before, after = (
            chance.choice(["", "pan=", "7 ", "B"]),
            chance.choice(["", " 1229", "=29", "x"]),
        )
        text = masked(before + gap.join(re.findall(".{1,4}", number)) + after)
        assert text.count("*") >= length - 10
        assert number not in re.sub(r"\D", "", text)


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112",
        "1700000000000000",
        "9007199254740993",
        "2026-01-05 10:00:00",
        "41111111-1111-1111-aaaa-111111111111",
        "ab4111111111111111cdef0123456789",
    ],
)
def test_other_digits_stay(text):
    assert masked(text) == text


def test_no_output_holds_a_card_number_in_any_field(replay):
    chance, table = random.Random(0), payments(3000).astype({"id": str})
    cards = [card_number("4", 16, chance) for _ in range(50)]
    amex = card_number("37", 15, chance)
    table["card"], table["note"] = table["card"].map(cards.__getitem__), "none"
    table.loc[2000, ["id", "note", "amount"]] = [cards[1], f"{'paid by card':>27} {cards[2]}", 9000]
    table.loc[2500, "amount"] = int(amex)
    table.loc[2501, ["card", "amount"]] = [table["card"][2500], int(amex)]
    events = PAYMENT_FIELDS | {"categories": ["note"]}
    results = replay(table, {"alerts_as": "csv"}, events=events, alerts={"rate": 0.02})
    text = everything(results.folder).replace(",", "")
    assert not [number for number in [*cards, amex] if number[:12] in text]
    assert results.alert_for(2500)["entities"]["card"] == masked(table["card"][2500])
    assert masked(cards[1]) in {alert["event_id"] for alert in results.alerts}

    exempt = replay(table, events=events, privacy={"not_cards": ["id"]})
    assert exempt.alert_for(cards[1])


def test_sensitive_fields_leave_as_keyed_hashes_and_change_no_score(replay):
    table = payments(3000).assign(town="secret-town")
    for name in ("id", "card"):
        table[name] = f"secret-{name}-" + table[name].astype(str)
    table.loc[[2000, 2001], ["card", "town", "amount"]] = ["secret-card-1", "secret-village", 9000]
    events = PAYMENT_FIELDS | {"categories": ["town"]}
    privacy = {"sensitive": ["id", "Card", "town"], "key": KEY}
    plain, redacted = (
        replay(table, events=events),
        replay(table, {"alerts_as": "csv"}, events=events, privacy=privacy),
    )
    assert "secret-village" in json.dumps(plain.alerts)
    assert "secret" not in everything(redacted.folder)
    alert = redacted.alert_for(hashed("secret-id-2000"))
    assert alert["entities"] == {
        "card": hashed("secret-card-1"),
        "merchant": str(table["merchant"][2000]),
    }
    assert hashed("secret-village") in alert["message"]
    assert redacted.scores.equals(plain.scores.assign(id=plain.scores["id"].map(hashed)))
    assert not {a["alert_id"] for a in plain.alerts} & {a["alert_id"] for a in redacted.alerts}
    assert redacted.of_kind("repeats")[0]["first_alert_id"] in {
        a["alert_id"] for a in redacted.alerts
    }


@pytest.mark.parametrize(
    ("privacy", "complaint"),
    [
        ({"sensitive": ["card"]}, "needs a key"),
        ({"sensitive": ["card"], "key": "short"}, "at least 16 characters"),
        ({"sensitive": ["amount"], "key": KEY}, "cannot hash"),
    ],
)
def test_settings_that_would_not_protect_are_refused(replay, privacy, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        replay(payments(10), privacy=privacy)


@pytest.mark.parametrize(
    "track",
    [
        "4111111111111111D2512101987654",
        ";4111111111111111=2512101987654?",
        "%B4111111111111111^PAYER/A^2512101987654?",
    ],
)
def test_track_data_keeps_only_the_masked_number(track):
    assert "411111******1111" in masked(track)
    assert not re.search("2512|987654|PAYER", masked(track))


def test_card_numbers_as_ids_are_masked_in_the_scores(replay):
    chance = random.Random(0)
    numbers = [card_number("4", 16, chance) for _ in range(300)]
    results = replay(payments(300).assign(id=numbers), events=PAYMENT_FIELDS)
    assert results.scores["id"].tolist() == list(map(masked, numbers))


def test_a_number_inside_a_sensitive_field_is_not_shown(replay):
    table = payments(3000)
    incomes = np.random.default_rng(0).normal(41_000, 500, 3000).round()
    incomes[2000] = 765_432
    table["holder"] = [{"income": income} for income in incomes]
    results = replay(
        as_messages(table),
        {"alerts_as": "csv"},
        events=PAYMENT_FIELDS | {"numbers": ["holder.income"]},
        privacy={"sensitive": ["holder"], "key": KEY},
        rules={"rich": "holder.income > 500000"},
    )
    assert {alert["kind"] for alert in results.alerts if alert["event_id"] == "2000"} == {
        "event",
        "rule",
    }
    assert "income is unusual" in json.dumps(results.alerts)
    assert not re.search("765,?432", everything(results.folder))


def test_the_state_holds_no_sensitive_value_or_card_number(tmp_path):
    chance, table = random.Random(0), labelled(3000)
    cards = [card_number("4", 16, chance) for _ in range(300)]
    table["card"] = table["card"].map(cards.__getitem__)
    for name in ("id", "merchant", "country"):
        table[name] = "secret-" + table[name].astype(str)
    sections = SECTIONS | {
        "alerts": {"rate": 0.05, "budget": 20},
        "privacy": {"sensitive": ["id", "merchant", "country"], "key": KEY},
        "rules": {"dutch": 'country == "secret-" or amount > 120'},
    }
    for _ in range(2):
        assert read_next_thousand(tmp_path, table, sections).alerts
        stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*.*"))
        assert b"secret-" not in stored
        assert not [card for card in cards if card.encode() in stored]


def test_control_characters_are_spelled_out_in_tables_and_pages(replay):
    table = payments(3000).astype({"card": str})
    table.loc[2000, ["card", "amount"]] = ["a\x1b[2J\x00\x9b\u202eb", 90_000]
    folder = replay(table, {"alerts_as": "csv"}, events=PAYMENT_FIELDS).folder
    for name in ("alerts.csv", "report.html"):
        text = (folder / name).read_text()
        assert r"a\x1b[2J\x00\x9b\u202eb" in text
        assert not re.search("[\x1b\x00\x9b\u202e]", text)


def test_dead_letters_hold_only_what_is_known_to_be_safe(live):
    card = {"card": 4111111111111111, "cvv": "737", "expiry": "12/29", "holder": "A. Payer"}
    whole = json.dumps({"id": "4111111111111111", "time": 0, "amount": "A. Payer"} | card)
    payloads = [whole.encode(), whole.encode()[:-5], whole.encode("utf-16")]
    live.produce([(0, payload) for payload in [*payloads, *as_messages(payments(5))]])
    live.start()
    wait_for(lambda: len(live.broker.read(live.dead_topic)) == 3)
    first, *others = map(json.loads, live.broker.read(live.dead_topic))
    assert first | {"payload": json.loads(first["payload"])} == {
        "topic": live.topic,
        "position": {"partition": 0, "offset": 0},
        "field": "amount",
        "reason": "not a number",
        "payload": {"id": "411111******1111", "time": "1970-01-01T00:00:00Z"},
    }
    assert [letter["payload"] for letter in others] == [None, None]
