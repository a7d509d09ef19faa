"""What Oddwatch costs with almost nothing to do: a tiny replay, and a silent topic."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa

from benchmarks import workload
from benchmarks.throughput import on_one_core
from tests.broker import Broker

_IMPORTS = """
import bytewax.operators, confluent_kafka, jinja2, numba, orjson, pydantic_settings, rich.progress
import pyarrow.compute, pyarrow.csv, pyarrow.json, pyarrow.parquet, scipy.special, typer
"""
_SETTLE, _WATCH = 10, 20  # seconds


def _processor_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _seconds(module: str, *arguments: object) -> float:
    return statistics.median(on_one_core(module, *arguments)[0] for _ in range(5))


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    messages = workload.messages(events[:100_000].drop_columns(workload.LABEL))
    (config := folder / "config.toml").write_text(workload.CONFIGURATION)
    (file := folder / "few.jsonl").write_bytes(b"\n".join(messages[:1000]))
    replay = _seconds("oddwatch", "replay", file, "--out", folder / "out", "--config", config)
    imports = _seconds("timeit", "-n1", "-r1", _IMPORTS)
    print(f"replay of 1,000 rows: {replay:.2f} s, {replay / imports:.1f}× importing the libraries")

    topic, alerts = broker.topic(6), broker.topic()
    broker.send(topic, ((index % 6, value) for index, value in enumerate(messages)))
    kafka = f'brokers = "{broker.address}"\ntopic = "{topic}"\nalerts_topic = "{alerts}"'
    (config := folder / topic / "live.toml").parent.mkdir()
    config.write_text(f"{workload.CONFIGURATION}[metrics]\nport = 0\n[kafka]\n{kafka}")
    command = [sys.executable, "-m", "oddwatch", "run", "--config", str(config)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as oddwatch:
        time.sleep(_SETTLE)
        before = _processor_seconds(oddwatch.pid)
        time.sleep(_WATCH)
        share = (_processor_seconds(oddwatch.pid) - before) / _WATCH
        oddwatch.terminate()
    if oddwatch.returncode:
        raise RuntimeError("oddwatch run failed")
    print(f"run on a silent topic: {share:.1%} of a core")
