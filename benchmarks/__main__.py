"""Every speed benchmark.

Usage: python -m benchmarks DATA_FOLDER [library, audit or a name below]...
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    audit,
    features,
    inputs,
    latency,
    library,
    overheads,
    shapes,
    stages,
    state,
    throughput,
    workers,
    workload,
)
from tests.broker import running_broker


def main(data: str, *chosen: str) -> None:
    if not chosen or "library" in chosen:
        library.measure()
    if not chosen or "audit" in chosen:
        audit.measure()
    flows = {
        "throughput": throughput.measure,
        "features": features.measure,
        "inputs": inputs.measure,
        "learning": throughput.measure_learning,
        "latency": partial(latency.measure, rate=50_000),
        "learning-latency": partial(latency.measure, rate=20_000, learning=True),
        "overheads": overheads.measure,
        "shapes": shapes.measure,
        "classifiers": shapes.measure_classifiers,
        "state": state.measure,
        "workers": workers.measure,
        "stages": stages.measure,
    }
    if wanted := [measure for name, measure in flows.items() if not chosen or name in chosen]:
        events = workload.table(Path(data))
        with running_broker() as broker, tempfile.TemporaryDirectory() as folder:
            for measure in wanted:
                measure(events, Path(folder), broker)


if __name__ == "__main__":
    main(*sys.argv[1:])
