"""What broken messages cost in speed, and what a long file costs in memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import workload
from benchmarks.throughput import report, time_replay
from tests.broker import Broker

_LENGTHS = 1_000_000, 10_000_000, 50_000_000


def measure(events: pa.Table, folder: Path, _: Broker) -> None:
    events = events.drop_columns(workload.LABEL)
    count, messages = len(events), workload.messages(events)
    (folder / "config.toml").write_text(workload.CONFIGURATION)
    (file := folder / "events.jsonl").write_bytes(b"\n".join(messages) + b"\n")
    report("clean JSON Lines", count, time_replay(file, folder, count))

    broken = np.random.default_rng(0).choice(count, count // 100, replace=False)
    for row in broken[::2]:
        messages[row] = messages[row][:-20]
    for row in broken[1::2]:
        messages[row] = messages[row][:-1] + b',"TX_AMOUNT":"lots"}'
    file.write_bytes(b"\n".join(messages) + b"\n")
    report("1% broken", count, time_replay(file, folder, count - len(broken)))

    for length in _LENGTHS:
        with file.open("wb") as long:
            for copy in workload.lengthened(events, length):
                long.write(b"\n".join(workload.messages(copy)) + b"\n")
        report(f"{length:,} events", length, time_replay(file, folder, length, repeats=1))
    file.unlink()
