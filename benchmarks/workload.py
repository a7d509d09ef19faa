"""The events that the speed benchmarks use: the handbook's, or simulated ones in their shape."""

import io
import time
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import fastavro
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from pydantic_core import to_json

from oddwatch.simulator.traffic import Scenario, traffic
from tests.broker import Broker
from tests.live import Live
from tests.servers import Web

CONFIGURATION = """
[events]
id = "TRANSACTION_ID"
time = "TX_DATETIME"
amount = "TX_AMOUNT"
entities = ["CUSTOMER_ID", "TERMINAL_ID"]
"""
FIELDS = tomllib.loads(CONFIGURATION)["events"]
LABEL = "TX_FRAUD"
LEARNING = f'{CONFIGURATION}[labels]\ncolumn = "{LABEL}"\ndelay = "7d"\n'
_COLUMNS = ["TRANSACTION_ID", "TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", LABEL]


def table(data: Path) -> pa.Table:
    handbook = data / "handbook.parquet"
    if not handbook.exists():
        print(f"{handbook} is absent, so the events are simulated.")
        days = traffic(Scenario(events=1_750_000, cards=5000, merchants=10_000))
        simulated = pa.concat_tables(days).select(
            ["id", "time", "card", "merchant", "amount", "fraud"]
        )
        return simulated.rename_columns(_COLUMNS)
    events = pyarrow.parquet.read_table(handbook, columns=_COLUMNS)
    times = pc.strftime(events["TX_DATETIME"].cast(pa.timestamp("s")), "%Y-%m-%dT%H:%M:%S")
    return events.set_column(1, "TX_DATETIME", times)


def messages(events: pa.Table) -> list[bytes]:
    # orjson would keep kilobytes for each.
    return [to_json(row) for batch in events.to_batches(50_000) for row in batch.to_pylist()]


def lengthened(events: pa.Table, count: int) -> Iterator[pa.Table]:
    """`count` events: copy after copy, each with later times and new ids."""
    times = events["TX_DATETIME"].cast(pa.timestamp("s")).to_numpy()
    for copy, first in enumerate(range(0, count, len(events))):
        later = pa.array(times + copy * np.ptp(times)).cast(pa.string())
        moved = events.set_column(0, "TRANSACTION_ID", pa.array(first + np.arange(len(events))))
        yield moved.set_column(1, "TX_DATETIME", pc.replace_substring(later, " ", "T"))[
            : count - first
        ]


def filled(broker: Broker, payloads: Iterable[bytes], partitions: int = 6) -> str:
    """The name of a new topic."""
    topic = broker.topic(partitions)
    broker.send(topic, ((index % partitions, payload) for index, payload in enumerate(payloads)))
    return topic


def drain(live: Live, count: int, workers: int = 1) -> tuple[float, float]:
    """Have `oddwatch run` read `count` events. Return events a second, and its peak megabytes."""
    live.start("--workers", str(workers))
    # Each scrape takes processor time from the workers, so there are few.
    scrapes, peak = [], 0.0
    while (read := live.metric("events_total", exposition := live.exposition())) < count:
        scrapes.append((time.perf_counter(), read))
        peak = max(peak, live.process_metric("resident_memory_bytes", exposition))
        time.sleep(1)
    # The first scrapes would count what was already on its way.
    return np.polyfit(*zip(*scrapes[2:], strict=True), 1)[0], peak / 2**20


@contextmanager
def as_avro(events: pa.Table) -> Iterator[tuple[list[bytes], str]]:
    """Messages in Schema Registry framing, and the address of a stand-in for the registry."""

    def framed(row: dict[str, object]) -> bytes:
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
        return b"\0\0\0\0\1" + body.getvalue()

    kinds, rows = {str: "string", int: "long", float: "double"}, events.to_pylist()
    fields = [{"name": name, "type": kinds[type(value)]} for name, value in rows[0].items()]
    parsed = fastavro.parse_schema(schema := {"type": "record", "name": "T", "fields": fields})
    with closing(Web()) as registry:
        registry.answer = lambda _: (200, {"schema": orjson.dumps(schema).decode()})
        yield list(map(framed, rows)), registry.url
