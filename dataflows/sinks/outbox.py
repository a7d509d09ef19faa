"""Alerts wait on disk for a sink that may be slow or down, and a thread delivers them."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import orjson

from dataflows.batches import Alert, Outcome
from dataflows.control import Control
from dataflows.errors import OddwatchError
from dataflows.settings.operation import StateSettings
from dataflows.sinks.writer import Writer
from dataflows.state.directory import OUTBOX
from dataflows.vitals import SinkVitals
from detectors.arrays import State

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.25, 30, 600  # seconds
_SET_ASIDE = 300  # seconds
_LAST_CHANCE = 3  # seconds, when the run stops
_SCHEMA = """
    pragma auto_vacuum = full;
    pragma journal_mode = wal;
    pragma synchronous = normal;
    create table if not exists waiting (alert blob not null, due real not null default 0);
    create index if not exists by_due on waiting (due);
    update waiting set due = 0 where due > 0;
"""
_log = logging.getLogger("oddwatch")


class DeliveryError(Exception):
    """Why a sink took nothing. It quotes neither an alert nor a secret."""

    def __init__(self, cause: str, *, alerts_fault: bool = False, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.alerts_fault, self.retry_after = alerts_fault, retry_after


class Destination(Protocol):
    name: str
    at_once: int  # alerts

    def wants(self, alert: Alert) -> bool: ...

    def deliver(self, alerts: list[bytes]) -> None:
        """Deliver all of these JSON objects, or raise `DeliveryError`. A repeat must be safe."""


class Outbox(Writer):
    """An alert stays until it is delivered. When the outbox is full, the flow waits."""

    def __init__(self, destination: Destination, settings: StateSettings, control: Control) -> None:
        self._destination, self._control = destination, control
        self._room = settings.outbox_megabytes * 10**6
        self._path = settings.directory / OUTBOX / f"{destination.name}.sqlite3"
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._path.touch(0o600)
        self._database = sqlite3.connect(self._path, check_same_thread=False)
        self._lock, self._news, self._closed = (
            threading.Lock(),
            threading.Event(),
            threading.Event(),
        )
        with self._transaction() as database:
            database.executescript(_SCHEMA)
            waiting, self._bytes = database.execute(
                "select count(*), total(length(alert)) from waiting"
            ).fetchone()
        self._vitals = control.vitals.sinks[destination.name] = SinkVitals(waiting)
        self._crash: Exception | None = None
        self._courier = threading.Thread(target=self._serve, daemon=True)
        self._courier.start()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OddwatchError(
                f"cannot use {self._path}: {error}. Mend that and start again; nothing is lost"
            ) from None

    def write(self, outcome: Outcome) -> None:
        while self._bytes > self._room and not (self._control.stopping or self._crash):
            self._control.vitals.moved(waiting_for=self._destination.name)
            time.sleep(0.05)
        if self._crash:
            raise self._crash
        if alerts := list(map(orjson.dumps, filter(self._destination.wants, outcome.alerts))):
            with self._transaction() as database:
                database.executemany("insert into waiting (alert) values (?)", zip(alerts))
                self._count(alerts, 1)
            self._news.set()

    def snapshot(self) -> State:
        with self._transaction() as database:
            database.execute("pragma wal_checkpoint(truncate)")  # which syncs the file
        return {}

    def close(self) -> None:
        deadline, vitals = time.monotonic() + _LAST_CHANCE, self._vitals
        while vitals.waiting and not vitals.problem and time.monotonic() < deadline:
            time.sleep(0.01)
        self._closed.set()
        self._news.set()
        if vitals.waiting:
            _log.warning(
                "%d alerts for %s stay in the state", vitals.waiting, self._destination.name
            )

    def _count(self, alerts: list[bytes], sign: int) -> None:
        self._vitals.waiting += sign * len(alerts)
        self._bytes += sign * sum(map(len, alerts))

    def _serve(self) -> None:
        pause = _FIRST_PAUSE
        try:
            while not self._closed.is_set():
                self._news.clear()
                try:
                    if not self._deliver_some():
                        self._news.wait(1)
                    pause = _FIRST_PAUSE
                except DeliveryError as error:
                    self._closed.wait(max(pause, min(error.retry_after, _LONGEST_ASKED)))
                    pause = min(2 * pause, _LONGEST_PAUSE)
        except Exception as error:  # the flow must not go on filling an outbox that nobody empties
            self._crash = error

    def _deliver_some(self) -> bool:
        """Return whether any was due."""
        query = "select rowid, alert from waiting where due <= ? order by due, rowid limit ?"
        with self._transaction() as database:
            due = dict(database.execute(query, (time.time(), self._destination.at_once)))
        if not due:
            return False
        alerts, vitals = list(due.values()), self._vitals
        try:
            self._destination.deliver(alerts)
        except DeliveryError as error:
            if vitals.problem != str(error):
                _log.error("Alerts for %s wait on disk: %s", self._destination.name, error)
            vitals.failures, vitals.problem = vitals.failures + 1, str(error)
            if not error.alerts_fault:
                raise
            with self._transaction() as database:  # so that it does not hold up the others
                later = [(time.time() + _SET_ASIDE, row) for row in due]
                database.executemany("update waiting set due = ? where rowid = ?", later)
            return True
        with self._transaction() as database:
            database.executemany("delete from waiting where rowid = ?", zip(due))
            self._count(alerts, -1)
        if vitals.problem:
            _log.info("Alerts reach %s again", self._destination.name)
        vitals.delivered, vitals.problem = vitals.delivered + len(alerts), None
        return True
