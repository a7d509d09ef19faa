"""Worker processes that start together and end together."""

import multiprocessing
import multiprocessing.forkserver
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Self

from dataflows.cluster.seats import Seat
from dataflows.errors import OddwatchError, WorkerLostError
from dataflows.process import prepare_process

_CONTEXT = multiprocessing.get_context("forkserver")
_LOST_TOUCH = 75  # the exit status of a worker that only noticed another's end
_LAST_WORDS = 10  # seconds to wait for the worker that knows why


def start_loading() -> None:
    """Workers are forks of one process, which can load the libraries while this one does."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or it would import from the working directory
    _CONTEXT.set_forkserver_preload(["dataflows.cluster.preload"])
    multiprocessing.forkserver.ensure_running()


class Crew:
    """A process for each seat. None outlives this block, or this process."""

    def __init__(self, work: Callable[[Seat], object], seats: Sequence[Seat]) -> None:
        # The sending end stays open here, or an empty pipe would look like a report.
        self._reports, self._report = _CONTEXT.Pipe(duplex=False)
        self._processes = [
            _CONTEXT.Process(target=_work, args=(work, seat, self._report), daemon=True)
            for seat in seats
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
        """Only a lead heeds this, once it has started."""
        self._processes[0].terminate()

    def wait(self, seconds: float) -> bool:
        """Return early if a worker ends. Return whether any was running."""
        if running := [own.sentinel for own in self._processes if own.exitcode is None]:
            wait(running, seconds)
        return bool(running)

    @property
    def finished(self) -> bool:
        """Once the first worker has, the others have nothing left to save."""
        return self._processes[0].exitcode == 0

    def check(self) -> None:
        """Raise the cause if any worker has failed."""
        # One that lost touch knows no cause, so the others get time to end with theirs.
        deadline = time.monotonic() + _LAST_WORDS
        while self._failures() == {_LOST_TOUCH} and self.wait(0.1) and time.monotonic() < deadline:
            pass
        failures = self._failures()
        if self._reports.poll():
            raise self._reports.recv()
        if signals := [-status for status in failures if status < 0]:
            raise WorkerLostError(f"a worker was killed by signal {signals[0]}")
        if failures:
            raise (
                WorkerLostError if failures == {_LOST_TOUCH} else OddwatchError("a worker crashed")
            )

    def _failures(self) -> set[int]:
        return {process.exitcode for process in self._processes if process.exitcode}


def _work(work: Callable[[Seat], object], seat: Seat, report: Connection) -> None:
    prepare_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Bytewax prints each retry
    try:
        work(seat)
    except WorkerLostError:
        sys.exit(_LOST_TOUCH)
    except (OddwatchError, OSError) as error:
        with suppress(BrokenPipeError):
            report.send(error)
        sys.exit(1)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(_LOST_TOUCH)
