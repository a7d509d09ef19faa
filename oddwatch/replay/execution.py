"""Runs a job to the end of its source, keeping no state."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from dataflows.core.errors import WorkerLostError
from dataflows.flow import Job, run
from dataflows.runtime.execution import ClusterHooks
from dataflows.runtime.processes import WorkerProcesses
from dataflows.runtime.workers import WorkerInfo, on_loopback


def run_to_end(job: Job, workers: int) -> None:
    """This process leads, and starts the other workers."""
    with tempfile.TemporaryDirectory(prefix="oddwatch-") as scratch:
        job = replace(job, settings=job.settings.changed("state", directory=Path(scratch)))
        if workers == 1:
            run(job)
            return
        lead, *helpers = on_loopback(workers)
        source, sinks = replace(job.source, open_merge=None), dict.fromkeys(job.sinks)
        help_out = partial(_help, replace(job, source=source, sinks=sinks, controls=None))
        with WorkerProcesses(help_out, helpers) as processes:
            try:
                run(replace(job, worker=lead), ClusterHooks(while_connecting=processes.check))
            except WorkerLostError:
                processes.wait(1)
                processes.check()  # a helper may know the cause
                raise


def _help(job: Job, worker: WorkerInfo) -> None:
    run(replace(job, worker=worker))
