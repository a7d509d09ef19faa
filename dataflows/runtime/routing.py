"""Finds the worker to which Bytewax sends a key, by trying it on threads."""

from dataclasses import dataclass
from functools import cache

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main


@cache
def owner_of(key: str, workers: int) -> int:
    """Return the index of the worker that runs a keyed step for `key`."""
    flow, receivers = Dataflow("routing"), list[int]()
    keyed = op.key_on("key", op.input("input", flow, OneItem()), lambda _: key)
    routed = op.stateful_map("route", keyed, lambda _, item: (None, item))
    op.output("output", routed, _Receivers(receivers))
    cli_main(flow, workers_per_process=workers)
    return receivers[0]


class OneItem(DynamicSource[None]):
    """A source that gives one item on each worker."""

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_OneItem":
        return _OneItem()


class _OneItem(StatelessSourcePartition[None]):
    def __init__(self) -> None:
        self._batches = iter([[None]])

    def next_batch(self) -> list[None]:
        return next(self._batches)


@dataclass(frozen=True)
class _Receivers(DynamicSink[object], StatelessSinkPartition[object]):
    indexes: list[int]
    index: int = 0

    def build(self, step_id: str, worker_index: int, worker_count: int) -> "_Receivers":
        return _Receivers(self.indexes, worker_index)

    def write_batch(self, items: list[object]) -> None:
        self.indexes.extend([self.index] * len(items))
