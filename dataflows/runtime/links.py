"""The connections between workers, which Bytewax makes but neither checks nor looks after."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

import psutil

from dataflows.core.errors import WorkerLostError
from dataflows.runtime.workers import WorkerInfo

SILENCE = 10  # seconds after which a host counts as gone
_PROBING = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 2, "TCP_USER_TIMEOUT": SILENCE * 1000}
_PATIENCE = 3  # seconds for a worker to accept a connection that has been made


def await_turn(worker: WorkerInfo) -> None:
    """Let the local workers with a lower index start first.

    Each worker connects to those, and Bytewax sleeps a second if one is not yet listening.
    """
    earlier = [n for n in worker.local if worker.index_of(n) < worker.index_of(worker.number)]
    while not all(worker.process_ids[number] for number in earlier):
        time.sleep(0.002)
    time.sleep(0.01 if earlier else 0)
    worker.process_ids[worker.number] = os.getpid()


def require_own_peers(worker: WorkerInfo) -> None:
    """Refuse to go on unless every link ends in another of this host's workers.

    Any user can connect to a port on loopback, and Bytewax unpickles what a link brings.
    """
    deadline = time.monotonic() + _PATIENCE
    while True:
        peers = set(worker.process_ids) - {0, os.getpid()}
        ends = {(link.raddr, link.laddr) for peer in peers for link in _links(worker, peer)}
        if sum((link.laddr, link.raddr) in ends for link in _links(worker)) == worker.count - 1:
            return
        if time.monotonic() > deadline:
            raise WorkerLostError("a link between workers does not end in one of them")
        time.sleep(0.01)


def enable_keepalive(worker: WorkerInfo) -> None:
    """Have the kernel probe other hosts, or one that vanished would be waited for without end."""
    for link in _links(worker):
        with socket.fromfd(link.fd, socket.AF_INET, socket.SOCK_STREAM) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _PROBING.items():
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def all_linked(worker: WorkerInfo) -> bool:
    return len(_links(worker)) >= worker.count - 1


def _links(worker: WorkerInfo, process_id: int | None = None) -> list[Any]:
    """List a process's established connections from or to a worker's port."""
    ports, connections = {port for _, port in worker.addresses}, []
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
        connections = psutil.Process(process_id).net_connections("tcp4")
    established = (link for link in connections if link.status == psutil.CONN_ESTABLISHED)
    return [link for link in established if ports & {link.laddr[1], link.raddr[1]}]
