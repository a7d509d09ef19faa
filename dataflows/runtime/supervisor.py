"""Keeps the workers of one host running."""

import itertools
import logging
import math
import time
from collections.abc import Callable

from dataflows.core.errors import OddwatchError, WorkerLostError
from dataflows.core.stop import StopRequest
from dataflows.runtime.process import on_stop
from dataflows.runtime.processes import WorkerProcesses
from dataflows.runtime.workers import WorkerInfo

_MOST_FAILURES, _STEADY = 5, 60  # in a row, each within that many seconds of its start
_GRACE = 5  # seconds that stopped helpers give a lead on another host to stop too
_log = logging.getLogger("oddwatch")


def supervise(
    work: Callable[[WorkerInfo], object], workers: Callable[[int], list[WorkerInfo]]
) -> None:
    """Run `work` as each of `workers(restarts)` until stopped. If one dies, all start again."""
    stop, failures = StopRequest(), 0
    on_stop(stop.set)
    for restarts in itertools.count():
        started, local = time.monotonic(), workers(restarts)
        try:
            with WorkerProcesses(work, local) as processes:
                _watch(processes, stop, leads=local[0].leads)
        except WorkerLostError as loss:
            failures = failures + 1 if time.monotonic() - started < _STEADY else 1
            if stop.is_set and local[0].leads:
                raise OddwatchError(f"{loss}; the next start uses the last snapshot") from None
            if failures == _MOST_FAILURES:
                raise OddwatchError(f"{loss}, {failures} times in a row") from None
            _log.error("All workers go back to the last snapshot: %s", loss)
        else:
            if local[0].leads:  # helpers wait for it to come back
                return
        if stop.is_set:
            return


def _watch(processes: WorkerProcesses, stop: StopRequest, *, leads: bool) -> None:
    deadline = math.inf
    while not processes.finished and time.monotonic() < deadline:
        if stop.is_set and leads:
            processes.ask_to_stop()
        elif stop.is_set:
            deadline = min(deadline, time.monotonic() + _GRACE)
        processes.check()
        processes.wait(0.2)
