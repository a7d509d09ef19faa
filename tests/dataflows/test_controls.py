"""Rules as tables, lists, mutes by rule or field, and edits while a run goes on."""

import json

import pytest

from dataflows.core.errors import OddwatchError
from tests.broker import wait_for
from tests.replays import PAYMENT_FIELDS, START, as_messages, payments, toml

TABLE = payments(4).assign(
    card=["c1", "c2", "007", ""], email=["Anna@Example.COM", "b@x.org", "none", None]
)


def matching(replay, rule, **sections):
    rules = rule if isinstance(rule, dict) else {"r": rule}
    results = replay(TABLE, events=PAYMENT_FIELDS, rules=rules, **sections)
    return [int(alert["event_id"]) for alert in results.alerts]


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ('domain(email) == "example.com"', [0]),
        ("missing(domain(email))", [2, 3]),
        ('prefix(lower(email), 2) == "an" or upper(suffix(email, 3)) == "ORG"', [0, 1]),
        ('starts_with(card, "0") or ends_with(card, "2") or contains(email, "@E")', [0, 1, 2]),
        ("length(email) < 8", [1, 2]),
        ("870 < distance_km(52.52, 13.405, 48.857, 2.352 + id) < 880", [0]),
    ],
)
def test_functions(replay, rule, rows):
    assert matching(replay, rule) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [("cards.txt", "c2\n007"), ("cards.csv", '\ufeffcard\r\n# stolen\r\n"c2",\r\n 007 \r\n\r\n')],
)
def test_lists_block_and_allow(replay, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    lists = {"listed": tmp_path / name}
    assert matching(replay, "card in listed", lists=lists) == [1, 2]
    assert matching(replay, "card not in listed", lists=lists) == [0]
    rules = {"all": "amount > 0", "trusted": {"when": "card in listed", "action": "allow"}}
    assert matching(replay, rules, lists=lists) == [0, 3]


def test_a_list_of_a_million_values_allows_even_an_outlier(replay, tmp_path):
    (tmp_path / "cards.txt").write_text("\n".join(map(str, range(25, 1_000_025))))
    table = payments(900)
    table.loc[[700, 800], ["card", "amount"]] = [[24, 90_000], [25, 90_000]]
    rules = {"trusted": {"when": "card in cards", "action": "allow"}}
    results = replay(
        table, events=PAYMENT_FIELDS, rules=rules, lists={"cards": tmp_path / "cards.txt"}
    )
    assert results.flagged[[700, 800]].all()
    assert {"700", "800"} & {alert["event_id"] for alert in results.alerts} == {"700"}


def test_a_rule_has_its_severity_and_message(replay):
    rule = {"when": "id < 1", "severity": "critical", "message": "{{{card}}} {amount:,.0f} {email}"}
    table = TABLE.assign(amount=1234.4, email="4111 1111 1111 1111\x1b[2J\n")
    (alert,) = replay(table, events=PAYMENT_FIELDS, rules={"r": rule}).alerts
    assert (alert["severity"], alert["message"]) == (
        "critical",
        r"{c1} 1,234 4111 11** **** 1111\x1b[2J",
    )


def test_a_rule_can_use_the_probability_of_fraud(replay):
    table = payments(3000).assign(fraud=lambda t: (t["amount"] > 100).astype(int))
    sections = {"labels": {"column": "fraud"}, "alerts": {"cooldown": "0"}}
    results = replay(
        table, events=PAYMENT_FIELDS, rules={"r": "fraud_probability > 0.5"}, **sections
    )
    expected = results.scores.query("fraud_probability > 0.5")["id"].tolist()
    assert [alert["event_id"] for alert in results.of_kind("rule")] == expected != []


@pytest.mark.parametrize(
    ("mute", "rows"),
    [
        ('rule = "one"', [0, 1, 2, 3]),
        ('rule = ["one", "two"]\nmatch.card = "c1"', [1, 1, 2, 2, 3, 3]),
        ('match.email = "b@x.org"', [0, 0, 2, 2, 3, 3]),
        ("match.id = [0, 3]", [1, 1, 2, 2]),
        ('match.host = "x.org"', [0, 0, 2, 2, 3, 3]),
    ],
)
def test_a_mute_can_name_a_rule_or_any_field(replay, tmp_path, mute, rows):
    (path := tmp_path / "mutes.toml").write_text(f"[[mute]]\n{mute}")
    sections = {"alerts": {"mutes": path}, "derived": {"host": "domain(email)"}}
    assert matching(replay, {"one": "1", "two": "1"}, **sections) == rows


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"when": "1", "severty": "low"}, "did you mean 'severity'"),
        ({"when": "1", "severity": "grave"}, "rules.r.severity: Input should be"),
        ({"message": "x"}, "rules.r.when"),
        ({"when": "1", "message": "{amount"}, "stray brace"),
        ({"when": "1", "message": "{amount:>999999999}"}, "placeholders are not like"),
        ({"when": "1", "message": "{amuont}"}, "did you mean 'amount'"),
        ({"when": "card in blocked"}, r"not under \[lists\]"),
        ({"when": "prefix(card, id)"}, "a whole number"),
        ({"when": "fraud_probability > 0.5"}, "needs labels"),
    ],
)
def test_mistakes_are_named(replay, rule, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        matching(replay, {"r": rule})


def test_rules_lists_and_rates_follow_their_files_and_survive_broken_edits(live):
    (cards := live.folder / "cards.txt").write_text("1")
    (rates := live.folder / "rates.csv").write_text("currency,rate\nUSD,1")
    sections = {
        "lists": {"cards": "cards.txt"},
        "currencies": {"base": "EUR", "rates": "rates.csv"},
    }
    sections["alerts"] = {"file": "alerts.jsonl", "cooldown": "0"}
    live.configure(PAYMENT_FIELDS | {"currency": "currency"}, more=sections)
    without_rules = live.config.read_text()
    live.start("--workers", "2")

    def edit(path, text, awaited):
        before = live.log().count(awaited)
        path.write_text(text)
        wait_for(lambda: live.log().count(awaited) > before, 10)

    def rules_matched():
        event = {"id": live.sent, "time": START + live.sent, "amount": 100, "currency": "USD"}
        live.send([json.dumps(event | {"card": 2, "channel": "web"}).encode()])
        live.await_read(live.sent)
        return [alert["rule"] for alert in live.filed() if alert["event_id"] == str(event["id"])]

    assert rules_matched() == []
    rules = {"web": 'channel == "web"', "listed": "card in cards", "big": "amount > 150"}
    edit(live.config, without_rules + toml(rules=rules), "Read the rules again")
    edit(cards, "1\n2", "Read the rules again")
    assert rules_matched() == ["web", "listed"]
    edit(rates, "currency,rate\nUSD,2", "Read the rates again")
    edit(
        live.config, without_rules + toml(rules={"web": "channel =="}), "Keeping the earlier rules"
    )
    edit(rates, "currency,rate\nUSD,", "Keeping the earlier rates")
    assert rules_matched() == ["web", "listed", "big"]
    assert (live.metric("rules_valid"), live.metric("rates_valid")) == (0, 0)
    edit(live.config, without_rules, "Read the rules again")
    assert (rules_matched(), live.metric("rules_valid")) == ([], 1)
    live.stop()


def test_a_window_a_cooldown_and_a_budgets_day_end_when_no_event_comes(live):
    table = payments(900).assign(time=lambda t: 20_000 * 86_400 - 1 - (899 - t["id"]) / 10)
    table.loc[897:, ["card", "amount"]] = [[1, 90_000], [1, 90_000], [2, 80_000]]
    alerts = {"file": "alerts.jsonl", "cooldown": "1s", "budget": 1, "rate": 1e-6}
    live.configure(
        more={"alerts": alerts, "detector": {"window": "1h"}, "collective": {"detectors": []}}
    )
    live.produce([(0, message) for message in as_messages(table)])
    live.start()
    live.await_read(900)
    assert (live.filed(), live.metric("windows_total")) == ([], 0)
    wait_for(
        lambda: {alert["kind"] for alert in live.filed()} >= {"event", "repeats", "budget"}, 30
    )
    wait_for(lambda: live.metric("windows_total") == 1, 5)
    live.stop()
