"""Keeps the workers of one host running."""

import itertools
import logging
import math
import time
from collections.abc import Callable

from dataflows.cluster.crew import Crew
from dataflows.cluster.seats import Seat
from dataflows.control import Control
from dataflows.errors import OddwatchError, WorkerLostError
from dataflows.process import on_stop

_MOST_FAILURES, _STEADY = 5, 60  # in a row, each within that many seconds of its start
_GRACE = 5  # seconds that stopped helpers give a lead on another host to stop too
_log = logging.getLogger("oddwatch")


def supervise(work: Callable[[Seat], object], seats: Callable[[int], list[Seat]]) -> None:
    """Run `work` in each of `seats(restarts)` until stopped. If one dies, all start again."""
    control, failures = Control(), 0
    on_stop(control.stop)
    for restarts in itertools.count():
        started, own = time.monotonic(), seats(restarts)
        try:
            with Crew(work, own) as crew:
                _watch(crew, control, leads=own[0].leads)
        except WorkerLostError as loss:
            failures = failures + 1 if time.monotonic() - started < _STEADY else 1
            if control.stopping and own[0].leads:
                raise OddwatchError(f"{loss}; the next start uses the last snapshot") from None
            if failures == _MOST_FAILURES:
                raise OddwatchError(f"{loss}, {failures} times in a row") from None
            _log.error("All workers go back to the last snapshot: %s", loss)
        else:
            if own[0].leads:  # helpers wait for it to come back
                return
        if control.stopping:
            return


def _watch(crew: Crew, control: Control, *, leads: bool) -> None:
    deadline = math.inf
    while not crew.finished and time.monotonic() < deadline:
        if control.stopping and leads:
            crew.ask_to_stop()
        elif control.stopping:
            deadline = min(deadline, time.monotonic() + _GRACE)
        crew.check()
        crew.wait(0.2)
