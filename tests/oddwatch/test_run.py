"""`oddwatch run` as a process, against Apache Kafka."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from confluent_kafka.admin import NewPartitions

from tests import labelled
from tests.broker import wait_for
from tests.replays import PAYMENT_FIELDS, as_messages, oddwatch, payments


def test_alerts_dead_letters_and_metrics_with_one_partition_idle(live, tool):
    table = payments(1001)
    table.loc[1000, ["card", "amount"]] = [987654321, 77_777.25]
    messages = as_messages(table)
    live.start()
    live.send(messages[:50])
    live.await_read(50)
    assert live.metric("warm_up_remaining_events") == 150
    live.send([*messages[50:], b'{"secret": \xff', messages[0]])
    live.await_read(1003)

    outcomes = {"scored": 801, "warming_up": 200, "rejected": 1, "duplicates": 1}
    assert {name: live.metric("events_total", outcome=name) for name in outcomes} == outcomes
    (alert,) = wait_for(lambda: [alert for alert in live.alerts() if alert["event_id"] == "1000"])
    assert (alert["severity"], alert["position"]) == ("critical", {"partition": 0, "offset": 500})
    (letter,) = map(json.loads, wait_for(lambda: live.broker.read(live.dead_topic)))
    assert (letter["reason"], letter["payload"]) == ("not valid UTF-8", None)

    exposition = live.exposition()
    subprocess.run([tool("promtool"), "check", "metrics"], input=exposition, text=True, check=True)
    assert f"0100007F:{live.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    log = live.stop(signal.SIGINT)
    assert "Warming up" in log
    assert "Scoring" in log
    assert not any(private in log + exposition for private in ("987654321", "secret"))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_loses_no_alert_and_the_file_repeats_none(live, replay, how):
    messages = as_messages(payments(6000))
    # No snapshot comes before the kill, so that everything is read and raised again.
    live.configure(interval="1h")
    live.send(messages[:3000])
    live.start()
    live.await_read(3000)
    live.stop(how)
    live.send(messages[3000:])
    live.start()
    live.await_read(3000 if how == signal.SIGTERM else 6000)
    live.stop()

    whole = replay(messages, events=PAYMENT_FIELDS, alerts={"rate": 0.01})
    expected = [alert["alert_id"] for alert in whole.of_kind("event")]
    in_file = map(json.loads, (live.folder / "alerts.jsonl").read_bytes().splitlines())
    assert len(expected) > 30
    assert [alert["alert_id"] for alert in in_file if alert["kind"] == "event"] == expected
    assert {alert["alert_id"] for alert in live.alerts() if alert["kind"] == "event"} == {*expected}


def test_starting_at_the_latest_skips_history_but_not_downtime(live):
    messages = as_messages(payments(30))
    live.configure(start="latest", interval="1h")
    live.send(messages[:20])
    live.start()
    live.stop(signal.SIGKILL)
    live.send(messages[20:])
    live.start()
    live.await_read(10)


def test_a_partition_added_while_running_is_read(live):
    live.start()
    live.broker.admin.create_partitions([NewPartitions(live.topic, 4)])[live.topic].result()
    wait_for(lambda: len(live.broker.partitions(live.topic)) == 4)
    live.broker.send(live.topic, [(3, message) for message in as_messages(payments(5))])
    live.await_read(5)


def test_a_refused_alert_is_parked_and_is_sent_after_the_repair(live):
    live.configure(alerts_topic=live.broker.topic(**{"max.message.bytes": 100}))
    table = payments(400)
    table.loc[300, "amount"] = 80_000
    live.send(as_messages(table))
    live.start()
    live.await_read(400)
    wait_for(lambda: live.metric("sink_parked_alerts", sink="kafka") > 0)
    assert "refuses a message" in live.stop()
    live.configure()
    live.start()
    wait_for(lambda: "300" in {alert["event_id"] for alert in live.alerts()})


def test_long_alerts_and_bursts_of_dead_letters_fit_small_topics(live):
    limit = {"max.message.bytes": 8000}
    live.alerts_topic, live.dead_topic = live.broker.topic(**limit), live.broker.topic(**limit)
    live.configure()
    table = payments(1000).astype({"id": str})
    table["id"] += "x" * 900
    table.loc[900:, ["card", "time", "amount"]] = [7, table["time"][900], 80_000]
    table.loc[999, "time"] += 7200
    live.send([*as_messages(table), *[b"broken"] * 3000, *as_messages(payments(1300)[1100:])])
    live.start()
    wait_for(lambda: len(set(live.broker.read(live.dead_topic))) == 3000)
    (alert,) = wait_for(lambda: [a for a in live.alerts() if a.get("folded", 0) > 50])
    assert alert["shortened"]
    assert 0 < len(alert["event_ids"]) < 9


def test_input_that_cannot_be_scored_as_it_should_is_reported(live):
    table = payments(9000).assign(time=lambda table: table["time"] // 60)
    messages = as_messages(table)
    phases = {
        "rejected": [b"broken"] * 1500,
        "duplicates": messages[:1500],
        "very_late": as_messages(table[1500:3000].assign(time=table["time"] - 7200)),
    }
    live.start()
    live.send(messages[:1500])
    for problem, more in phases.items():
        live.await_read(live.sent)
        assert live.metric("input_problem", problem=problem) == 0
        live.send(more)
        wait_for(lambda problem=problem: live.metric("input_problem", problem=problem) == 1)
        assert problem == "very_late" or live.health("readyz")[0] == 503
    live.send(as_messages(table[3000:6000].drop(columns="merchant")))
    live.await_read(live.sent)
    missing = ["the field 'merchant' is missing from recent events"]
    wait_for(lambda: live.health("readyz") == (200, missing))
    assert [live.metric("field_missing", field=name) for name in ("card", "merchant")] == [0, 1]
    live.processes[-1].send_signal(signal.SIGHUP)
    live.send(messages[6000:])
    wait_for(lambda: live.health("readyz") == (200, []))
    log = live.stop()
    for line in ("being rejected", "are duplicates", "minutes late", "no field 'merchant'"):
        assert line in log


def test_it_learns_from_a_topic_of_labels_and_an_analyst_across_a_crash(live, tool):
    def configure(shadows):
        more = {"labels": {"topic": labels, "maturity": "2d"}, "classifier": {"shadows": shadows}}
        live.configure(labelled.FIELDS, more=more | {"costs": {"miss": 100, "investigation": 30}})

    def send(rows):
        live.send(as_messages(rows.drop(columns="fraud")))
        chargebacks = rows.query("fraud == 1")[["id", "fraud"]].rename(columns={"fraud": "label"})
        live.broker.send(labels, [(0, message) for message in as_messages(chargebacks)])

    labels, table = live.broker.topic(), labelled.labelled(16_000)
    configure([])
    live.start()
    for start in range(0, 14_000, 1000):
        send(table[start : start + 1000])
        live.await_read(start + 1000)
        wait_for(
            lambda n=start + 1000: (
                live.metric("labels_total", outcome="joined") == table["fraud"][:n].sum()
            )
        )
    wait_for(lambda: live.metric("classifier_proved") == 1)
    assert live.metric("classifier_average_precision_ratio") > 0.5
    assert live.metric("label_delay_seconds_count") == table["fraud"][:14_000].sum()
    subprocess.run(
        [tool("promtool"), "check", "metrics"], input=live.exposition(), text=True, check=True
    )
    live.stop(signal.SIGKILL)

    configure(["naive_bayes"])
    live.start()
    assert live.metric("classifier_proved", role="main") == 1
    assert live.metric("classifier_version", model="naive_bayes") > 0
    send(table[14_000:])
    alert = wait_for(
        lambda: [
            a
            for a in live.alerts()
            if int(a["event_id"] or 0) > 15_500 and table["fraud"][int(a["event_id"])]
        ]
    )[0]
    assert alert["raised_by"] == "classifier"

    wait_for(lambda: live.metric("labels_total", outcome="joined") >= table["fraud"][14_000:].sum())
    done = oddwatch("label", alert["alert_id"], "genuine", "--alert", "--config", live.config)
    assert f"Labelled event {alert['event_id']} as genuine" in done.stderr
    wait_for(lambda: live.metric("labels_total", outcome="corrected") == 1)
    assert (
        "no alert 'x'" in oddwatch("label", "x", "fraud", "--alert", "--config", live.config).stderr
    )
    live.broker.send(labels, [(0, b'{"id": 1, "label": "perhaps"}')])
    (letter,) = map(json.loads, wait_for(lambda: live.broker.read(live.dead_topic)))
    assert (letter["topic"], letter["field"]) == (labels, "label")
