"""Runs a flow as one worker of a cluster."""

import re
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from bytewax.dataflow import Dataflow
from bytewax.testing import cluster_main

from dataflows.cluster.links import SILENCE, all_linked, await_turn
from dataflows.control import Control
from dataflows.errors import WorkerLostError

_LINK_TROUBLE = r"/communication/src/|timely communication|thread panic"


def take_part(flow: Dataflow, control: Control, check: Callable[[], None], **options: Any) -> None:
    """`check` may raise, to end the wait for the other workers."""
    seat = control.seat
    places = sorted(range(seat.workers), key=seat.index_of)
    addresses = ["{}:{}".format(*seat.addresses[number]) for number in places]
    ending: Future[None] = Future()

    def run() -> None:
        await_turn(seat)
        try:
            ending.set_result(cluster_main(flow, addresses, seat.index_of(seat.number), **options))
        except BaseException as error:  # a Rust panic is no Exception
            lost = re.search(_LINK_TROUBLE, str(error))
            ending.set_exception(WorkerLostError() if lost else error)

    sys.excepthook = _hide_panics
    # Bytewax can wait for another worker without end, and hears no signal meanwhile.
    threading.Thread(target=run, daemon=True).start()
    while not (wait([ending], 0.1).done or control.connected):
        check()
        if control.stopping:
            return
    linked_at = time.monotonic()
    while seat.across_hosts and not wait([ending], 1).done:
        if all_linked(seat):
            linked_at = time.monotonic()
        elif time.monotonic() - linked_at > SILENCE:  # at a clean end, too, links close first
            raise WorkerLostError
    ending.result()


def _hide_panics(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """After a failure, each of Bytewax's threads has its own panic printed through this hook."""
    if "panicked at" not in str(error):
        sys.__excepthook__(kind, error, trace)
