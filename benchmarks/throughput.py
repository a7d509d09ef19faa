"""Events a second on one core, beside the per-event pipeline, from a file and from Kafka."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import workload
from tests.broker import Broker

_REPEATS = 5
PEERS = ".venv/peers/bin/python"
# The kernel's own figure for a child includes the memory of the parent that forked it.
_WITH_PEAK_MEMORY = """
import atexit, re, runpy, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1]))
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


@dataclass(frozen=True, order=True)
class Timing:
    process: float  # seconds from start to exit
    flow: float  # seconds from the first read to the last write
    megabytes: float


def on_one_core(
    module: str, *arguments: object, python: str = sys.executable
) -> tuple[float, list[str]]:
    core = str(max(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, python, "-c", _WITH_PEAK_MEMORY, module]
    started = time.perf_counter()
    done = subprocess.run([*command, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started, done.stdout.decode().split()


def time_baseline(source: object, folder: Path, *options: str) -> Timing:
    (out := folder / "baseline.jsonl").touch()
    process, (flow, kilobytes) = on_one_core("benchmarks.baseline", source, out, *options)
    return Timing(process, float(flow), int(kilobytes) / 1024)


def time_replay(source: object, folder: Path, events: int, repeats: int = _REPEATS) -> Timing:
    """The median of a few runs, so the first may fill Numba's cache."""
    timings = []
    for _ in range(repeats):
        options = "--out", folder / "out", "--config", folder / "config.toml"
        process, (kilobytes,) = on_one_core("oddwatch", "replay", source, *options)
        summary = json.loads((folder / "out" / "summary.json").read_text())
        if summary["scored"] + summary["warming_up"] != events:
            raise RuntimeError(f"the replay did not score all {events} events")
        timings.append(Timing(process, summary["seconds"], int(kilobytes) / 1024))
    return sorted(timings)[repeats // 2]


def report(name: str, events: int, timing: Timing, baseline: Timing | None = None) -> None:
    line = f"{name:<23} {events / timing.flow:>11,.0f} events/s {timing.megabytes:>5.0f} MB"
    line += f" {timing.process:>6.1f} s with start-up"
    if baseline:
        line += f"   {baseline.flow / timing.flow:.1f}× ({baseline.process / timing.process:.1f}×)"
    print(line, flush=True)


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    events = events.drop_columns(workload.LABEL)
    count, messages = len(events), workload.messages(events)
    (folder / "config.toml").write_text(workload.CONFIGURATION)
    (file := folder / "events.jsonl").write_bytes(b"\n".join(messages) + b"\n")
    report("baseline, JSON Lines", count, baseline := time_baseline(file, folder))
    report("Oddwatch, JSON Lines", count, time_replay(file, folder, count), baseline)
    (folder / "config.toml").write_text(f"{workload.CONFIGURATION}[collective]\ndetectors = []")
    report("  no collective detector", count, time_replay(file, folder, count), baseline)
    (folder / "config.toml").write_text(workload.CONFIGURATION)
    pyarrow.csv.write_csv(events, file := folder / "events.csv")
    report("Oddwatch, CSV", count, time_replay(file, folder, count))
    pyarrow.parquet.write_table(events, file := folder / "events.parquet")
    report("Oddwatch, Parquet", count, time_replay(file, folder, count))

    source = f"{broker.address}/{workload.filled(broker, messages)}"
    report("baseline, Kafka", count, baseline := time_baseline(source, folder))
    report(
        "Oddwatch, Kafka", count, ours := time_replay(f"kafka://{source}", folder, count), baseline
    )
    report("consume and parse only", count, time_baseline(source, folder, "parse"), baseline)
    process, (flow, kilobytes) = on_one_core("benchmarks.peers.quix", source, count, python=PEERS)
    report(
        "Quix Streams, Kafka", count, quix := Timing(process, float(flow), int(kilobytes) / 1024)
    )
    report("Oddwatch against that", count, ours, quix)


def measure_learning(events: pa.Table, folder: Path, _: Broker) -> None:
    count = len(events)
    (folder / "config.toml").write_text(workload.LEARNING)
    (file := folder / "events.jsonl").write_bytes(b"\n".join(workload.messages(events)) + b"\n")
    report("baseline with a forest", count, baseline := time_baseline(file, folder, "learn"))
    report("Oddwatch with learning", count, learning := time_replay(file, folder, count), baseline)
    options = "--out", folder / "out", "--config", folder / "config.toml"
    seconds, (kilobytes,) = min(
        on_one_core("oddwatch", "backtest", file, *options) for _ in range(2)
    )
    times = f"{seconds:.1f} s, {seconds / learning.process:.1f}× that replay"
    print(f"backtest of three models: {times}, {int(kilobytes) / 1024:.0f} MB")
