"""The connections between workers, which Bytewax makes and does not look after."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

from dataflows.cluster.seats import Seat

SILENCE = 10  # seconds after which a host counts as gone
_PROBING = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 2, "TCP_USER_TIMEOUT": SILENCE * 1000}
_ESTABLISHED = 1


def await_turn(seat: Seat) -> None:
    """A worker calls those with a lower index, and sleeps a second if one is not yet listening."""
    earlier = [own for own in seat.local if seat.index_of(own) < seat.index_of(seat.number)]
    while not all(seat.processes[number] for number in earlier):
        time.sleep(0.002)
    time.sleep(0.01 if earlier else 0)
    seat.processes[seat.number] = os.getpid()


def probe_links(seat: Seat) -> None:
    """Have the kernel probe other hosts, or one that vanished would be waited for without end."""
    for link in _links(seat):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _PROBING.items():
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def all_linked(seat: Seat) -> bool:
    states = [link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] for link in _links(seat)]
    return states.count(_ESTABLISHED) >= seat.workers - 1


def _links(seat: Seat) -> Iterator[socket.socket]:
    ports = {port for _, port in seat.addresses}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # it is no connection
            link = socket.socket(fileno=descriptor)
            try:
                ends = link.getsockname(), link.getpeername()
                if link.family == socket.AF_INET and ports & {port for _, port in ends}:
                    yield link
            finally:
                link.detach()
