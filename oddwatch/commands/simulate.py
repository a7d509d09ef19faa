"""`oddwatch simulate`: labelled traffic to a file or topic."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import orjson

from dataflows.errors import OddwatchError
from dataflows.settings import KafkaSettings
from dataflows.sinks.tables import TableFile
from dataflows.sinks.topics import CheckedProducer
from oddwatch.places import Place
from oddwatch.simulator.traffic import Scenario, traffic
from oddwatch.terminal import say

_BURSTS_A_SECOND = 100


def simulate(
    scenario: Scenario, target: str, config: Path | None, *, rate: int | None, overwrite: bool
) -> None:
    place = Place.named(target, config)
    if place.file is None:
        send_traffic(scenario, place.settings.kafka, rate)
    elif place.file.exists() and not overwrite:
        raise OddwatchError(f"{place.file} exists; pass --overwrite to replace it")
    else:
        days = traffic(scenario)
        first = next(days)
        with closing(TableFile(place.file, first.schema)) as file:
            for day in itertools.chain([first], days):
                file.write(day)
    say(f"Wrote {scenario.events:,} payments to {place}.")


def send_traffic(
    scenario: Scenario,
    kafka: KafkaSettings,
    rate: float | None,
    may_send: Callable[[int], bool] = lambda _: True,
) -> None:
    """Produce the payments, keyed by card. `may_send` hears how many went, and can wait or stop."""
    producer = CheckedProducer(kafka, [kafka.topic])
    burst = max(1, int(rate / _BURSTS_A_SECOND)) if rate else 10_000
    started, sent = time.monotonic(), 0
    for batch in (batch for day in traffic(scenario) for batch in day.to_batches(burst)):
        if not may_send(sent):
            break
        if rate:
            time.sleep(max(0, started + sent / rate - time.monotonic()))
        for payment in batch.to_pylist():
            producer.send(kafka.topic, payment["card"], orjson.dumps(payment))
        producer.check()
        sent += len(batch)
    producer.flush()
