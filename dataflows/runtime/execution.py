"""Runs a dataflow through Bytewax's entry point: alone, or as one worker of a cluster."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import bytewax.operators as op
from bytewax.recovery import RecoveryConfig
from bytewax.run import cli_main

from dataflows.core.errors import OddwatchError, WorkerLostError
from dataflows.core.stop import StopRequest
from dataflows.runtime import links
from dataflows.runtime.operators import FlowBuilder
from dataflows.runtime.process import stopping_on_signals
from dataflows.runtime.routing import OneItem

_log = logging.getLogger("oddwatch")


@dataclass(frozen=True)
class Recovery:
    """Where the snapshots are, and the microseconds between two."""

    folder: Path
    interval: int


@dataclass(frozen=True)
class ClusterHooks:
    """Checks that a worker makes on its way into a cluster. Either may raise."""

    while_connecting: Callable[[], None] = lambda: None
    when_connected: Callable[[], None] = lambda: None


def execute(
    builder: FlowBuilder, stop: StopRequest, recovery: Recovery | None, hooks: ClusterHooks
) -> None:
    """Run until the source ends. On the lead, SIGINT and SIGTERM set `stop`."""
    worker, options = builder.worker, dict[str, Any]()
    if recovery:
        # Every worker needs a folder, but the lead's must be the only one with a database.
        folder = recovery.folder if worker.leads else Path(__file__).parent
        options["recovery_config"] = RecoveryConfig(folder)
        options["epoch_interval"] = timedelta(microseconds=recovery.interval)
    with stopping_on_signals(stop if worker.leads else None), builder.failures.reporting():
        if worker.count > 1:
            _execute_in_cluster(builder, stop, hooks, options)
            return
        try:
            cli_main(builder.flow, **options)
        except BaseException as error:  # a Rust panic is no Exception
            if recovery is None:
                raise
            # Errors of our own take this one's place, so what is left is the store of snapshots.
            raise OddwatchError(
                f"cannot use the snapshots in {recovery.folder}. Check the disk and start again. "
                f"Bytewax says: {str(error).strip().splitlines()[-1]}"
            ) from None


def _execute_in_cluster(
    builder: FlowBuilder, stop: StopRequest, hooks: ClusterHooks, options: dict[str, Any]
) -> None:
    worker, ending = builder.worker, Future[None]()
    op.input("handshake", builder.flow, handshake := _Handshake(builder, hooks))
    by_index = sorted(range(worker.count), key=worker.index_of)
    options["addresses"] = ["{}:{}".format(*worker.addresses[number]) for number in by_index]

    def run() -> None:
        links.await_turn(worker)
        try:
            cli_main(builder.flow, process_id=worker.index_of(worker.number), **options)
            ending.set_result(None)
        except BaseException:  # errors of our own take its place, so a link was lost
            ending.set_exception(WorkerLostError())

    # Bytewax can wait for another worker without end, and hears no signal meanwhile.
    threading.Thread(target=run, daemon=True).start()
    while not (wait([ending], 0.1).done or handshake.is_done):
        hooks.while_connecting()
        if stop.is_set:
            return
    linked_at = time.monotonic()
    while worker.across_hosts and not wait([ending], 1).done:
        if links.all_linked(worker):
            linked_at = time.monotonic()
        elif time.monotonic() - linked_at > links.SILENCE:  # at a clean end, too, links close first
            raise WorkerLostError
    ending.result()


class _Handshake(OneItem):
    """Bytewax builds a source on each worker once all are connected, and before any item moves."""

    def __init__(self, builder: FlowBuilder, hooks: ClusterHooks) -> None:
        self._builder, self._hooks, self.is_done = builder, hooks, False

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Any:
        worker = self._builder.worker
        with self._builder.failures.recording():
            (links.enable_keepalive if worker.across_hosts else links.require_own_peers)(worker)
            self._hooks.when_connected()
        self.is_done = True
        if worker.across_hosts and worker.is_first_on_host:
            _log.info("All %d workers are connected", worker_count)
        return super().build(step_id, worker_index, worker_count)
