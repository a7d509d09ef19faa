"""Replaying topics, and writing to them."""

from contextlib import closing

import pytest
from confluent_kafka import Producer

from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health
from dataflows.settings import Settings
from dataflows.settings.operation import KafkaSettings
from dataflows.sinks.topics import CheckedProducer
from dataflows.sources.kafka import clients
from dataflows.sources.kafka import merge as topic_merge
from dataflows.sources.kafka.epochs import truncations
from dataflows.sources.kafka.inputs import followed_topic
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.kafka.watcher import ClusterWatcher
from dataflows.sources.local import LocalSource
from tests.broker import wait_for
from tests.labelled import COLUMN, FIELDS, labelled
from tests.replays import PAYMENT_FIELDS, START, as_messages, payments


@pytest.fixture(scope="module")
def filled(broker):
    topic = broker.topic(2, **{"retention.ms": -1})
    messages = enumerate(as_messages(payments(1000)))
    broker.send(topic, ((i % 2, value, (START + 60 * i) * 1000) for i, value in messages))
    return f"kafka://{broker.address}/{topic}"


@pytest.mark.parametrize(
    ("since", "until", "ids"),
    [
        (None, None, range(1000)),
        ("100", "300", range(200, 600)),
        ("400", "99999", range(800, 1000)),
        ("2023-11-15T00:00Z", "2023-11-15T02:00+01:00", range(107, 167)),
        ("2030-01-01", None, range(0)),
    ],
)
def test_a_range_by_offset_or_time(replay, filled, since, until, ids):
    results = replay(filled, {"since": since, "until": until})
    assert results.scores["id"].tolist() == list(map(str, ids))


def test_without_id_and_time_fields_the_brokers_stand_in(replay, filled):
    results = replay(filled, events={"amount": "amount"})
    assert results.scores["id"][:3].tolist() == ["0:0", "1:0", "0:1"]
    assert results.windows[-1]["end"] == "2023-11-15T14:52:20Z"


def test_a_replay_touches_no_state_offset_or_topic(replay, broker, filled, tmp_path):
    def names():
        groups = broker.admin.list_consumer_groups().result().valid
        return {*broker.admin.list_topics(timeout=10).topics, *(own.group_id for own in groups)}

    before = names()
    results = replay(
        filled,
        kafka={"group": "untouched"},
        alerts={"rate": 0.1, "file": "live.jsonl"},
        state={"directory": "state"},
    )
    assert results.alerts
    assert names() <= before
    assert not {"state", "live.jsonl"} & {path.name for path in tmp_path.rglob("*")}


def test_tombstones_and_broken_messages_are_rejected_by_offset(replay, broker):
    topic, clean = broker.topic(2), as_messages(payments(400))
    pretty = [message.replace(b", ", b",\n  ") for message in clean]
    broken = [None, b"", b"\xff", clean[0][:20], b"[1]", clean[0] + b"\n" + clean[1]]
    broker.send(topic, [(1, value) for value in pretty[:250] + broken + pretty[250:]])
    results = replay(f"kafka://{broker.address}/{topic}", events=PAYMENT_FIELDS)
    positions = [{"partition": 1, "offset": offset} for offset in range(250, 256)]
    assert [rejection["position"] for rejection in results.rejected] == positions
    assert results.scores.equals(replay(clean, events=PAYMENT_FIELDS).scores)


def test_aborted_transactions_are_skipped_and_markers_end_the_replay(replay, broker):
    topic, messages = broker.topic(), as_messages(payments(30))
    producer = Producer(broker.client | {"transactional.id": topic})
    producer.init_transactions(60)
    for start, end in ((0, "commit"), (10, "abort"), (20, "commit")):
        producer.begin_transaction()
        for message in messages[start : start + 10]:
            producer.produce(topic, message)
        producer.flush(30)
        getattr(producer, f"{end}_transaction")(30)
    wait_for(lambda: len(broker.read(topic)) == 20)
    ids = replay(f"kafka://{broker.address}/{topic}").scores["id"]
    assert ids.astype(int).tolist() == [*range(10), *range(20, 30)]

    # Markers and aborted messages are no sign of a log that was cut short; a nearer end is.
    def cuts(offset):
        with closing(clients.consumer(KafkaSettings(brokers=broker.address))) as client:
            return truncations(client, topic, {0: offset}, {0: 0}, {0: 0}, {0: 33})

    assert [cuts(offset) for offset in (5, 11, 22, 33, 40)] == [{}, {}, {}, {}, {0: 32}]


def test_partitions_far_ahead_are_paused_and_resumed_without_loss(replay, broker, monkeypatch):
    monkeypatch.setattr(topic_merge, "_PAUSE_ABOVE", 500)
    topic = broker.topic(3)
    broker.send(topic, ((i // 10_000, m) for i, m in enumerate(as_messages(payments(30_000)))))
    address = f"kafka://{broker.address}/{topic}"
    results = replay(address, events=PAYMENT_FIELDS, flow={"batch_size": 1000})
    assert results.scores["id"].astype(int).tolist() == list(range(30_000))


def test_an_unknown_topic_names_the_near_one(replay, filled):
    with pytest.raises(OddwatchError, match=f"did you mean '{filled.rpartition('/')[2]}'"):
        replay(filled + "s")


def test_a_refused_delivery_is_an_error(broker):
    topic = broker.topic(**{"max.message.bytes": 100})
    producer = CheckedProducer(KafkaSettings(brokers=broker.address), [topic])
    producer.send(topic, None, b"x" * 1000)
    with pytest.raises(OddwatchError, match="was not delivered"):
        producer.flush()


def test_a_full_buffer_waits_instead_of_losing_messages(broker):
    topic, options = broker.topic(), {"queue.buffering.max.messages": 5}
    producer = CheckedProducer(KafkaSettings(brokers=broker.address, options=options), [topic])
    for number in range(100):
        producer.send(topic, None, b"%d" % number)
    producer.flush()
    assert broker.read(topic) == [b"%d" % number for number in range(100)]


def test_labels_from_a_topic_arrive_at_their_timestamps(replay, broker):
    table, topic = labelled(6000), broker.topic(2, **{"retention.ms": -1})
    messages = as_messages(table[["id"]].assign(label=table["fraud"]))
    stamps = ((table["time"] + 86_400) * 1000).tolist()
    broker.send(topic, zip((table["id"] % 2).tolist(), messages, stamps, strict=True))
    labels = {"topic": topic, "maturity": "never", "delay": "1d"}
    results = replay(table, events=FIELDS, labels=labels, kafka={"brokers": broker.address})
    assert results.scores["fraud_probability"].notna().any()
    assert results.scores.equals(replay(table, events=FIELDS, labels=COLUMN).scores)


def test_a_backlog_that_is_fetched_but_still_in_the_merge_is_not_live(broker, monkeypatch):
    monkeypatch.setattr(topic_merge, "_GRACE", 0.5)  # so that fetching ends long before merging
    broker.send(topic := broker.topic(2), [(0, m) for m in as_messages(payments(3000))])
    settings = Settings(events=PAYMENT_FIELDS, kafka={"brokers": broker.address, "topic": topic})
    with ClusterWatcher(settings.kafka, Health()) as watch:
        reader, released = LocalSource.open(followed_topic(Topic.of(settings), watch)), 0
        while True:
            count = len(reader.read().events)
            if reader.merge.progress().live:
                break
            released += count
        reader.close()
    assert (released, count) == (3000, 0)
