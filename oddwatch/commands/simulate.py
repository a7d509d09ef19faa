"""`oddwatch simulate`: writes labelled traffic to a file or topic."""

import itertools
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.errors import OddwatchError
from dataflows.settings.detection import LabelSettings
from dataflows.settings.operation import KafkaSettings
from dataflows.sinks.tables import TableFile
from dataflows.sinks.topics import CheckedProducer
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.offsets import stored_range
from oddwatch.commands.label import label_message
from oddwatch.console.terminal import say
from oddwatch.inputs.location import Location
from oddwatch.simulator.traffic import Scenario, traffic

_BURSTS_A_SECOND = 100
_NO_LABELS = LabelSettings()


def simulate(
    scenario: Scenario,
    target: str,
    config: Path | None,
    *,
    rate: int | None,
    labels: bool,
    resume: bool,
    overwrite: bool,
) -> None:
    location, skipped = Location.named(target, config), 0
    if location.file is None:
        if labels and not location.settings.labels.topic:
            raise OddwatchError("--labels needs labels.topic in the configuration")
        skipped = min(_messages_so_far(location.settings.kafka), scenario.events) if resume else 0
        reports = location.settings.labels if labels else _NO_LABELS
        send_traffic(scenario, location.settings.kafka, rate, labels=reports, skipped=skipped)
    elif labels or resume:
        raise OddwatchError("--labels and --resume are for a topic, not a file")
    elif location.file.path.exists() and not overwrite:
        raise OddwatchError(f"{location.file.path} exists; pass --overwrite to replace it")
    else:
        days = traffic(scenario)
        if location.file.path.suffix.lower() == ".csv":
            days = map(_flattened, days)
        first = next(days)
        with closing(TableFile(location.file.path, first.schema)) as file:
            for day in itertools.chain([first], days):
                file.write(day)
    say(f"Wrote {scenario.events - skipped:,} payments to {location}.")


def _flattened(table: pa.Table) -> pa.Table:
    """Give each nested field a column of its own, named by its dotted path."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _messages_so_far(settings: KafkaSettings) -> int:
    clients.require_topic(clients.producer(settings), settings, settings.topic)
    with closing(clients.consumer(settings)) as client:
        return sum(stored_range(client, settings)[1].values())


def send_traffic(
    scenario: Scenario,
    settings: KafkaSettings,
    rate: float | None,
    may_send: Callable[[int], bool] = lambda _: True,
    *,
    labels: LabelSettings = _NO_LABELS,
    skipped: int = 0,
) -> None:
    """Produce the payments, keyed by card, and report each day's frauds when it ends.

    `may_send` gets the number sent so far. It can block, or return False to stop.
    """
    producer = CheckedProducer(settings, [settings.topic, *filter(None, [labels.topic])])
    burst = max(1, int(rate / _BURSTS_A_SECOND)) if rate else 10_000
    started, sent = time.monotonic(), 0
    for whole_day in traffic(scenario):
        day, skipped = whole_day[skipped:], max(0, skipped - len(whole_day))
        for batch in day.to_batches(burst):
            if not may_send(sent):
                return producer.flush()
            if rate:
                time.sleep(max(0, started + sent / rate - time.monotonic()))
            cards = _flattened(pa.table(batch))[scenario.fields.payer].to_pylist()
            for card, payment in zip(cards, batch.to_pylist(), strict=True):
                producer.send(settings.topic, card, orjson.dumps(payment))
            producer.check()
            sent += len(batch)
        if labels.topic and len(day):
            fields = scenario.fields
            for fraud in _flattened(whole_day.filter(pc.field("fraud") == 1)).to_pylist():
                # A report names no currency, so an amount in one of several is no loss to give.
                loss = None if fields.currency else fraud[fields.amount]
                message = label_message(labels, str(fraud[fields.id]), True, loss)
                producer.send(labels.topic, None, message)
    return producer.flush()
