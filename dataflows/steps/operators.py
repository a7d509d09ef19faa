"""The ways in which a step keeps state: on the lead, on every worker, or spread over shards."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import bytewax.operators as op
import numpy as np
from bytewax.dataflow import Stream
from numpy.typing import NDArray

from dataflows.cluster.seats import LEAD_KEY
from dataflows.control import Control
from dataflows.state.folder import Folder
from dataflows.state.shelf import Shelf
from detectors.arrays import Hashes, Ints, State
from detectors.entities.hashing import by_shard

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
class Query:
    """A question about each event, to be put to the shard that owns the event's key."""

    name: str
    keys: Hashes
    columns: tuple[NDArray[Any], ...] = ()


Columns = tuple[NDArray[Any], ...]  # the keys and columns of a query, for one shard
Answers = list[NDArray[Any]]  # by query, with an entry per event


@dataclass(frozen=True)
class Operators:
    """Builds Bytewax steps. Without a folder for `arrays`, they skip snapshots."""

    control: Control
    arrays: Folder | None

    def _logic(
        self, make: Callable[[], Step[Item, Result]], *, bulky: bool
    ) -> Callable[[State | None], "_Logic[Item, Result]"]:
        def build(state: State | None) -> _Logic[Item, Result]:
            with self.control.watching():
                step = _Shelved(make(), Shelf(self.arrays)) if bulky and self.arrays else make()
                if state is not None:
                    step.restore(state)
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
            f"{name}_ask", items, lambda item: _scatter(next(tickets), item, ask(item))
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
        gathered = op.stateful_batch(f"{name}_gather", arrivals, lambda _: _Gather[Item]())
        return op.key_rm(f"{name}_done", gathered)


class _Logic(op.StatefulBatchLogic[Item, Result, State | None]):
    def __init__(self, step: Step[Item, Result], control: Control, *, durable: bool) -> None:
        self._step, self._control, self._durable = step, control, durable

    def on_batch(self, values: list[Item]) -> tuple[Iterable[Result], bool]:
        with self._control.watching():
            return [self._step(value) for value in values], self.RETAIN

    def snapshot(self) -> State | None:
        with self._control.watching():
            return self._step.snapshot() if self._durable else None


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


@dataclass(frozen=True)
class _Part(Generic[Item]):
    """One shard's share of a query, or of its answer."""

    ticket: int
    place: tuple[int, int]  # the query, and the start within its events sorted by shard
    content: Item


@dataclass(frozen=True)
class _Pending(Generic[Item]):
    ticket: int
    item: Item
    orders: list[Ints]
    parts: int


def _scatter(
    ticket: int, item: Item, queries: list[Query]
) -> tuple[_Pending[Item], list[tuple[str, _Part[Columns]]]]:
    orders, questions = [], []
    for index, query in enumerate(queries):
        order, starts = by_shard(query.keys)
        orders.append(order)
        columns = [column.take(order) for column in (query.keys, *query.columns)]
        for shard, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
            if start < stop:
                share = tuple(column[start:stop] for column in columns)
                questions.append((f"{query.name}/{shard}", _Part(ticket, (index, start), share)))
    return _Pending(ticket, item, orders, len(questions)), questions


class _Shard:
    def __init__(self, step: Step[Columns, NDArray[Any]]) -> None:
        self._step, self.snapshot, self.restore = step, step.snapshot, step.restore

    def __call__(self, question: _Part[Columns]) -> _Part[NDArray[Any]]:
        return _Part(question.ticket, question.place, self._step(question.content))


class _Gather(op.StatefulBatchLogic[Any, tuple[Item, Answers], None]):
    """An item and its answers share an epoch, so nothing is pending when one is saved."""

    def __init__(self) -> None:
        self._pending: deque[_Pending[Item]] = deque()
        self._parts: defaultdict[int, list[_Part[NDArray[Any]]]] = defaultdict(list)

    def on_batch(self, values: list[Any]) -> tuple[Iterable[tuple[Item, Answers]], bool]:
        for value in values:
            if isinstance(value, _Pending):
                self._pending.append(value)
            else:
                self._parts[value.ticket].append(value)
        return list(self._complete()), self.RETAIN

    def _complete(self) -> Iterator[tuple[Item, Answers]]:
        while self._pending and len(self._parts[self._pending[0].ticket]) == self._pending[0].parts:
            pending = self._pending.popleft()
            parts = sorted(self._parts.pop(pending.ticket), key=lambda part: part.place)
            answers = []
            for index, order in enumerate(pending.orders):
                joined = np.concatenate([part.content for part in parts if part.place[0] == index])
                undo = np.empty_like(order)
                undo[order] = np.arange(len(order))
                answers.append(joined.take(undo, axis=0))
            yield pending.item, answers

    def snapshot(self) -> None:
        return None
