"""Runs a job: to its end, or live with recovery; alone, or as one worker of a cluster."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from bytewax.recovery import RecoveryConfig
from bytewax.testing import run_main

from dataflows.cluster.crew import Crew
from dataflows.cluster.member import take_part
from dataflows.cluster.seats import Seat
from dataflows.control import Control
from dataflows.errors import OddwatchError, WorkerLostError
from dataflows.flow import Job, build_flow
from dataflows.layout import Layout
from dataflows.settings import Settings

_STORAGE_TROUBLE = r"database or disk is full|disk I/O error|malformed|not a database"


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
    flow = build_flow(job, durable="recovery_config" in options)
    if job.control.seat.workers == 1:
        run_main(flow, **options)
    else:
        take_part(flow, job.control, check, **options)
