"""Worker processes that start together and end together."""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import threading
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
        self._reports, report = _CONTEXT.Pipe(duplex=False)
        self._processes = [
            _CONTEXT.Process(target=_work, args=(work, seat, report), daemon=True) for seat in seats
        ]
        self._report = report  # kept open, so that an empty pipe does not look like a report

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
        """Only a lead heeds this."""
        self._processes[0].terminate()

    def wait(self, seconds: float) -> None:
        """Return early if a worker ends."""
        if running := [own.sentinel for own in self._processes if own.exitcode is None]:
            wait(running, seconds)

    @property
    def finished(self) -> bool:
        """Once the first worker has, the others have nothing left to save."""
        return self._processes[0].exitcode == 0

    def check(self) -> None:
        """Raise the cause if any worker has failed."""
        while _LOST_TOUCH in (statuses := self._statuses()) and None in statuses:
            if statuses - {None, 0, _LOST_TOUCH}:
                break
            before = [process.exitcode for process in self._processes]
            self.wait(_LAST_WORDS)
            if before == [process.exitcode for process in self._processes]:
                break
        if self._reports.poll():
            raise self._reports.recv()
        for status in sorted(filter(None, statuses)):
            if status < 0:
                raise WorkerLostError(f"a worker was killed by signal {-status}")
            if status != _LOST_TOUCH:
                raise OddwatchError("a worker crashed")
            raise WorkerLostError("the connection to a worker was lost")

    def _statuses(self) -> set[int | None]:
        return {process.exitcode for process in self._processes}


def _work(work: Callable[[Seat], object], seat: Seat, report: Connection) -> None:
    prepare_process()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Ctrl-C and service managers signal every process, but only the lead can end the flow cleanly.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, (lambda *_: os._exit(0)) if seat.leads else signal.SIG_IGN)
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
