"""Lets the source have its decoding done by helpers.

A merge must tell its inputs when to wait, and Bytewax has no cycles. So the source sends orders
down the flow, and their results end in futures that it looks at.
"""

import itertools
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import bytewax.operators as op
from bytewax.dataflow import Stream

from dataflows.cluster.seats import LEAD_KEY, Seat
from dataflows.settings import Settings

Wish = TypeVar("Wish", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Hand(Protocol[Wish, Result]):
    """Stays on one worker, and does one errand after another."""

    def __call__(self, wish: Wish, /) -> Result: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class _Order:
    key: str
    ticket: int
    make_hand: Callable[[Settings], Hand[Any, Any]]  # from the worker's own: no secret travels
    wish: object


class Errands:
    """The lead's side. A flow has one kind of hand."""

    def __init__(self, seat: Seat) -> None:
        self._helpers = [seat.key_of(number) for number in range(1, seat.workers)]
        self.has_helpers = bool(self._helpers)
        self._tickets = itertools.count()
        self._orders: list[_Order] = []
        self._futures: dict[int, Future[Any]] = {}

    def hire(
        self, make_hand: Callable[[Settings], Hand[Wish, Result]]
    ) -> list[Callable[[Wish], Future[Result]]]:
        """A way to ask each helper."""
        return [partial(self._ask, key, make_hand) for key in self._helpers]

    def _ask(self, key: str, make_hand: Any, wish: object) -> Future[Any]:
        self._orders.append(_Order(key, ticket := next(self._tickets), make_hand, wish))
        return self._futures.setdefault(ticket, Future())

    def take_orders(self) -> list[Any]:
        """For the source to send, among its batches."""
        orders, self._orders = self._orders, []
        return orders

    def attend(self, read: Stream[Any], settings: Settings) -> Stream[Any]:
        """Carry out the orders in `read`, and return the rest of it."""
        if not self.has_helpers:
            return read
        split = op.branch("orders", read, lambda item: isinstance(item, _Order))
        orders = op.key_on("order_key", split.trues, lambda order: order.key)
        results = op.stateful_batch("decode", orders, lambda _: _Desk(settings))
        returned = op.map("return", results, lambda keyed: (LEAD_KEY, keyed[1]))
        op.stateful_map("deliver", returned, self._deliver)
        return split.falses

    def _deliver(self, _: None, returned: tuple[int, object]) -> tuple[None, None]:
        ticket, result = returned
        future = self._futures.pop(ticket)
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
        return None, None


def done_here(hand: Hand[Wish, Result], wish: Wish) -> Future[Result]:
    """An errand that the lead does itself."""
    future: Future[Result] = Future()
    future.set_result(hand(wish))
    return future


class _Desk(op.StatefulBatchLogic[_Order, tuple[int, object], None]):
    """A helper's side. It saves nothing: the lead knows where reading must resume."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._hand: Hand[Any, Any] | None = None

    def on_batch(self, values: list[_Order]) -> tuple[Iterable[tuple[int, object]], bool]:
        return [(order.ticket, self._carry_out(order)) for order in values], self.RETAIN

    def _carry_out(self, order: _Order) -> object:
        try:
            self._hand = self._hand or order.make_hand(self._settings)
            return self._hand(order.wish)
        except Exception as error:  # for the lead to raise, which gets no traceback with it
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            return error

    def on_eof(self) -> tuple[Iterable[tuple[int, object]], bool]:
        if self._hand:
            self._hand.close()
        return [], self.DISCARD

    def snapshot(self) -> None:
        return None
