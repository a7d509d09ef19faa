"""What Oddwatch costs with almost nothing to do: a tiny replay, and a silent topic."""

import os
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from benchmarks import workload
from benchmarks.throughput import on_one_core
from tests.broker import Broker
from tests.live import Live

_IMPORTS = """
import bytewax.operators, confluent_kafka, jinja2, numba, orjson, pydantic_settings, rich.progress
import pyarrow.compute, pyarrow.csv, pyarrow.json, pyarrow.parquet, scipy.special, typer
"""
_SETTLE, _WATCH = 10, 20  # seconds


def _seconds(module: str, *arguments: object) -> float:
    return statistics.median(on_one_core(module, *arguments)[0] for _ in range(5))


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    messages = workload.messages(events[:100_000].drop_columns(workload.LABEL))
    (config := folder / "config.toml").write_text(workload.CONFIGURATION)
    (file := folder / "few.jsonl").write_bytes(b"\n".join(messages[:1000]))
    replay = _seconds("oddwatch", "replay", file, "--out", folder / "out", "--config", config)
    imports = _seconds("timeit", "-n1", "-r1", _IMPORTS)
    print(f"replay of 1,000 rows: {replay:.2f} s, {replay / imports:.1f}× importing the libraries")

    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        cold, _ = on_one_core(
            "oddwatch", "replay", file, "--out", folder / "out", "--config", config
        )
    print(f"the same when Numba has to compile, as after installing: {cold:.1f} s")

    topic = workload.filled(broker, messages)
    for workers in ("1", "2"):
        with tempfile.TemporaryDirectory() as scratch, closing(Live(broker, Path(scratch))) as live:
            live.configure(workload.FIELDS, "10s", {"alerts": {}}, topic=topic)
            started = time.perf_counter()
            live.start("--workers", workers)
            ready = time.perf_counter() - started
            time.sleep(_SETTLE)
            before = live.process_metric("cpu_seconds_total")
            time.sleep(_WATCH)
            share = (live.process_metric("cpu_seconds_total") - before) / _WATCH
        print(f"run on {workers}: ready in {ready:.1f} s; on a silent topic, {share:.1%} of a core")
