"""Time from producing an event to reading its alert, through `oddwatch run` and Kafka."""

import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
from confluent_kafka import Producer

from benchmarks import workload
from tests.broker import Broker
from tests.live import Live

_SECONDS = 90  # long enough for several snapshots and many fits
_START_UP = 10  # seconds of traffic that are not counted, while the JVM warms up
_PARTITIONS = 6
_WEEK = 67_000  # events


def measure(
    events: pa.Table, folder: Path, broker: Broker, *, rate: int, learning: bool = False
) -> None:
    """With `learning`, each fraud is reported a week later, and the rest matures then."""
    events = pa.concat_tables(workload.lengthened(events, rate * (_START_UP + _SECONDS)))
    messages = workload.messages(events.drop_columns(workload.LABEL))
    frauds, ids = events[workload.LABEL].to_pylist(), events["TRANSACTION_ID"].to_pylist()
    index_of = {str(event_id): index for index, event_id in enumerate(ids)}
    live, labels = Live(broker, Path(tempfile.mkdtemp(dir=folder)), _PARTITIONS), broker.topic()
    feed = {"labels": {"topic": labels, "maturity": "8d"}} if learning else {}
    live.configure(workload.FIELDS, "10s", {"alerts": {}} | feed)
    topic, alerts = live.topic, broker.topic(name=live.alerts_topic)
    producer = Producer(broker.client | {"linger.ms": 2, "queue.buffering.max.messages": 0})
    consumer = broker.consumer(alerts)
    produced_at, latencies, sent = np.zeros(len(messages)), [], 0
    raisers: Counter[str] = Counter()
    with closing(live):
        live.start()
        started = time.perf_counter()
        while (now := time.perf_counter()) < started + len(events) / rate + 2:
            due = min(int((now - started) * rate), len(messages))
            produced_at[sent:due] = now
            for index in range(sent, due):
                producer.produce(topic, messages[index], partition=index % _PARTITIONS)
                if learning and index >= _WEEK and frauds[index - _WEEK]:
                    producer.produce(labels, orjson.dumps({"id": ids[index - _WEEK], "label": 1}))
            sent = due
            producer.poll(0)
            for message in consumer.consume(100, 0.002):
                alert = {} if message.error() else orjson.loads(message.value())
                # Low severity means caught at the close of a window, not on arrival.
                if alert.get("kind") == "event" and alert["severity"] != "low":
                    index = index_of[alert["event_id"]]
                    if index >= rate * _START_UP:
                        latencies.append(time.perf_counter() - produced_at[index])
                        raisers[alert["raised_by"]] += 1
    consumer.close()
    median, p99, worst = np.quantile(latencies, [0.5, 0.99, 1]) * 1000
    times = f"median {median:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms"
    print(f"produce to alert at {rate:,} events/s: {times}; alerts by {dict(raisers)}")
