"""The ways in which a step keeps state: on the lead, on every worker, or spread over shards."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import bytewax.operators as op
from bytewax.dataflow import Stream
from numpy.typing import NDArray

from dataflows.cluster.seats import LEAD_KEY
from dataflows.control import Control
from dataflows.state.folder import Folder
from dataflows.state.shelf import Shelf
from dataflows.state.snapshots import Sealed, seal, unseal
from dataflows.steps.sharding import Answers, Columns, Gather, Part, Query, scatter
from detectors.arrays import State

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
Item = TypeVar("Item")
Result = TypeVar("Result")


class Step(Protocol[In, Out]):
    """Turns one item into another, and can be saved between any two."""

    def __call__(self, item: In, /) -> Out: ...

    def snapshot(self) -> State: ...

    def restore(self, state: State) -> None: ...


@dataclass(frozen=True)
class Operators:
    """Builds Bytewax steps. Without a folder for `arrays`, they skip snapshots."""

    control: Control
    arrays: Folder | None

    def _logic(
        self, make: Callable[[], Step[Item, Result]], *, bulky: bool
    ) -> Callable[[Sealed | None], "_Logic[Item, Result]"]:
        def build(state: Sealed | None) -> _Logic[Item, Result]:
            with self.control.watching():
                step = _Shelved(make(), Shelf(self.arrays)) if bulky and self.arrays else make()
                if state is not None:
                    step.restore(unseal(state))
            return _Logic(step, self.control, durable=self.arrays is not None)

        return build

    def map(
        self, name: str, items: Stream[Item], change: Callable[[Item], Result]
    ) -> Stream[Result]:
        """A step without state."""
        return op.map(name, items, self.control.watching()(change))

    def stateful(
        self,
        name: str,
        items: Stream[Item],
        make: Callable[[], Step[Item, Result]],
        *,
        bulky: bool = False,
    ) -> Stream[Result]:
        """One step sees every item, in order. If `bulky`, its large arrays go to files."""
        keyed = op.key_on(f"{name}_key", items, lambda _: LEAD_KEY)
        results = op.stateful_batch(name, keyed, self._logic(make, bulky=bulky))
        return op.key_rm(f"{name}_done", results)

    def everywhere(
        self, name: str, items: Stream[Item], make: Callable[[], Step[Item, object]]
    ) -> None:
        """A step on each worker sees every item."""
        seat = self.control.seat
        keys = [seat.key_of(number) for number in range(seat.workers)]
        copies = op.flat_map(f"{name}_copies", items, lambda item: [(key, item) for key in keys])
        op.stateful_batch(name, copies, self._logic(make, bulky=False))

    def sharded(
        self,
        name: str,
        items: Stream[Item],
        ask: Callable[[Item], list[Query]],
        make_shard: Callable[[], Step[Columns, NDArray[Any]]],
    ) -> Stream[tuple[Item, Answers]]:
        """Each query has its own shards, on any workers. Items come out in order, answered."""
        tickets = itertools.count()
        scattered = self.map(
            f"{name}_ask", items, lambda item: scatter(next(tickets), item, ask(item))
        )
        questions = op.flat_map(f"{name}_questions", scattered, lambda pair: pair[1])
        answers = op.stateful_batch(
            name, questions, self._logic(lambda: _Shard(make_shard()), bulky=True)
        )
        arrivals: Stream[tuple[str, Any]] = op.merge(
            f"{name}_arrivals",
            op.map(f"{name}_items", scattered, lambda pair: (LEAD_KEY, pair[0])),
            op.map(f"{name}_answers", answers, lambda keyed: (LEAD_KEY, keyed[1])),
        )
        gathered = op.stateful_batch(f"{name}_gather", arrivals, lambda _: Gather[Item]())
        return op.key_rm(f"{name}_done", gathered)


class _Logic(op.StatefulBatchLogic[Item, Result, Sealed | None]):
    def __init__(self, step: Step[Item, Result], control: Control, *, durable: bool) -> None:
        self._step, self._control, self._durable = step, control, durable

    def on_batch(self, values: list[Item]) -> tuple[Iterable[Result], bool]:
        with self._control.watching():
            return [self._step(value) for value in values], self.RETAIN

    def snapshot(self) -> Sealed | None:
        with self._control.watching():
            return seal(self._step.snapshot()) if self._durable else None


@dataclass(frozen=True)
class _Shelved(Generic[Item, Result]):
    step: Step[Item, Result]
    shelf: Shelf

    def __call__(self, item: Item) -> Result:
        return self.step(item)

    def snapshot(self) -> State:
        return self.shelf.put(self.step.snapshot())

    def restore(self, state: State) -> None:
        self.step.restore(self.shelf.take(state))


class _Shard:
    def __init__(self, step: Step[Columns, NDArray[Any]]) -> None:
        self._step, self.snapshot, self.restore = step, step.snapshot, step.restore

    def __call__(self, question: Part[Columns]) -> Part[NDArray[Any]]:
        return Part(question.ticket, question.place, self._step(question.content))
