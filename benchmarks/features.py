"""What windowed features cost over a million keys, and one of them beside Quix Streams."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from confluent_kafka import Producer

from benchmarks import workload
from benchmarks.throughput import PEERS, Timing, on_one_core, report, time_replay
from tests.broker import Broker

_EVENTS, _CARDS, _FOR_QUIX = 3_000_000, 1_000_000, 300_000
_FIELDS = """
[events]
id = "id"
time = "time"
amount = "amount"
entities = ["card", "merchant"]
"""
_ONE = """
[features]
spent = 'sum(amount, by=card, within="1d")'
"""
_NINE_MORE = """
attempts = 'count(by=card, within="10m")'
week = 'count(by=card, within="7d")'
declines = 'count(by=card, within="30m", where=status == "failed")'
usual = 'mean(amount, by=card, within="7d")'
smallest = 'min(amount, by=card, within="1d")'
largest = 'max(amount, by=card, within="7d")'
merchants = 'distinct(merchant, by=card, within="1d")'
cards = 'distinct(card, by=device, within="1d")'
takings = 'sum(amount, by=merchant, within="1h")'
"""


def events() -> pa.Table:
    """A week of payments in which every one of a million cards occurs."""
    random = np.random.default_rng(0)
    cards = random.permutation(_EVENTS) % _CARDS
    return pa.table(
        {
            "id": np.arange(_EVENTS),
            "time": 1_700_000_000 + np.arange(_EVENTS) // 5,
            "card": cards,
            "merchant": random.zipf(1.3, _EVENTS) % 20_000,
            "device": cards // 2,
            "status": np.where(random.random(_EVENTS) < 0.05, "failed", "paid"),
            "amount": random.lognormal(3.5, 0.8, _EVENTS).round(2),
        }
    )


def measure(_: pa.Table, folder: Path, broker: Broker) -> None:
    messages = workload.messages(table := events())
    (file := folder / "events.jsonl").write_bytes(b"\n".join(messages) + b"\n")
    for name, features in (("no [features]", ""), ("one", _ONE), ("ten", _ONE + _NINE_MORE)):
        (folder / "config.toml").write_text(_FIELDS + features)
        report(name, _EVENTS, time_replay(file, folder, _EVENTS, 3))

    topic, producer = broker.topic(6), Producer(broker.client)
    for number, card in enumerate(table["card"][:_FOR_QUIX].to_pylist()):
        producer.produce(topic, messages[number], str(card))
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    source = f"{broker.address}/{topic}"
    process, (flow, kilobytes) = on_one_core(
        "benchmarks.peers.quix_window", source, _FOR_QUIX, python=PEERS
    )
    quix = Timing(process, float(flow), int(kilobytes) / 1024)
    report("Quix Streams, one sum", _FOR_QUIX, quix)
    (folder / "config.toml").write_text(_FIELDS + _ONE)
    report(
        "Oddwatch with that sum",
        _FOR_QUIX,
        time_replay(f"kafka://{source}", folder, _FOR_QUIX, 3),
        quix,
    )
