"""The same events give the same alerts, however they are delivered."""

import io
import os
import pickle
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from multiprocessing.sharedctypes import RawArray

import numpy as np
import pytest

from dataflows.core.batches import Progress
from dataflows.core.errors import WorkerLostError
from dataflows.core.events import Events, Records
from dataflows.core.protocols import Input, Writer
from dataflows.core.stop import StopRequest
from dataflows.flow import Job, run
from dataflows.runtime import links
from dataflows.runtime.workers import on_loopback
from dataflows.settings import Settings
from dataflows.sources.files.inputs import file_input
from dataflows.sources.files.opening import Source
from dataflows.sources.local import LocalSource
from dataflows.sources.merge import Merger
from dataflows.state.directory import open_state
from dataflows.steps.merge import MergeDeliveries
from oddwatch.console.counts import RunCounts
from oddwatch.simulator.traffic import FIELDS
from tests import labelled
from tests.replays import (
    PAYMENT_FIELDS,
    Replayer,
    Results,
    as_messages,
    oddwatch,
    payments,
    simulated,
    without_position,
)

pytestmark = pytest.mark.slow

SECTIONS = {"events": FIELDS.model_dump(), "alerts": {"rate": 0.005}}


@pytest.fixture(scope="module")
def table():
    """Traffic with ties in time, duplicates, an attack and a lasting shift."""
    table = simulated(9000, cards=100, merchants=30).drop(columns=["fraud_kind", "fraud_episode"])
    table["time"] = table["time"].str[:15] + "0:00Z"
    table.loc[5000:5900:6, "amount"] *= 5
    table.loc[7500:, "amount"] *= 30
    return table.loc[np.sort(np.append(table.index, table.index[::50]))]


@pytest.fixture(scope="module")
def reference(table, tmp_path_factory):
    results = Replayer(tmp_path_factory.mktemp("reference"))(table, **SECTIONS)
    assert {alert["kind"] for alert in results.alerts} >= {"event", "repeats", "window", "drift"}
    assert "low" in {alert["severity"] for alert in results.alerts}
    return results


@pytest.mark.parametrize("size", [1, 1000, 50_000])
def test_batch_size(replay, table, reference, size):
    results = replay(as_messages(table), flow={"batch_size": size}, **SECTIONS)
    assert results.alerts == reference.alerts
    assert results.windows == reference.windows
    assert results.scores.equals(reference.scores)


@pytest.mark.parametrize("workers", [2, 3])
def test_workers(reference, tmp_path, workers, monkeypatch):
    monkeypatch.setenv("ODDWATCH_FLOW__BATCH_SIZE", "100")
    source, config = reference.folder / "events.parquet", reference.folder / "config.toml"
    done = oddwatch("replay", source, "--config", config, "--out", tmp_path, "--workers", workers)
    assert (done.returncode, done.stdout) == (0, "")
    assert Results(tmp_path).alerts == reference.alerts


def test_workers_share_the_stretches_of_json_lines(replay):
    lines = as_messages(payments(60_000))
    lines[5::9001] = [b"broken"] * 7
    sections = {"events": PAYMENT_FIELDS | {"id": "none"}, "flow": {"batch_size": 4000}}
    one, four = (replay(lines, {"workers": workers}, **sections) for workers in (1, 4))
    assert (four.alerts, four.rejected) == (one.alerts, one.rejected)
    assert four.scores.equals(one.scores)
    assert one.rejected[-1]["position"] == {"row": 54_011, "line": 54_012}


def test_a_link_from_a_process_that_is_no_worker_is_refused_before_it_is_read(replay, monkeypatch):
    def with_a_stranger(workers):
        lead, helper = on_loopback(workers)
        ids = RawArray("q", [1, 1])  # the lead never learns that this process is its own
        monkeypatch.setattr(links, "await_turn", lambda _: None)
        return replace(lead, process_ids=ids), replace(
            helper, process_ids=RawArray("q", [os.getpid(), 1])
        )

    merged = []
    monkeypatch.setattr("oddwatch.replay.execution.on_loopback", with_a_stranger)
    monkeypatch.setattr(links, "_PATIENCE", 0.5)
    monkeypatch.setattr(MergeDeliveries, "__call__", merged.append)
    with pytest.raises(WorkerLostError):
        replay(payments(300), {"workers": 2}, events=PAYMENT_FIELDS)
    assert merged == []


def test_a_deep_and_skewed_backlog_is_not_read_ahead_of_the_flow(replay, broker, monkeypatch):
    """Each partition holds a later third of the events, and the lead is slow."""
    waiting, release = [], Merger.release

    def slow_release(merger, promises):
        waiting.append(sum(map(merger.backlog, range(3))))
        time.sleep(0.005)
        return release(merger, promises)

    monkeypatch.setattr(Merger, "release", slow_release)
    monkeypatch.setattr("dataflows.sources.kafka.merge._PAUSE_ABOVE", 2000)
    messages = enumerate(as_messages(payments(120_000)))
    broker.send(topic := broker.topic(3), ((i // 40_000, message) for i, message in messages))
    source, sections = f"kafka://{broker.address}/{topic}", {"flow": {"batch_size": 1000}}
    results = replay(source, {"workers": 3}, events=PAYMENT_FIELDS, **sections)
    assert (results.summary["read"], results.summary["late"]) == (120_000, 0)
    assert max(waiting) < 3 * (2000 + 13 * 1000)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_topic_with_six_partitions(replay, table, reference, broker, workers):
    topic = broker.topic(6)
    homes = np.random.default_rng(0).choice(6, len(table), p=[0.5, 0.3, 0.1, 0.09, 0.01, 0])
    broker.send(topic, zip(homes.tolist(), as_messages(table), strict=True))
    source = f"kafka://{broker.address}/{topic}"
    results = replay(source, {"workers": workers}, flow={"batch_size": 1000}, **SECTIONS)
    assert without_position(results.alerts) == without_position(reference.alerts)
    assert results.scores.equals(reference.scores)


class NextThousand:
    """A reader and its merge, which give the next thousand events and then stop, as on a signal."""

    plan, is_holding, finished = 0, False, False

    def __init__(self, events, stop, state):
        self._events, self._stop, self._at = events, stop, state["at"] if state else 0

    def read(self, plan):
        return True

    def add(self, reader, delivery):
        pass

    def release(self):
        start, self._at = self._at, self._at + 1000
        self.finished = self._at >= len(self._events)
        self._stop.set()
        return Records(self._events[start : self._at], [])

    def progress(self):
        return Progress()

    def snapshot(self):
        return {"at": self._at}

    def close(self):
        pass


def events_in(path, fields):
    stretches = LocalSource.open(file_input(Source(path), fields, 50_000, "file"))
    return Events.join([records.events for records in stretches])


def run_next_thousand(settings, events, writer, *, resume=True):
    def open_merge(state):
        return NextThousand(events, stop, state if resume else None)

    stop, schema = StopRequest(), settings.feature_schema(timed=True)
    source = Input((0,), lambda _: open_merge(None), open_merge)
    with open_state(settings):
        run(Job(settings, schema, source, {"all": lambda _: writer}, durable=True, stop=stop))


class Collected(Writer):
    def __init__(self):
        self.alerts, self.complete = [], False

    def write(self, outcome):
        self.alerts += outcome.alerts
        self.complete = outcome.batch.last


class PlainData(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy", f"stored state depends on {module}.{name}"
        return super().find_class(module, name)


def alerts_across_restarts(settings, source):
    events, collected = events_in(source, settings.record_fields), Collected()
    while not collected.complete:
        run_next_thousand(settings, events, collected)
        path = settings.state.directory / "snapshots" / "part-0.sqlite3"
        with closing(sqlite3.connect(path)) as database:  # Bytewax's own SQLite cannot share it
            stored = database.execute("select ser_change from snaps").fetchall()
        sealed = filter(None, (pickle.loads(state) for (state,) in stored if state))
        assert len([PlainData(io.BytesIO(state[4:])).load() for state in sealed]) > 30
    return collected.alerts


def test_restarts_from_state_that_is_plain_data(reference, tmp_path):
    settings = Settings(**SECTIONS, state={"directory": tmp_path})
    assert alerts_across_restarts(settings, reference.folder / "events.parquet") == reference.alerts


def test_restarts_while_learning(replay, tmp_path):
    sections = {"events": labelled.FIELDS, "labels": labelled.COLUMN, "alerts": {"budget": 15}}
    sections["costs"] = {"miss": 100, "investigation": 30}
    whole = replay(labelled.labelled(12_000), **sections)
    assert "classifier" in {alert.get("raised_by") for alert in whole.alerts}
    settings = Settings(**sections, state={"directory": tmp_path / "state"})
    assert alerts_across_restarts(settings, whole.folder / "events.parquet") == whole.alerts


def test_a_snapshot_cut_short_leaves_no_shard_ahead_of_the_source(reference, tmp_path):
    def read(folder, rows):
        settings, totals = Settings(**SECTIONS, state={"directory": folder}), RunCounts()
        run_next_thousand(settings, events[rows], totals, resume=False)
        return totals.counts["duplicates"]

    events = events_in(reference.folder / "events.parquet", FIELDS)
    crashed, finished = tmp_path / "crashed", tmp_path / "finished"
    read(crashed, slice(0))
    shutil.copytree(crashed, finished)
    duplicates = read(finished, slice(100, 200))
    with closing(sqlite3.connect(crashed / "snapshots" / "part-0.sqlite3")) as database, database:
        database.execute("attach ? as finished", [str(finished / "snapshots" / "part-0.sqlite3")])
        database.execute("insert or ignore into snaps select * from finished.snaps")
    read(crashed, slice(0))
    assert read(crashed, slice(100, 200)) == duplicates < 5


def test_an_error_in_a_step_comes_out_as_itself_with_two_workers(replay, table, monkeypatch):
    monkeypatch.setattr("dataflows.steps.profile.assemble", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        replay(table[:300], {"workers": 2}, **SECTIONS)
