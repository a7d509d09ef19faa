"""One sliding window on Quix Streams. It prints its seconds from first event to last.

Usage: python -m benchmarks.peers.quix_window BROKERS/TOPIC EVENTS

The messages are keyed by card already, and there is no changelog topic, which both flatter it.
"""

import sys
import tempfile
import time
from datetime import timedelta
from typing import Any

from quixstreams.dataframe.windows import Sum

from benchmarks.peers.quix_application import application


def main() -> None:
    (brokers, name), count = sys.argv[1].split("/"), int(sys.argv[2])
    started: list[float] = []

    def milliseconds(event: dict[str, Any], *_: object) -> int:
        if not started:
            started.append(time.perf_counter())
        return int(event["time"] * 1000)

    with tempfile.TemporaryDirectory() as state:
        app = application(brokers, name, state, changelog=False)
        events = app.dataframe(app.topic(name, timestamp_extractor=milliseconds))
        events.sliding_window(timedelta(days=1)).agg(spent=Sum("amount")).current()
        app.run(count=count, collect=False)
    print(time.perf_counter() - started[0])


if __name__ == "__main__":
    main()
