"""Alerts wait on disk for a sink that may be slow or down, and a thread delivers them."""

import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

import orjson

from dataflows.core.batches import Alert, Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.health import Health, SinkHealth
from dataflows.core.protocols import Writer
from dataflows.core.stop import StopRequest
from dataflows.settings.operation import StateSettings
from dataflows.state.directory import OUTBOX
from detectors.arrays import State

_LONGEST_RETRY_AFTER = 3600  # seconds
_FREE_REFUSALS = 3  # in a row, before the pauses begin
_FIRST_PARKING, _LONGEST_PARKING = 300, 86_400  # seconds; it doubles with each refusal
_DRAIN_TIMEOUT = 3  # seconds, when the run stops
_SCHEMA = """
    pragma auto_vacuum = full;
    pragma journal_mode = wal;
    pragma synchronous = normal;
    create table if not exists waiting (alert blob not null, due real not null default 0);
    create index if not exists by_due on waiting (due);
"""
_ADDED_IN_FORMAT_3 = """
    begin;
    alter table waiting add column refusals integer not null default 0;
    alter table waiting add column crc32 integer;
    commit;
"""
_log = logging.getLogger("oddwatch")

Fault = Literal["outage", "refusal", "alerts"]


class Backoff(NamedTuple):
    """The pauses between failed attempts, in seconds. Each is twice the one before."""

    first: float = 0.25
    longest: float = 30


class _Row(NamedTuple):
    number: int
    alert: bytes
    parked: bool
    refusals: int


class DeliveryError(Exception):
    """Why a sink took nothing. It quotes neither an alert nor a secret.

    The `fault` is an "outage", a "refusal" of every request, or one of these "alerts".
    """

    def __init__(self, cause: str, fault: Fault = "outage", retry_after: float = 0) -> None:
        super().__init__(cause)
        self.fault, self.retry_after = fault, retry_after


class Destination(Protocol):
    name: str
    at_once: int  # alerts

    def wants(self, alert: Alert) -> bool: ...

    def deliver(self, alerts: list[bytes]) -> None:
        """Deliver all of these JSON objects, or raise `DeliveryError`. A repeat must be safe."""


class Outbox(Writer):
    """An alert stays until it is delivered. When an outage has filled the outbox, the flow waits.

    An alert that the sink refuses is parked: it takes no room, and is tried ever more seldom.
    """

    def __init__(
        self,
        destination: Destination,
        settings: StateSettings,
        health: Health,
        stop: StopRequest,
        backoff: Backoff | None = None,
        *,
        must_exist: bool = False,
    ) -> None:
        self._destination, self._health, self._stop = destination, health, stop
        self._backoff = backoff or Backoff()
        self._room = settings.outbox_megabytes * 10**6
        self._path = settings.directory / OUTBOX / f"{destination.name}.sqlite3"
        if must_exist and not (self._path.exists() and self._path.stat().st_size):
            raise self._damaged("is missing")
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._path.touch(0o600)
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._lock = threading.Lock()
        self._wake, self._closed = threading.Event(), threading.Event()
        self._status = health.sinks[destination.name] = SinkHealth()
        self._bytes = self._refusals = 0  # those that wait; those in a row
        self._open()
        self._crash: Exception | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _open(self) -> None:
        with self._transaction() as database:
            database.executescript(_SCHEMA)
            if database.execute("pragma integrity_check(1)").fetchone() != ("ok",):
                raise self._damaged("is damaged")
            if len(database.execute("select * from waiting limit 0").description) == 2:
                database.executescript(_ADDED_IN_FORMAT_3)
            # A restart often follows a repair, so parked alerts get a turn after the others.
            database.execute("update waiting set due = 1 where due > 1")
            for alert, due, checksum in database.execute("select alert, due, crc32 from waiting"):
                if checksum not in (None, zlib.crc32(alert)):
                    raise self._damaged("is damaged")
                self._count([alert], 1, parked=due > 0)

    def _damaged(self, fault: str) -> OddwatchError:
        return OddwatchError(
            f"{self._path} {fault}, and may have held alerts. Restore the whole state directory "
            "from a backup; or remove that file and start once with `oddwatch run --accept-gap`"
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OddwatchError(
                f"cannot use {self._path}: {error}. Mend that and start again; nothing is lost"
            ) from None
        except sqlite3.DatabaseError:
            raise self._damaged("is damaged") from None

    def write(self, outcome: Outcome) -> None:
        while self._is_full and not (self._refusals or self._stop.is_set or self._crash):
            self._health.moved(waiting_for=self._destination.name)
            time.sleep(0.05)
        if self._crash:
            raise self._crash
        if alerts := list(map(orjson.dumps, filter(self._destination.wants, outcome.alerts))):
            # A sink that refuses will never make room, and must not stop the detection.
            due = time.time() if self._is_full and self._refusals else 0
            with self._transaction() as database:
                rows = ((alert, due, zlib.crc32(alert)) for alert in alerts)
                database.executemany(
                    "insert into waiting (alert, due, crc32) values (?, ?, ?)", rows
                )
                self._count(alerts, 1, parked=due > 0)
            self._wake.set()

    @property
    def _is_full(self) -> bool:
        return self._bytes > self._room

    def snapshot(self) -> State:
        with self._transaction() as database:
            database.execute("pragma wal_checkpoint(truncate)")  # which syncs the file
        return {}

    def close(self) -> None:
        deadline, status = time.monotonic() + _DRAIN_TIMEOUT, self._status
        while status.waiting and not status.problem and time.monotonic() < deadline:
            time.sleep(0.01)
        self._closed.set()
        self._wake.set()
        if left := status.waiting + status.parked:
            _log.warning("%d alerts for %s stay in the state", left, self._destination.name)

    def _count(self, alerts: list[bytes], sign: int, *, parked: bool) -> None:
        if parked:
            self._status.parked += sign * len(alerts)
        else:
            self._status.waiting += sign * len(alerts)
            self._bytes += sign * sum(map(len, alerts))

    def _serve(self) -> None:
        pause, retry_at = self._backoff.first, 0.0
        try:
            while not self._closed.wait(max(retry_at - time.monotonic(), 0)):
                self._wake.clear()
                try:
                    if not (due := self._due()):
                        self._wake.wait(1)
                        continue
                    self._deliver(due)
                    pause = self._backoff.first
                except DeliveryError as error:
                    retry_at = time.monotonic() + min(error.retry_after, _LONGEST_RETRY_AFTER)
                    if error.fault != "alerts" or self._refusals > _FREE_REFUSALS:
                        retry_at = max(retry_at, time.monotonic() + pause)
                        pause = min(2 * pause, self._backoff.longest)
        except Exception as error:  # the flow must not go on filling an outbox that nobody empties
            self._crash = error

    def _due(self) -> list[_Row]:
        query = """
            select rowid, alert, due > 0, refusals from waiting where due <= ?
            order by due, rowid limit ?
        """
        with self._transaction() as database:
            rows = database.execute(query, (time.time(), self._destination.at_once))
            return list(map(_Row._make, rows))

    def _deliver(self, rows: list[_Row]) -> None:
        name, status = self._destination.name, self._status
        try:
            self._destination.deliver([row.alert for row in rows])
        except DeliveryError as error:
            if error.fault == "alerts" and len(rows) > 1:  # halving finds the one at fault
                self._deliver(rows[: len(rows) // 2])
                self._deliver(rows[len(rows) // 2 :])
                return
            if status.problem != str(error):
                _log.error("Alerts for %s wait on disk: %s", name, error)
            status.failures, status.problem = status.failures + 1, str(error)
            self._refusals = 0 if error.fault == "outage" else self._refusals + 1
            if error.fault == "alerts":
                self._park(*rows)
            raise
        with self._transaction() as database:
            database.executemany("delete from waiting where rowid = ?", ([r.number] for r in rows))
            for row in rows:
                self._count([row.alert], -1, parked=row.parked)
        if status.problem:
            _log.info("Alerts reach %s again", name)
        status.delivered, status.problem, self._refusals = status.delivered + len(rows), None, 0

    def _park(self, row: _Row) -> None:
        due = time.time() + min(_FIRST_PARKING * 2**row.refusals, _LONGEST_PARKING)
        with self._transaction() as database:
            query = "update waiting set due = ?, refusals = refusals + 1 where rowid = ?"
            database.execute(query, (due, row.number))
            self._count([row.alert], -1, parked=row.parked)
            self._count([row.alert], 1, parked=True)
