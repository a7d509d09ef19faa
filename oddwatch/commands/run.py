"""`oddwatch run`: live monitoring of a topic."""

import logging
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dataflows.controls.current import ConfigurationFile, Controls
from dataflows.core.batches import Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.protocols import Writer
from dataflows.core.stop import StopRequest
from dataflows.runtime.process import on_stop
from dataflows.runtime.supervisor import supervise
from dataflows.runtime.workers import WorkerInfo, on_host, on_loopback
from dataflows.settings import Settings, load_settings
from dataflows.settings.operation import ClusterSettings
from dataflows.state.directory import preview
from dataflows.state.model_file import load_models
from oddwatch.console.counts import RunCounts
from oddwatch.console.terminal import say
from oddwatch.inputs.fields import settle_fields
from oddwatch.inputs.location import Location
from oddwatch.live.wiring import assist, monitor

_log = logging.getLogger("oddwatch")


def _live_settings(config: Path | None) -> Settings:
    # Labels in a column or a file are known only afterwards, so only a replay can use them.
    settings = load_settings(config).changed("labels", column=None, file=None)
    if not (settings.events.numeric or settings.events.textual):
        # A guess could come out differently at the next start, and no longer fit the state.
        raise OddwatchError(
            "`run` needs the fields under [events]. To get them: "
            "oddwatch init kafka://HOST:PORT/TOPIC > oddwatch.toml"
        )
    return settings


def check(config: Path | None) -> None:
    """Read the configuration and its files, and say what a start would do to the state."""
    settings = _live_settings(config)
    schema = settings.feature_schema(timed=True)
    Controls(settings, schema)
    load_models(settings, schema)
    say("\n".join(["The configuration is valid.", *preview(settings)]))


def run(config: Path | None, workers: int, host: str | None, *, accept_gap: bool) -> None:
    settings = _live_settings(config)
    work = partial(_work, settings, config, accept_gap=accept_gap)
    if workers == 1 and host is None and not settings.cluster.workers:
        work(WorkerInfo())
        return
    _start_log()
    supervise(work, _local_workers(settings.cluster, workers, host))


def _local_workers(
    cluster: ClusterSettings, workers: int, host: str | None
) -> Callable[[int], list[WorkerInfo]]:
    hosts = ", ".join(dict.fromkeys(name for name, _ in cluster.addresses))
    if not hosts:
        if host is not None:
            raise OddwatchError("--host needs the addresses of all workers in cluster.workers")
        return partial(on_loopback, workers)
    if workers > 1:
        raise OddwatchError("cluster.workers already says how many workers; leave out --workers")
    if host is None or host not in dict(cluster.addresses):
        raise OddwatchError(f"--host must say which host of cluster.workers this is: {hosts}")
    return partial(on_host, host, cluster.addresses)


def _start_log() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _log.setLevel(logging.INFO)  # ours alone: at that level, the HTTP client logs secret URLs


def _work(settings: Settings, config: Path | None, worker: WorkerInfo, *, accept_gap: bool) -> None:
    _start_log()
    totals, stop = RunCounts(), StopRequest()
    observers = {"totals": totals, "log": _StateLog()}
    if not worker.leads:
        assist(settings, observers, worker)
        return
    # Before the flow there is nothing to save; after it, a repeated signal must not cut in.
    on_stop(lambda *_: stop.is_set or os._exit(0))
    settle_fields(location := Location(settings, None))
    followed = ConfigurationFile(config, partial(_live_settings, config)) if config else None
    monitor(
        settings,
        observers,
        worker,
        stop,
        accept_gap=accept_gap,
        present=location.field_names,
        configuration=followed,
    )
    say(f"Stopped, with the state saved. {totals}")


class _StateLog(Writer):
    """Logs changes of state. Alerts about events name entities, so they stay out of logs."""

    def __init__(self) -> None:
        self._warm: bool | None = None
        self._proved = False

    def write(self, outcome: Outcome) -> None:
        if self._warm != (warm := outcome.status.warm_up_left == 0):
            self._warm = warm
            left = f"Warming up: scoring starts after {outcome.status.warm_up_left} more events"
            _log.info("Scoring" if warm else left)
        if (learning := outcome.status.learning) and bool(learning.deciding) != self._proved:
            self._proved = bool(learning.deciding)
            _log.info("The %s decides from now on", "classifier" if self._proved else "distance")
        for alert in outcome.alerts:
            if "window" in alert:
                _log.warning("Window %d: %s", alert["window"], alert["message"])
            elif alert["kind"] == "storm":
                stage = "is over" if alert["ended"] else "is under way"
                _log.warning("A storm of alerts %s: %d flagged events", stage, alert["flagged"])
