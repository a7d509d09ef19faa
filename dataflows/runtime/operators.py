"""Adds readers, steps and sinks to a Bytewax dataflow, each on the workers where it belongs."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import bytewax.operators as op
from bytewax.dataflow import Dataflow, Stream
from numpy.typing import NDArray

from dataflows.core.batches import Feedback
from dataflows.core.protocols import Input, Sink, Step
from dataflows.runtime.failures import Failures
from dataflows.runtime.sharding import Answers, Columns, Gather, Part, Query, scatter
from dataflows.runtime.sink import PartitionedSink
from dataflows.runtime.snapshots import Sealed, seal, unseal
from dataflows.runtime.source import LatestFeedback, ReaderSource, Report
from dataflows.runtime.workers import LEAD_KEY, WorkerInfo
from detectors.arrays import State

Item = TypeVar("Item")
Result = TypeVar("Result")
MakeShard = Callable[[str], Step[Columns, NDArray[Any]]]  # given the name of its query
OpenSink = Callable[[State | None], Sink[Item]]


class FlowBuilder:
    """One worker's dataflow. Unless it is `durable`, its steps skip their snapshots."""

    def __init__(self, flow: Dataflow, worker: WorkerInfo, *, durable: bool) -> None:
        self.flow, self.worker, self.failures = flow, worker, Failures()
        self._durable, self._latest = durable, LatestFeedback()

    def read(self, name: str, source: Input) -> Stream[Report]:
        """Read on the workers that `source` names. They wait for `feed_back`."""
        partitions = ReaderSource(source, self.worker, self._latest, self.failures)
        return op.input(name, self.flow, partitions)

    def feed_back(self, name: str, feedback: Stream[Feedback | None]) -> None:
        self.write_everywhere(name, feedback, lambda _: self._latest)

    def write(self, items: Stream[Item], sinks: Mapping[str, OpenSink[Item] | None]) -> None:
        """Give each item to each of the lead's sinks. The other workers know only their names."""
        keyed = op.key_on("write", items, lambda _: "0")
        for name, open_sink in sinks.items():
            op.output(name, keyed, PartitionedSink(LEAD_KEY, open_sink, self.failures))

    def write_everywhere(self, name: str, items: Stream[Item], open_sink: OpenSink[Item]) -> None:
        """Give each item to a sink on every worker."""
        keys = [str(number) for number in range(self.worker.count)]
        copies = op.flat_map(f"{name}_copies", items, lambda item: [(key, item) for key in keys])
        op.output(name, copies, PartitionedSink(self.worker.name, open_sink, self.failures))

    def map(
        self, name: str, items: Stream[Item], change: Callable[[Item], Result]
    ) -> Stream[Result]:
        """Add a step without state."""
        return op.map(name, items, self.failures.recording()(change))

    def stateful(
        self, name: str, items: Stream[Item], make: Callable[[], Step[Item, Result]]
    ) -> Stream[Result]:
        """Add a step on the lead, which sees every item in order."""
        keyed = op.key_on(f"{name}_key", items, lambda _: LEAD_KEY)
        return op.key_rm(f"{name}_done", op.stateful_batch(name, keyed, self._logic(make)))

    def _logic(
        self, make: Callable[[], Step[Item, Result]]
    ) -> Callable[[Sealed | None], "_Logic[Item, Result]"]:
        def build(state: Sealed | None) -> _Logic[Item, Result]:
            with self.failures.recording():
                step = make()
                if state is not None:
                    step.restore(unseal(state))
            return _Logic(step, self.failures, durable=self._durable)

        return build

    def sharded(
        self,
        name: str,
        items: Stream[Item],
        ask: Callable[[Item], list[Query]],
        make_shard: MakeShard,
    ) -> Stream[tuple[Item, Answers]]:
        """Put each item's queries to shards on any workers, and pass it on with their answers."""
        tickets = itertools.count()
        scattered = self.map(
            f"{name}_ask", items, lambda item: scatter(next(tickets), item, ask(item))
        )
        questions = op.flat_map(f"{name}_questions", scattered, lambda pair: pair[1])
        answers = op.stateful_batch(name, questions, self._logic(lambda: _Shard(make_shard)))
        arrivals: Stream[tuple[str, Any]] = op.merge(
            f"{name}_arrivals",
            op.map(f"{name}_items", scattered, lambda pair: (LEAD_KEY, pair[0])),
            op.map(f"{name}_answers", answers, lambda keyed: (LEAD_KEY, keyed[1])),
        )
        gathered = op.stateful_batch(f"{name}_gather", arrivals, lambda _: Gather[Item]())
        return op.key_rm(f"{name}_done", gathered)


class _Logic(op.StatefulBatchLogic[Item, Result, Sealed | None]):
    def __init__(self, step: Step[Item, Result], failures: Failures, *, durable: bool) -> None:
        self._step, self._failures, self._durable = step, failures, durable

    def on_batch(self, values: list[Item]) -> tuple[Iterable[Result], bool]:
        with self._failures.recording():
            return [self._step(value) for value in values], self.RETAIN

    def snapshot(self) -> Sealed | None:
        with self._failures.recording():
            return seal(self._step.snapshot()) if self._durable else None


class _Shard:
    """Makes its step once the query is known, because Bytewax does not tell a logic its key."""

    def __init__(self, make: MakeShard) -> None:
        self._make, self._name = make, ""
        self._step: Step[Columns, NDArray[Any]] | None = None

    def __call__(self, question: Part[Columns]) -> Part[NDArray[Any]]:
        if self._step is None:
            self._name, self._step = question.name, self._make(question.name)
        return Part(question.name, question.ticket, question.place, self._step(question.content))

    def snapshot(self) -> State:
        assert self._step is not None
        return self._step.snapshot() | {"query": self._name}

    def restore(self, state: State) -> None:
        self._name, self._step = state["query"], self._make(state["query"])
        self._step.restore(state)
