"""Kills `oddwatch run` and its broker at seeded moments, and checks that nothing was lost.

`make faults` runs the long form; the tests run a short one.
"""

import itertools
import json
import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer

from dataflows.runtime.snapshots import Snapshots
from oddwatch.simulator.traffic import FIELDS
from tests.broker import PASSWORD, running_broker, wait_for
from tests.live import Live
from tests.replays import as_messages, simulated
from tests.servers import Web, running_postgres

PARTITIONS = 6
BROKEN_EVERY, REPEATED_EVERY = 5003, 7001


def workload(events):
    messages = []
    for index, message in enumerate(as_messages(simulated(events, cards=5000)[list(FIELDS.names)])):
        messages += [message] * (2 if index % REPEATED_EVERY == 1 else 1)
        messages += [b"{broken"] if index % BROKEN_EVERY == 1 else []
    return [(index % PARTITIONS, message) for index, message in enumerate(messages)]


def prepared(broker, folder, postgres, web):
    folder.mkdir()
    live = Live(broker, folder, PARTITIONS)
    more = {
        "alerts": {"rate": 0.002, "file": "alerts.jsonl"},
        "flow": {"batch_size": 2000},
        "webhook": {"url": web.url},
        "postgres": {"url": postgres.url, "password": PASSWORD},
    }
    live.configure(FIELDS.model_dump(), "100ms", more)
    return live


def disturb(live, total, kills, restarts, seed, workers):
    """Each fault comes when the run has got about its share further, or just after a start.

    Each start takes the next number of `workers`.
    """
    chance, counts = random.Random(seed), itertools.cycle(workers)
    faults = ["kill"] * kills + ["restart"] * restarts
    chance.shuffle(faults)
    live.launch("--workers", str(next(counts)))
    for number, fault in enumerate(faults, 1):
        goal = total * (number - chance.random()) / (len(faults) + 1)
        if fault == "kill" and number % 5 == 0:
            time.sleep(chance.uniform(0.5, 2))
        else:
            wait_for(lambda at=goal: _position(live) >= at)
        assert live.processes[-1].poll() is None, live.log()
        if fault == "kill":
            live.stop(signal.SIGKILL)
            live.launch("--workers", str(next(counts)))
        else:
            live.broker.server.kill()
            live.broker.server.start()


def _position(live):
    exposition = live.exposition()
    assert live.processes[-1].poll() is None, live.log()
    return live.sent - live.metric("lag_messages", exposition) if "_ready 1" in exposition else -1


def finish(live, postgres, web):
    """Let it catch up and stop. Return the ids in the file, and those in each other sink."""
    wait_for(lambda: live.metric("ready") == 1 and live.committed() == live.sent, 300)
    wait_for(lambda: live.metric("sink_waiting_alerts") == 0, 300)
    live.stop()
    filed = [alert["alert_id"] for alert in live.filed()]
    assert len(filed) == len(set(filed))
    return set(filed), [
        {a["alert_id"] for a in live.alerts()},
        postgres.alert_ids(),
        web.alert_ids(),
    ]


def saved_state(directory, step):
    return Snapshots(directory / "snapshots").latest()[f"oddwatch.{step}", "all"]


def tally(live):
    """What the saved state has taken in, which no restart can count twice."""
    letters = {json.dumps(json.loads(v)["position"]) for v in live.broker.read(live.dead_topic)}
    windows = saved_state(live.folder / "oddwatch-state", "score")
    return windows["windowed"] + windows["tally"]["count"] + len(windows["first_clocks"]), len(
        letters
    )


def over_a_backlog(broker, folder, postgres, web, *, events, kills, restarts, seed, workers=(1,)):
    messages = workload(events)
    with closing(prepared(broker, folder / "calm", postgres, web)) as calm:
        calm.produce(messages)
        calm.start()
        expected, _ = finish(calm, postgres, web)
    postgres.query("drop table oddwatch_alerts")
    web.requests.clear()
    with closing(prepared(broker, folder / "storm", postgres, web)) as live:
        live.produce(messages)
        disturb(live, len(messages), kills, restarts, seed, workers)
        filed, others = finish(live, postgres, web)
    assert [filed, *others] == [expected] * 4
    assert tally(live) == (events, sum(message == b"{broken" for _, message in messages))
    return len(expected)


def with_a_live_producer(
    broker, folder, postgres, web, *, events, rate, kills, restarts, seed, workers=(1,)
):
    def produce():
        producer = Producer(broker.client | {"enable.idempotence": True})
        for partition, message in messages:
            live.sent += 1
            producer.produce(live.topic, message, partition=partition)
            if live.sent % (rate // 100) == 0:
                time.sleep(0.01)
                while len(producer) > rate:
                    producer.poll(0.01)
        assert producer.flush(60) == 0

    messages = workload(events)
    with closing(prepared(broker, folder / "live", postgres, web)) as live:
        with ThreadPoolExecutor() as pool:
            producing = pool.submit(produce)
            disturb(live, len(messages), kills, restarts, seed, workers)
            filed_by_now = (live.folder / "alerts.jsonl").read_bytes().rpartition(b"\n")[0]
            producing.result()
        filed, others = finish(live, postgres, web)
    assert (live.folder / "alerts.jsonl").read_bytes().startswith(filed_by_now)
    # An alert that a kill caught on its way out may not be raised again, if it was borderline.
    assert all(len(filed ^ sink) <= kills for sink in others)
    assert tally(live) == (events, sum(message == b"{broken" for _, message in messages))
    return len(filed)


def main():
    faults = {"kills": 20, "restarts": 3, "seed": 0, "workers": (1, 2, 1, 3)}
    for run, size in (
        (over_a_backlog, {"events": 1_000_000}),
        (with_a_live_producer, {"events": 300_000, "rate": 3000}),
    ):
        with (
            running_broker() as broker,
            running_postgres() as postgres,
            closing(Web()) as web,
            tempfile.TemporaryDirectory() as folder,
        ):
            alerts = run(broker, Path(folder), postgres, web, **size, **faults)
            print(f"{run.__name__}: {size | faults}: {alerts:,} alerts, nothing lost", flush=True)


if __name__ == "__main__":
    main()
