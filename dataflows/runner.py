"""Runs a job: to its end on one or more workers, or live with recovery."""

import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from bytewax.recovery import RecoveryConfig
from bytewax.testing import cluster_main, run_main

from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.flow import Job, build_flow

# Bytewax holds a source back only at the end of an epoch, so this bounds the queues.
_CLUSTER_EPOCH = timedelta(milliseconds=100)


def run_live(job: Job, recovery: RecoveryConfig) -> None:
    """Run until stopped, going on from the saved state."""
    interval = timedelta(microseconds=job.settings.state.snapshot_interval)
    with job.control.running():
        try:
            flow = build_flow(job, durable=True)
            run_main(flow, epoch_interval=interval, recovery_config=recovery)
        except BaseException as error:  # a Rust panic is no Exception
            if trouble := re.search(
                r"database or disk is full|disk I/O error|malformed|not a database", str(error)
            ):
                directory = job.settings.state.directory
                raise OddwatchError(
                    f"cannot use the snapshots in {directory}: {trouble[0]}. "
                    "Check the disk and start again"
                ) from None
            raise


def run_to_end(job: Job, workers: int = 1) -> None:
    """Run until the source ends, keeping no state. This process reads and writes."""
    with tempfile.TemporaryDirectory(prefix="oddwatch-") as scratch, job.control.running():
        job = replace(job, settings=job.settings.changed("state", directory=Path(scratch)))
        if workers == 1:
            run_main(build_flow(job, durable=False))
            return
        addresses = _free_addresses(workers)
        shared = replace(job, source=None, sinks=dict.fromkeys(job.sinks), control=Control())
        spawn = multiprocessing.get_context("spawn")
        helpers = [
            spawn.Process(target=_help, args=(shared, addresses, index), daemon=True)
            for index in range(1, workers)
        ]
        try:
            for helper in helpers:
                helper.start()
            _work(job, addresses, 0)
        except BaseException:  # Bytewax reports a lost connection as a Rust panic
            for helper in helpers:
                helper.join(1)
                if (code := helper.exitcode or 0) < 0:
                    raise OddwatchError(f"a worker was killed by signal {-code}") from None
            raise
        finally:
            for helper in helpers:
                helper.kill()


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def _help(job: Job, addresses: list[str], index: int) -> None:
    # Ctrl-C reaches every process, but only the reader can end the flow cleanly.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Bytewax prints each retry
    _work(job, addresses, index)


def _work(job: Job, addresses: list[str], index: int) -> None:
    cluster_main(build_flow(job, durable=False), addresses, index, epoch_interval=_CLUSTER_EPOCH)
