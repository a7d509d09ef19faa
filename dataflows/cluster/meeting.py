"""What a worker does once it has reached all the others."""

import hashlib
import logging
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow, Stream
from bytewax.outputs import DynamicSink, StatelessSinkPartition

from dataflows.cluster.links import probe_links
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.state.directory import TERMS
from dataflows.state.folder import write_whole

_log = logging.getLogger("oddwatch")


def meet(flow: Dataflow, last: Stream[Any], settings: Settings, control: Control) -> None:
    """Call when `flow` is otherwise complete."""
    seat = control.seat
    terms = Terms(flow, settings) if seat.across_hosts else None
    if terms and seat.leads:
        terms.publish()
    op.output("meet", last, _Meeting(control, terms))


@dataclass(frozen=True)
class _Meeting(DynamicSink[object]):
    """It writes nothing. Bytewax builds a sink on each worker after connecting, before any item."""

    control: Control
    terms: "Terms | None"

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Nowhere":
        with self.control.watching():
            if self.terms:
                probe_links(self.control.seat)
                self.terms.check()
        self.control.connected = True
        if self.terms and self.control.seat.heads_host:
            _log.info("All %d workers are connected", worker_count)
        return _Nowhere()


class _Nowhere(StatelessSinkPartition[object]):
    def write_batch(self, items: list[object]) -> None:
        pass


class Terms:
    """What hosts must agree on. The lead leaves a digest in the state, which all must share."""

    def __init__(self, flow: Dataflow, settings: Settings) -> None:
        self._path = settings.state.directory / TERMS
        shared = {"events", "derived", "rules", "input", "profiles", "flow", "cluster"}
        agreed = (
            version("oddwatch"),
            [step.step_id for step in flow.substeps],
            settings.model_dump_json(include=shared),
            settings.kafka.topic,
            settings.registry.url is None,
        )
        self._digest = hashlib.sha256(repr(agreed).encode()).hexdigest().encode()

    def publish(self) -> None:
        write_whole(self._path, self._digest)

    def check(self) -> None:
        if not self._path.exists():
            raise OddwatchError(
                f"{self._path.parent} is not the lead's state.directory; all hosts must share it"
            )
        if self._path.read_bytes() != self._digest:
            raise OddwatchError(
                "this host and the lead differ in their configuration or version of Oddwatch"
            )
