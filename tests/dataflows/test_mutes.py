from functools import partial

import pytest

from dataflows.controls import watching
from dataflows.controls.mutes import Mutes
from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from tests.broker import wait_for
from tests.dataflows.test_privacy import KEY, hashed
from tests.replays import PAYMENT_FIELDS, as_messages, payments

EVENTS = PAYMENT_FIELDS | {"categories": ["country"]}
TABLE = payments(3000).assign(country="DE")  # one a minute from 2023-11-14T22:13:20Z
TABLE.loc[[1000, 1500, 2000, 2500], ["card", "country", "amount"]] = [
    [1, "DE", 9000],
    [2, "DE", 9000],
    [1, "FR", 9000],
    [3, "FR", 9000],
]


@pytest.fixture
def alerted(replay, tmp_path):
    def alerted(text, **sections):
        (path := tmp_path / "mutes.toml").write_bytes(text.encode())
        results = replay(TABLE, events=EVENTS, alerts={"mutes": path}, **sections)
        ids = {alert["event_id"] for alert in results.alerts}
        assert results.flagged[[1000, 1500, 2000, 2500]].all()
        return [row for row in (1000, 1500, 2000, 2500) if str(row) in ids]

    return alerted


@pytest.mark.parametrize(
    ("entry", "left"),
    [
        ("match = { card = 1 }", [1500, 2500]),
        ('match = { card = ["1", 3] }\r\nnote = "staff"', [1500]),
        ('match = { country = "FR", card = 1 }', [1000, 1500, 2500]),
        ("match = { card = 1 }\nuntil = 2023-11-16", [1500, 2000, 2500]),
        ('match = { country = "FR" }\nuntil = 2023-11-16T12:00:00+01:00', [1000, 1500, 2500]),
    ],
)
def test_muted_events_are_scored_but_raise_no_alert(alerted, entry, left):
    assert alerted(f"\ufeff[[mute]]\n{entry}") == left


def test_a_sensitive_value_can_be_given_by_its_hash(alerted):
    privacy = {"sensitive": ["card"], "key": KEY}
    assert alerted(f'[[mute]]\nmatch.card = ["{hashed("1")}", 2]', privacy=privacy) == [2500]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[[mute]]\nmatch = { crad = 1 }", "mute 1: .*did you mean 'card'"),
        ("[[mute]]\nmatch = {}", "needs a match"),
        ("[[mute]]\nmatch.card = 1\nuntill = 2024-01-01", "did you mean 'until'"),
        ("[[mute]]\nmatch.card = 1\nuntil = 20240101", "must be a date or time"),
        ("[[mute]]\nnote = 'staff'", "needs a match"),
        ("[[mute]]\nmatch.card = 1\n[[mute]]\nmatch.card = [[7]]", "mute 2: a list or object"),
        ("[[mutes]]\nmatch.card = 1", "only tables"),
        ("[mute]\nmatch.card = 1", r"only tables that start with \[\[mute"),
        (
            f"[[mute]]\nmatch.card = {[*range(2000)]}\nmatch.merchant = {[*range(2000)]}",
            "1,000,000",
        ),
    ],
    ids=range(9),
)
def test_mistakes_are_named(alerted, text, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        alerted(text)


@pytest.mark.parametrize(
    "entry", ["match = 'anna'", "match.anna = 1", "match.card.anna = 1", "match.card = [['anna']]"]
)
def test_an_error_is_one_line_and_quotes_no_value(alerted, entry):
    with pytest.raises(OddwatchError) as raised:
        alerted(f"[[mute]]\n{entry}")
    assert "anna" not in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_file_that_can_no_longer_be_examined_keeps_the_earlier_mutes(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_CHECK_EVERY", 0)
    (path := tmp_path / "mutes.toml").write_text("[[mute]]\nmatch.card = 1")
    read = partial(Mutes, path, Redactor(Settings()), lambda _: None)
    followed = watching.Watched("mutes", lambda: [path], read, health := Health())
    path.unlink()
    path.symlink_to("x" * 300)  # `stat` fails, as in a folder without rights, even for root
    followed.refresh()
    followed.refresh()
    assert "mutes" in health.file_problems
    assert followed.content.cover({"card": "1"}, 0)


def test_a_running_detector_follows_the_file_and_survives_a_broken_edit(live):
    (path := live.folder / "mutes.toml").touch()
    live.configure(EVENTS, more={"alerts": {"mutes": "mutes.toml", "file": "alerts.jsonl"}})
    live.start()
    messages = as_messages(TABLE)
    live.send(messages[:1200])
    live.await_read(1200)
    path.write_text("[[mute]]\nmatch.card = [1, 2]")
    wait_for(lambda: "the mutes again" in live.log())
    path.write_text("[[mute")
    wait_for(lambda: live.metric("mutes_valid") == 0)
    live.send(messages[1200:])
    live.await_read(3000)
    live.stop()
    assert {"1000", "1500", "2000", "2500"} & {a["event_id"] for a in live.filed()} == {
        "1000",
        "2500",
    }
