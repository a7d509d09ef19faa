"""One live run on Apache Kafka, with many faults at once."""

import json
import signal

from tests.broker import wait_for
from tests.replays import PAYMENT_FIELDS, START, as_messages, payments

DAY, ROWS, ATTACK = 86_400, 40_000, 30_000
CARD = "4111111111111111"


def true_traffic():
    """Ids restart each day, some payments are fraud, and at the end a fifth are an attack."""
    table = payments(ROWS, cards=2000).astype({"card": str})
    table["time"] = START + 10 * table.index
    table["id"] = table.index % (DAY // 10)
    table.loc[5000:ATTACK:500, "amount"] = 20_000
    table.loc[5000, "card"] = f"{CARD}D2512101"
    table.loc[ATTACK::5, "amount"] *= 100
    table.loc[ATTACK:, "time"] -= 9 * (table.index[ATTACK:] - ATTACK)
    return table


def with_faults(table):
    """Misdated events, a backfill, repeats and broken messages, among the true ones."""
    messages = as_messages(table)

    def copies(rows, days):
        shifted = table[:rows].assign(time=table["time"] + days * DAY, id="wrong")
        return as_messages(shifted.assign(id=shifted["id"] + shifted.index.astype(str)))

    leak = json.dumps({"card": CARD, "cvv": "cvv-737", "amount": "lots"}).encode()
    faults = {
        8000: copies(3, 60),
        10_000: copies(3, 200),
        14_000: copies(2000, -90),
        20_000: messages[19_000:20_000],
        22_000: [leak, b"\xff", b""] * 300,
    }
    faults |= {
        row: [own] for row, own in zip(range(23_000, ROWS, 200), copies(85, 36_500), strict=True)
    }
    return [m for row, true in enumerate(messages) for m in (*faults.get(row, ()), true)]


def test_the_alerts_are_those_of_the_true_traffic(live, replay, web):
    table, web.answer = true_traffic(), lambda _: (400, {})
    live.dead_topic = live.broker.topic(**{"max.message.bytes": 8000})
    live.configure(more={"alerts": {"file": "alerts.jsonl"}, "webhook": {"url": web.url}})
    messages = [(0, message) for message in with_faults(table)]
    live.produce(messages[:18_000])
    live.start()
    wait_for(lambda: live.committed() == live.sent)
    live.produce(messages[18_000:36_000])
    live.stop(signal.SIGKILL)
    live.produce(messages[36_000:])
    live.start()
    wait_for(lambda: live.committed() == live.sent)
    assert live.metric("held_seconds") >= 0
    assert live.metric("sink_parked_alerts", sink="webhook") > 0
    log = live.stop()

    def named(alerts):
        kinds = "event", "window", "drift"
        return {
            a["alert_id"]
            for a in alerts
            if a["kind"] in kinds and "wrong" not in str(a["event_id"])
        }

    expected, filed = replay(table, events=PAYMENT_FIELDS), live.filed()
    assert len(named(expected.alerts)) > 100
    assert len(named(filed) ^ named(expected.alerts)) <= 0.02 * len(named(expected.alerts))
    assert {alert["alert_id"] for alert in live.alerts()} >= {a["alert_id"] for a in filed}
    assert len({alert["storm_id"] for alert in filed if alert["kind"] == "storm"}) == 1
    letters = set(live.broker.read(live.dead_topic))
    assert len(letters) == 900
    outputs = log + json.dumps(filed) + b"".join(letters).decode()
    assert not [secret for secret in (CARD, "D2512", "cvv-737") if secret in outputs]
    assert len(web.requests) < 40
