"""Cuts a batch's questions up by shard, and puts the answers back in order."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import bytewax.operators as op
import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Hashes, Ints
from detectors.entities.hashing import by_shard

Item = TypeVar("Item")


@dataclass(frozen=True)
class Query:
    """A question about each event, to be put to the shard that owns the event's key."""

    name: str
    keys: Hashes
    columns: tuple[NDArray[Any], ...] = ()


Columns = tuple[NDArray[Any], ...]  # the keys and columns of a query, for one shard
Answers = list[NDArray[Any]]  # by query, with an entry per event


@dataclass(frozen=True)
class Part(Generic[Item]):
    """One shard's share of a query, or of its answer."""

    name: str  # of the query
    ticket: int
    place: tuple[int, int]  # the query, and the start within its events sorted by shard
    content: Item


@dataclass(frozen=True)
class _Pending(Generic[Item]):
    ticket: int
    item: Item
    orders: list[Ints]
    parts: int


def scatter(
    ticket: int, item: Item, queries: list[Query]
) -> tuple[_Pending[Item], list[tuple[str, Part[Columns]]]]:
    orders, questions = [], []
    for index, query in enumerate(queries):
        order, starts = by_shard(query.keys)
        orders.append(order)
        columns = [column.take(order, axis=0) for column in (query.keys, *query.columns)]
        for shard, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
            if start < stop:
                share = tuple(column[start:stop] for column in columns)
                questions.append(
                    (f"{query.name}/{shard}", Part(query.name, ticket, (index, start), share))
                )
    return _Pending(ticket, item, orders, len(questions)), questions


class Gather(op.StatefulBatchLogic[Any, tuple[Item, Answers], None]):
    """An item and its answers share an epoch, so nothing is pending when one is saved."""

    def __init__(self) -> None:
        self._pending: deque[_Pending[Item]] = deque()
        self._parts: defaultdict[int, list[Part[NDArray[Any]]]] = defaultdict(list)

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
            parts = self._parts.pop(pending.ticket)
            answers = [
                _in_order([part for part in parts if part.place[0] == index], order)
                for index, order in enumerate(pending.orders)
            ]
            yield pending.item, answers

    def snapshot(self) -> None:
        return None


def _in_order(parts: list[Part[NDArray[Any]]], order: Ints) -> NDArray[Any]:
    """Put the shards' answers to one query back in the order of its events."""
    first = parts[0].content
    answer = np.empty((len(order), *first.shape[1:]), first.dtype)
    row = np.dtype((np.void, first[:1].nbytes))  # or NumPy would copy number by number
    for part in parts:
        places = order[part.place[1] :][: len(part.content)]
        answer.reshape(-1).view(row)[places] = part.content.reshape(-1).view(row)
    return answer
