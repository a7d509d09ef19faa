"""Memory with ten million cards, and what saving and restoring a million of them costs."""

import re
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import workload
from tests.broker import Broker, wait_for
from tests.live import Live
from tests.replays import PAYMENT_FIELDS, START

_EVENTS, _LIVE_CARDS = 10_000_000, 1_000_000
_PAYMENT = b'{"id":%d,"time":%d,"card":"c%d","merchant":"m%d","amount":%.2f}'


def _filled(broker: Broker, cards: np.ndarray) -> str:
    random = np.random.default_rng(0)
    merchants, amounts = random.integers(10_000, size=_EVENTS), random.lognormal(4, 0.5, _EVENTS)
    rows = enumerate(zip(cards.tolist(), merchants.tolist(), amounts.tolist(), strict=True))
    return workload.filled(broker, (_PAYMENT % (i, START + i // 10, *row) for i, row in rows))


def _drained(live: Live, topic: str, interval: str) -> float:
    live.configure(PAYMENT_FIELDS, interval, {"alerts": {}}, topic=topic)
    return workload.drain(live, _EVENTS)[0]


def measure(_: pa.Table, folder: Path, broker: Broker) -> None:
    def new(name: str) -> closing[Live]:
        (folder / name).mkdir()
        return closing(Live(broker, folder / name))

    with new("distinct") as live:
        _drained(live, _filled(broker, np.arange(_EVENTS)), "10s")
        status = Path(f"/proc/{live.processes[-1].pid}/status").read_text()
        peak, disk = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]), live.metric("state_bytes")
        print(f"{_EVENTS:,} distinct cards: peak {peak / 1024:.0f} MB, state {disk / 2**20:.0f} MB")

    topic = _filled(broker, np.random.default_rng(1).integers(_LIVE_CARDS, size=_EVENTS))
    speeds: dict[str, list[float]] = {"1w": [], "10s": []}
    for number, interval in enumerate([*speeds] * 3):
        with new(f"live-{number}") as live:
            speeds[interval].append(_drained(live, topic, interval))
    without, saving = map(np.median, speeds.values())
    print(f"{_LIVE_CARDS:,} live cards: {saving:,.0f} events/s, {without:,.0f} without snapshots")

    with closing(live):
        live.start()
        wait_for(lambda: live.metric("lag_messages") == 0)
        live.stop()
        started = time.perf_counter()
        live.start()
        live.broker.send(topic, [(0, _PAYMENT % (_EVENTS, START + _EVENTS, 0, 0, 1))])
        live.await_read(1)
        print(f"from a restart to the next event's score: {time.perf_counter() - started:.1f} s")
