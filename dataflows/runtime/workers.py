"""Each worker's place in a cluster."""

import socket
from collections.abc import MutableSequence, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.sharedctypes import RawArray
from typing import cast

from dataflows.core.errors import OddwatchError
from dataflows.runtime.routing import owner_of

LEAD_KEY = "all"  # of every step that sees the whole stream
Address = tuple[str, int]


@dataclass(frozen=True)
class WorkerInfo:
    """Worker 0 leads: it merges, scores and writes. The others are its helpers."""

    addresses: tuple[Address, ...] = (("", 0),)
    number: int = 0
    local: tuple[int, ...] = (0,)  # the workers of this host
    restarts: int = 0
    lead_index: int = 0  # the lead's number, as Bytewax counts
    # Shared memory, in which each local worker puts its process id when it is about to connect.
    process_ids: MutableSequence[int] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.addresses)

    @property
    def name(self) -> str:
        """Names sort as numbers do."""
        return f"worker-{self.number:04}"

    @property
    def leads(self) -> bool:
        return self.number == 0

    @property
    def is_first_on_host(self) -> bool:
        return self.number == self.local[0]

    @property
    def across_hosts(self) -> bool:
        return len(self.local) < self.count

    def index_of(self, number: int) -> int:
        """Return what Bytewax calls a worker."""
        return (number + self.lead_index) % self.count


def on_loopback(workers: int, restarts: int = 0) -> list[WorkerInfo]:
    """Describe every worker of a cluster on this host, on ports that are free now."""
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
        addresses = [stack.enter_context(server).getsockname() for server in servers]
    return on_host("127.0.0.1", addresses, restarts)


def on_host(host: str, addresses: Sequence[Address], restarts: int = 0) -> list[WorkerInfo]:
    """Describe the workers of a cluster that are on `host`."""
    local = tuple(number for number, (name, _) in enumerate(addresses) if name == host)
    for _, port in (addresses[number] for number in local):
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            cause = (error.strerror or "").partition(" (while")[0]
            raise OddwatchError(f"cannot listen on {host}:{port}: {cause}") from None
    process_ids = cast(MutableSequence[int], RawArray("q", len(addresses)))
    lead_index = owner_of(LEAD_KEY, len(addresses))
    return [
        WorkerInfo(tuple(addresses), number, local, restarts, lead_index, process_ids)
        for number in local
    ]
