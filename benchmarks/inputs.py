"""What broken messages cost in speed, and what a long file costs in memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import workload
from benchmarks.throughput import on_one_core, report, time_replay
from tests.broker import Broker

_COPIES = 10


def measure(events: pa.Table, folder: Path, _: Broker) -> None:
    events = events.drop_columns(workload.LABEL)
    count, messages = len(events), workload.messages(events)
    (config := folder / "config.toml").write_text(workload.CONFIGURATION)
    (file := folder / "events.jsonl").write_bytes(b"\n".join(messages) + b"\n")
    report("clean JSON Lines", count, time_replay(file, folder, count))

    broken = np.random.default_rng(0).choice(count, count // 100, replace=False)
    for row in broken[::2]:
        messages[row] = messages[row][:-20]
    for row in broken[1::2]:
        messages[row] = messages[row][:-1] + b',"TX_AMOUNT":"lots"}'
    file.write_bytes(b"\n".join(messages) + b"\n")
    report("1% broken", count, time_replay(file, folder, count - len(broken)))

    times = events["TX_DATETIME"].cast(pa.timestamp("s")).to_numpy()
    with file.open("wb") as long:
        for copy in range(_COPIES):
            later = pa.array(np.datetime_as_string(times + copy * np.ptp(times), "s"))
            ids = pa.array(np.arange(count) + copy * count)
            moved = events.set_column(0, "TRANSACTION_ID", ids).set_column(1, "TX_DATETIME", later)
            long.write(b"\n".join(workload.messages(moved)) + b"\n")
    options = "--out", folder / "out", "--config", config
    seconds, (kilobytes,) = on_one_core("oddwatch", "replay", file, *options)
    print(f"{_COPIES} times as long: {seconds:.0f} s, {int(kilobytes) / 1024:.0f} MB")
