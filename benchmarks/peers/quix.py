"""The per-event pipeline on Quix Streams. It prints its seconds from first event to last.

Usage: python -m benchmarks.peers.quix BROKERS/TOPIC EVENTS

Profiles stay in memory. Quix's own state would add RocksDB and a topic for each `group_by`, so this
is the fastest that it can be.
"""

import sys
import tempfile
import time

from river import anomaly, preprocessing

from benchmarks.peers.quix_application import application
from benchmarks.per_event import Event, Profile, decode, profiler


def main() -> None:
    (brokers, name), count = sys.argv[1].split("/"), int(sys.argv[2])
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    fields = {"CUSTOMER_ID": profiler("card"), "TERMINAL_ID": profiler("merchant")}
    profiles: dict[tuple[str, int], Profile] = {}
    started: list[float] = []

    def score(event: Event) -> float:
        if not started:
            started.append(time.perf_counter())
        for field, update in fields.items():
            key = field, event[field]
            profiles[key], _ = update(profiles.get(key), event)
        value = model.score_one(event["features"])
        model.learn_one(event["features"])
        return value

    with tempfile.TemporaryDirectory() as state:
        app = application(brokers, name, state)
        app.dataframe(app.topic(name, value_deserializer="bytes")).apply(decode).apply(score)
        app.run(count=count, collect=False)
    print(time.perf_counter() - started[0])


if __name__ == "__main__":
    main()
