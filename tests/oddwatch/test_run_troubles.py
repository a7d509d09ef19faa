"""What `oddwatch run` does when the topic, the broker or the disk lets it down."""

import re
import resource
import signal
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from dataflows.core.errors import OddwatchError
from dataflows.state import directory
from tests.broker import wait_for
from tests.replays import PAYMENT_FIELDS, as_messages, payments


def event_alerts(alerts):
    return [alert["alert_id"] for alert in alerts if alert["kind"] == "event"]


def test_a_second_instance_or_another_topic_is_refused_and_the_state_is_private(live):
    live.send(as_messages(payments(20_000, cards=20_000)))
    live.start()
    assert "another Oddwatch is using the state" in live.refusal()
    live.await_read(20_000)
    live.stop()
    state = [live.folder / "oddwatch-state", *(live.folder / "oddwatch-state").rglob("*")]
    assert {".rows", ".npy", ".sqlite3", ".json"} <= {path.suffix for path in state}
    assert {path.stat().st_mode & 0o077 for path in state} == {0}

    live.start()
    time.sleep(1.5)  # shards that get no event for many snapshots must keep their files
    live.stop()
    live.start()
    live.send(as_messages(payments(20_000, cards=20_000))[-1000:])
    wait_for(lambda: live.metric("events_total", outcome="duplicates") == 1000)
    live.stop()

    live.configure(events=PAYMENT_FIELDS | {"entities": ["card"]})
    live.start()
    assert 'events.entities changes from ["card", "merchant"] to ["card"]' in live.stop()
    live.configure(topic=live.broker.topic())
    assert f'built with kafka.topic = "{live.topic}"' in live.refusal()


def test_messages_lost_to_retention_are_skipped_only_when_asked(live):
    messages = as_messages(payments(320))
    live.send(messages[:300])
    live.start()
    live.await_read(300)
    live.stop()
    assert live.committed() == 300
    live.send(messages[300:])
    (deletion,) = live.broker.admin.delete_records([TopicPartition(live.topic, 0, 157)]).values()
    deletion.result()
    refusal = live.refusal()
    assert "7 unread messages of partition 0 were deleted by retention" in refusal
    assert "--accept-gap" in refusal
    live.start("--accept-gap")
    wait_for(lambda: live.metric("events_total", outcome="scored") == 13)
    wait_for(lambda: live.committed() == 320)


def test_a_recreated_topic_is_noticed_even_if_it_has_grown_past_the_saved_place(live):
    messages = as_messages(payments(100))
    live.send(messages[:10])
    live.start()
    wait_for(lambda: live.committed() == 10)
    live.processes[-1].send_signal(signal.SIGSTOP)
    live.broker.admin.delete_topics([live.topic])[live.topic].result()
    wait_for(lambda: not live.broker.partitions(live.topic))
    live.broker.topic(3, live.topic)
    live.send(messages[10:])
    live.processes[-1].send_signal(signal.SIGCONT)
    assert "--accept-gap" in live.failure()
    assert "deleted and created again" in live.refusal()
    live.start("--accept-gap")
    live.await_read(90)


def test_it_tells_of_an_outage_rides_it_out_and_can_be_stopped_during_one(live, server, replay):
    messages = as_messages(payments(3000))
    live.send(messages[:1500])
    live.start()
    live.await_read(1500)
    assert live.health("readyz") == (200, [])
    server.kill()
    try:
        wait_for(lambda: live.health("readyz")[0] == 503, seconds=15)
        status, (problem,) = live.health("healthz")
        assert (status, problem.split(":")[0]) == (200, "Kafka cannot be read")
        assert live.metric("kafka_up") == 0
    finally:
        server.start()
    live.produce([(0, message) for message in messages[1500:]])
    live.await_read(3000)
    wait_for(lambda: live.health("readyz") == (200, []) and live.committed() == 3000)
    server.kill()
    try:
        assert "state saved" in live.stop()
    finally:
        server.start()
    live.start()
    expected = event_alerts(replay(messages, events=PAYMENT_FIELDS, alerts={"rate": 0.01}).alerts)
    wait_for(lambda: set(event_alerts(live.alerts())) == set(expected))
    assert live.metric("events_total") == 0


def test_files_that_cannot_grow_stop_the_run_and_cost_nothing(live, replay):
    messages = as_messages(payments(40_000, cards=20_000))
    live.send(messages[:1000])
    live.start()
    wait_for(lambda: live.committed() == 1000)
    limit = 300_000  # bytes in a file, as if the disk were full
    resource.prlimit(live.processes[-1].pid, resource.RLIMIT_FSIZE, (limit, limit))
    live.broker.send(live.topic, ((0, message) for message in messages[1000:]))
    assert re.search("File too large|disk I/O error|disk is full", live.failure())
    live.start()
    wait_for(lambda: live.committed() == 40_000)
    whole = replay(messages, events=PAYMENT_FIELDS, alerts={"rate": 0.01})
    assert event_alerts(live.filed()) == event_alerts(whole.alerts)


def test_a_nearly_full_disk_is_named_before_bytewax_meets_it(tmp_path, monkeypatch):
    directory.require_room(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=5 << 20))
    with pytest.raises(OddwatchError, match=r"is full \(5 MB left\)"):
        directory.require_room(tmp_path)


def test_a_stop_while_it_starts_is_no_failure(live):
    live.launch()
    wait_for(lambda: "Metrics at" in live.log())
    live.stop()
