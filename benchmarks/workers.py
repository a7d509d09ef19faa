"""One worker beside two, on all the cores there are."""

import json
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import workload
from tests.broker import Broker
from tests.live import Live
from tests.replays import oddwatch

_EVENTS, _REPEATS = 5_000_000, 3


def _compare(name: str, run: Callable[[int], tuple[float, float]]) -> None:
    """In turns, since the machine's speed wanders. `run` gives events a second, and megabytes."""
    turns = [(run(1), run(2)) for _ in range(_REPEATS)]
    sides = zip(*turns, strict=True)
    (one, small), (two, large) = (map(statistics.median, zip(*side, strict=True)) for side in sides)
    memory = f"; {small:.0f} and {large:.0f} MB" if small else ""
    print(f"{name:<26} {one:,.0f} and {two:,.0f} events/s: {two / one:.2f}×{memory}", flush=True)


def _replay(source: object, folder: Path, workers: int) -> tuple[float, float]:
    (config := folder / "config.toml").write_text(workload.CONFIGURATION)
    options = "--out", folder / "out", "--config", config, "--workers", workers
    oddwatch("replay", source, *options, check=True)
    return json.loads((folder / "out" / "summary.json").read_text())["events_per_second"], 0


def _run(broker: Broker, topic: str, count: int, more: dict, workers: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, closing(Live(broker, Path(folder))) as live:
        live.configure(workload.FIELDS, "10s", {"alerts": {}} | more, topic=topic)
        return workload.drain(live, count, workers)


def _side_by_side(run: Callable[[int], tuple[float, float]], copies: int) -> tuple[float, float]:
    with ThreadPoolExecutor() as pool:
        return sum(speed for speed, _ in pool.map(run, [1] * copies)), 0


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    events = events.drop_columns(workload.LABEL)
    long = pa.concat_tables(workload.lengthened(events, _EVENTS))
    messages = workload.messages(long)
    (file := folder / "events.jsonl").write_bytes(b"\n".join(messages) + b"\n")
    _compare("replay, JSON Lines", partial(_replay, file, folder))
    topic = workload.filled(broker, messages)
    _compare("replay, Kafka", partial(_replay, f"kafka://{broker.address}/{topic}", folder))
    _compare("run, JSON", run := partial(_run, broker, topic, _EVENTS, {}))
    _compare("the limit: two runs of one", partial(_side_by_side, run))

    busy = np.random.default_rng(0).random(_EVENTS) < 0.5
    merchants = pa.array(np.where(busy, 0, long["TERMINAL_ID"]))
    topic = workload.filled(broker, workload.messages(long.set_column(3, "TERMINAL_ID", merchants)))
    _compare("run, half at one merchant", partial(_run, broker, topic, _EVENTS, {}))
    with workload.as_avro(long) as (messages, registry):
        topic, more = workload.filled(broker, messages), {"registry": {"url": registry}}
        _compare("run, Avro", partial(_run, broker, topic, _EVENTS, more))
