"""Each worker's place in a cluster, and which keys Bytewax sends there."""

import _imp
import itertools
import os
import socket
from collections.abc import MutableSequence, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.sharedctypes import RawArray
from typing import cast

from dataflows.errors import OddwatchError

LEAD_KEY = "all"  # of every step that sees the whole stream
Address = tuple[str, int]


def _owner(key: str, workers: int) -> int:
    """Bytewax's choice: Rust's hash of the text, which is SipHash-1-3 like CPython's."""
    return int.from_bytes(_imp.source_hash(0, key.encode() + b"\xff"), "little") % workers


@dataclass(frozen=True)
class Seat:
    """Worker 0 leads: it merges, scores and writes. The others are its helpers."""

    addresses: tuple[Address, ...] = (("", 0),)
    number: int = 0
    local: tuple[int, ...] = (0,)  # the workers of this host
    restarts: int = 0
    # Shared memory, in which each of those puts its process id when it is about to connect.
    processes: MutableSequence[int] = field(default_factory=lambda: [os.getpid()])

    @property
    def workers(self) -> int:
        return len(self.addresses)

    @property
    def leads(self) -> bool:
        return self.number == 0

    @property
    def heads_host(self) -> bool:
        return self.number == self.local[0]

    @property
    def across_hosts(self) -> bool:
        return len(self.local) < self.workers

    def index_of(self, number: int) -> int:
        """What Bytewax calls a worker. The lead must be where it sends the lead's key."""
        return (number + _owner(LEAD_KEY, self.workers)) % self.workers

    def key_of(self, number: int) -> str:
        """A key that Bytewax sends to that worker."""
        keys = map(str, itertools.count())
        return next(key for key in keys if _owner(key, self.workers) == self.index_of(number))


def on_loopback(workers: int, restarts: int = 0) -> list[Seat]:
    """Every seat of a cluster on this host, on ports that are free now."""
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
        addresses = [stack.enter_context(server).getsockname() for server in servers]
    return on_host("127.0.0.1", addresses, restarts)


def on_host(host: str, addresses: Sequence[Address], restarts: int = 0) -> list[Seat]:
    """The seats of a cluster that are on `host`."""
    local = tuple(number for number, (own, _) in enumerate(addresses) if own == host)
    for _, port in (addresses[number] for number in local):
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            cause = (error.strerror or "").partition(" (while")[0]
            raise OddwatchError(f"cannot listen on {host}:{port}: {cause}") from None
    processes = cast(MutableSequence[int], RawArray("q", len(addresses)))
    return [Seat(tuple(addresses), number, local, restarts, processes) for number in local]
