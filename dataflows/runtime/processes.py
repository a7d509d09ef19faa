"""Worker processes that start together and end together."""

from __future__ import annotations

import multiprocessing
import multiprocessing.forkserver
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING, Self

from dataflows.core.errors import OddwatchError, WorkerLostError
from dataflows.runtime.process import prepare_process

if TYPE_CHECKING:  # the command starts the loading before it imports Bytewax
    from dataflows.runtime.workers import WorkerInfo

_CONTEXT = multiprocessing.get_context("forkserver")
_LINK_LOST = 75  # the exit status of a worker that only noticed another's end
_CAUSE_TIMEOUT = 10  # seconds to wait for the worker that knows why


def start_loading() -> None:
    """Start the process that workers are forked from, so that it loads while this one does."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or it would import from the working directory
    _CONTEXT.set_forkserver_preload(["dataflows.runtime.preload"])
    multiprocessing.forkserver.ensure_running()


class WorkerProcesses:
    """Runs a process for each worker. None outlives this block, or this process."""

    def __init__(self, work: Callable[[WorkerInfo], object], workers: Sequence[WorkerInfo]) -> None:
        # The sending end stays open here, or an empty pipe would look like a report.
        self._reports, self._report = _CONTEXT.Pipe(duplex=False)
        self._processes = [
            _CONTEXT.Process(target=_work, args=(work, worker, self._report), daemon=True)
            for worker in workers
        ]

    def __enter__(self) -> Self:
        start_loading()
        for process in self._processes:
            process.start()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()

    def ask_to_stop(self) -> None:
        """Send SIGTERM to the first worker. Only a lead that has started heeds it."""
        self._processes[0].terminate()

    def wait(self, seconds: float) -> bool:
        """Return early if a worker ends. Return whether any was running."""
        if running := [process.sentinel for process in self._processes if process.exitcode is None]:
            wait(running, seconds)
        return bool(running)

    @property
    def finished(self) -> bool:
        """Whether the first worker has ended cleanly, so that the others have nothing to save."""
        return self._processes[0].exitcode == 0

    def check(self) -> None:
        """Raise the cause if any worker has failed."""
        # A worker that lost its link knows no cause, so the others get time to end with theirs.
        deadline = time.monotonic() + _CAUSE_TIMEOUT
        while self._failures() == {_LINK_LOST} and self.wait(0.1) and time.monotonic() < deadline:
            pass
        failures = self._failures()
        if self._reports.poll():
            raise self._reports.recv()
        if signals := [-status for status in failures if status < 0]:
            raise WorkerLostError(f"a worker was killed by signal {signals[0]}")
        if failures:
            raise (
                WorkerLostError if failures == {_LINK_LOST} else OddwatchError("a worker crashed")
            )

    def _failures(self) -> set[int]:
        return {process.exitcode for process in self._processes if process.exitcode}


def _work(work: Callable[[WorkerInfo], object], worker: WorkerInfo, report: Connection) -> None:
    prepare_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Bytewax prints each retry
    try:
        work(worker)
    except WorkerLostError:
        sys.exit(_LINK_LOST)
    except (OddwatchError, OSError) as error:
        with suppress(BrokenPipeError):
            report.send(error)
        sys.exit(1)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(_LINK_LOST)
