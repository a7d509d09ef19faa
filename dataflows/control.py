"""Stopping a flow on request, and learning why one failed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from dataflows.cluster.seats import Seat
from dataflows.process import STOP_SIGNALS
from dataflows.vitals import Vitals

_STDERR = 2
Item = TypeVar("Item")


class Control:
    """Shared by a flow's source, its sinks and whoever runs it."""

    def __init__(self, seat: Seat | None = None) -> None:
        self.seat = seat or Seat()
        self.stopping = False  # once set, the source ends, so that state is saved
        self.connected = False  # to all other workers
        self.in_flight = 0  # batches that have been read, but not yet written
        self.vitals = (
            Vitals(start_up="waiting for the other workers") if self.seat.across_hosts else Vitals()
        )
        self._failure: Exception | None = None

    def stop(self, *_: object) -> None:
        self.stopping = True

    def landed(self, outcome: Item) -> Item:
        self.in_flight -= 1
        return outcome

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Wrap our code in the flow: Bytewax buries its errors, and in a cluster can lose them."""
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error
            raise  # it has to pass through Bytewax, so that no snapshot is taken

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap the whole run: signals stop it gently, and a failure comes out as itself.

        Bytewax prints a Rust panic for every failure before raising it, so descriptor 2 is muted.
        """
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {
            number: signal.signal(number, self.stop)
            for number in STOP_SIGNALS
            if on_main_thread and self.seat.leads
        }
        audible = os.dup(_STDERR)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            os.dup2(audible, _STDERR)
            os.close(audible)
            if self._failure is not None:
                raise self._failure from None
