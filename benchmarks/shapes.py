"""Replays of other shapes and forms than the handbook's, once each, to find the slow corners."""

import gzip
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks import workload
from benchmarks.throughput import report, time_replay
from detectors.classifiers.config import ModelName
from tests.broker import Broker

_ROWS = 1_000_000
_SHEET_ROWS, _LABELLED_ROWS = 200_000, 500_000


def _time(name: str, source: object, folder: Path, count: int, settings: str = "") -> None:
    (folder / "config.toml").write_text(workload.CONFIGURATION + settings)
    report(name, count, time_replay(source, folder, count, repeats=1))


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    events = events[:_ROWS].drop_columns(workload.LABEL)
    _sizes(events, folder)
    _files(events, folder)
    _topics(events, folder, broker)


def _sizes(events: pa.Table, folder: Path) -> None:
    random, file = np.random.default_rng(0), folder / "shape.parquet"
    for entities in (1000, 1_000_000):
        cards = pa.array(random.integers(entities, size=len(events)))
        pyarrow.parquet.write_table(events.set_column(2, "CUSTOMER_ID", cards), file)
        _time(f"{entities:,} cards", file, folder, len(events))
    for width in (5, 30, 100):
        numbers = {f"x{n}": random.standard_t(5, len(events)) for n in range(width)}
        whole = dict(zip(events.column_names, events.columns, strict=True)) | numbers
        pyarrow.parquet.write_table(pa.table(whole), file, use_dictionary=False)
        _time(f"{width} more numbers", file, folder, len(events), f"numbers = {[*numbers]}")


def _files(events: pa.Table, folder: Path) -> None:
    messages, file, frame = workload.messages(events), folder / "export", events.to_pandas()
    file.write_bytes(gzip.compress(b"\n".join(messages), 1))
    _time("JSON Lines, gzip", file, folder, len(events))
    file.write_bytes(b"[%s]" % b",".join(messages))
    _time("a JSON array", file, folder, len(events))
    frame.sample(frac=1, random_state=0).to_csv(file, index=False)
    _time("CSV, shuffled", file, folder, len(events))
    frame["TX_DATETIME"] = frame["TX_DATETIME"].astype("datetime64[s]")
    frame.to_csv(file, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S", index=False)
    _time("CSV, German", file, folder, len(events))
    frame[:_SHEET_ROWS].to_excel(file := folder / "export.xlsx", index=False)
    _time("xlsx", file, folder, _SHEET_ROWS)


def _topics(events: pa.Table, folder: Path, broker: Broker) -> None:
    def source(messages: list[bytes], partitions: int) -> str:
        return f"kafka://{broker.address}/{workload.filled(broker, messages, partitions)}"

    messages = workload.messages(events)
    for partitions in (1, 64):
        _time(f"Kafka, {partitions} partitions", source(messages, partitions), folder, len(events))
    with workload.as_avro(events) as (messages, registry):
        settings = f'[registry]\nurl = "{registry}"'
        _time("Kafka, Avro", source(messages, 6), folder, len(events), settings)


def measure_classifiers(events: pa.Table, folder: Path, _: Broker) -> None:
    pyarrow.parquet.write_table(events[:_LABELLED_ROWS], file := folder / "labelled.parquet")
    for model in get_args(ModelName):
        settings = workload.LEARNING.removeprefix(workload.CONFIGURATION)
        _time(model, file, folder, _LABELLED_ROWS, f'{settings}[classifier]\nmodel = "{model}"')
