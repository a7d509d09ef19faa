"""Processor time for each event in each stage, on the lead of one worker and of three."""

import gc
import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks import workload
from dataflows.sources.kafka.reader import TopicReader
from dataflows.sources.merge import Merger
from dataflows.steps import deduplicate, profile
from dataflows.steps.classify import Classify
from dataflows.steps.decide import Decide
from dataflows.steps.patterns import DetectPatterns
from dataflows.steps.score import Score
from detectors.stream.model import Model
from oddwatch.commands.replay import replay
from oddwatch.replay.request import ReplayRequest
from tests.broker import Broker

_STAGES = {
    "consume and decode": (TopicReader, "read"),
    "shards of ids": (deduplicate.Shard, "__call__"),
    "shards of profiles": (profile.Shard, "__call__"),
    "merge": (Merger, "release"),
    "score": (Score, "__call__"),
    "of which distances": (Model, "measures"),
    "classify": (Classify, "__call__"),
    "patterns": (DetectPatterns, "__call__"),
    "decide": (Decide, "__call__"),
}


def _timed(spent: Counter[str], stage: str, work: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        started = time.thread_time_ns()
        result = work(*arguments)
        spent[stage] += time.thread_time_ns() - started
        return result

    return timed


def _costs(source: str, folder: Path, configuration: str, workers: int) -> Counter[str]:
    (config := folder / "config.toml").write_text(configuration)
    spent: Counter[str] = Counter()
    with ExitStack() as stack, threadpool_limits(1), redirect_stderr(StringIO()):
        for stage, (owner, name) in _STAGES.items():
            stack.enter_context(
                patch.object(owner, name, _timed(spent, stage, getattr(owner, name)))
            )
        started = time.process_time_ns()
        replay(ReplayRequest(source, folder / "out", config, workers=workers))
        spent["in all"] = time.process_time_ns() - started
    read = json.loads((folder / "out" / "summary.json").read_text())["read"]
    return Counter({stage: round(nanoseconds / read) for stage, nanoseconds in spent.items()})


def measure(events: pa.Table, folder: Path, broker: Broker) -> None:
    gc.set_threshold(200_000)  # as the command does
    source = f"kafka://{broker.address}/{workload.filled(broker, workload.messages(events))}"
    for name, configuration, workers in (
        ("one worker", workload.CONFIGURATION, 1),
        ("the lead of three", workload.CONFIGURATION, 3),
        ("one worker with labels", workload.LEARNING, 1),
    ):
        runs = [_costs(source, folder, configuration, workers) for _ in range(3)]
        print(f"{name}, ns an event: {dict(sorted(runs, key=lambda costs: costs['in all'])[1])}")
