"""Runs a job: to its end, or live with recovery; alone, or as one worker of a cluster."""

import re
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from bytewax.recovery import RecoveryConfig
from bytewax.testing import cluster_main, run_main

from dataflows.cluster.crew import Crew
from dataflows.cluster.links import await_turn
from dataflows.cluster.seats import Seat
from dataflows.control import Control
from dataflows.errors import OddwatchError, WorkerLostError
from dataflows.flow import Job, build_flow
from dataflows.layout import Layout
from dataflows.settings import Settings

_STORAGE_TROUBLE = r"database or disk is full|disk I/O error|malformed|not a database"
_LINK_TROUBLE = r"/communication/src/|timely communication|thread panic"


def run_live(job: Job, recovery: RecoveryConfig) -> None:
    """Run until stopped, going on from the saved state."""
    interval = timedelta(microseconds=job.settings.state.snapshot_interval)
    with job.control.running():
        try:
            _work(job, epoch_interval=interval, recovery_config=recovery)
        except BaseException as error:  # a Rust panic is no Exception
            if trouble := re.search(_STORAGE_TROUBLE, str(error)):
                directory = job.settings.state.directory
                raise OddwatchError(
                    f"cannot use the snapshots in {directory}: {trouble[0]}. "
                    "Check the disk and start again"
                ) from None
            raise


def run_to_end(job: Job, helpers: list[Seat]) -> None:
    """Run until the source ends, keeping no state. This process leads."""
    with tempfile.TemporaryDirectory(prefix="oddwatch-") as scratch:
        job = replace(job, settings=job.settings.changed("state", directory=Path(scratch)))
        if not helpers:
            with job.control.running():
                _work(job)
            return
        help_out = partial(_help, job.settings, job.layout, [*job.sinks])
        with job.control.running(), Crew(help_out, helpers) as crew:
            try:
                _work(job, crew.check)
            except WorkerLostError:
                crew.wait(1)
                crew.check()
                raise


def _help(settings: Settings, layout: Layout, sinks: list[str], seat: Seat) -> None:
    job = Job(settings, layout, None, dict.fromkeys(sinks), Control(seat))
    with job.control.running():
        _work(job)


def _work(job: Job, check: Callable[[], None] = lambda: None, **options: Any) -> None:
    flow, seat = build_flow(job, durable="recovery_config" in options), job.control.seat
    if seat.workers == 1:
        run_main(flow, **options)
        return
    places = sorted(range(seat.workers), key=seat.index_of)
    addresses = ["{}:{}".format(*seat.addresses[number]) for number in places]
    ending: Future[None] = Future()

    def take_part() -> None:
        await_turn(seat)
        try:
            ending.set_result(cluster_main(flow, addresses, seat.index_of(seat.number), **options))
        except BaseException as error:
            ending.set_exception(error)

    sys.excepthook = _hide_panics
    # Bytewax waits for the other workers without end, and hears no signal meanwhile.
    threading.Thread(target=take_part, daemon=True).start()
    while not wait([ending], 0.1).done:
        if not job.control.connected:
            check()
            if job.control.stopping:
                return
    try:
        ending.result()
    except BaseException as error:  # a Rust panic is no Exception
        if re.search(_LINK_TROUBLE, str(error)):
            raise WorkerLostError("the connection to a worker was lost") from None
        raise


def _hide_panics(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """After a failure, each of Bytewax's threads has its own panic printed through this hook."""
    if "panicked at" not in str(error):
        sys.__excepthook__(kind, error, trace)
