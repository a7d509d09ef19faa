"""The same events give the same alerts, however they are delivered."""

import io
import pickle
import shutil
import sqlite3
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from dataflows.batches import Progress
from dataflows.events import Records
from dataflows.files.opening import Source
from dataflows.files.reader import FileReader
from dataflows.flow import Job
from dataflows.layout import Layout
from dataflows.runner import run_live
from dataflows.settings import Settings
from dataflows.sinks.writer import Writer
from dataflows.state.directory import open_state
from oddwatch.simulator.traffic import FIELDS
from oddwatch.totals import Totals
from tests import labelled
from tests.replays import Replayer, Results, as_messages, oddwatch, simulated, without_position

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


@pytest.mark.parametrize("workers", [1, 3])
def test_a_topic_with_six_partitions(replay, table, reference, broker, workers):
    topic = broker.topic(6)
    homes = np.random.default_rng(0).choice(6, len(table), p=[0.5, 0.3, 0.1, 0.09, 0.01, 0])
    broker.send(topic, zip(homes.tolist(), as_messages(table), strict=True))
    source = f"kafka://{broker.address}/{topic}"
    results = replay(source, {"workers": workers}, flow={"batch_size": 1000}, **SECTIONS)
    assert without_position(results.alerts) == without_position(reference.alerts)
    assert results.scores.equals(reference.scores)


class Stretch:
    """Reads the next thousand events and then stops the flow, as a signal would."""

    def __init__(self, events, control, state):
        self._events, self._control, self._at = events, control, state["at"] if state else 0
        self.finished = False

    def read(self):
        start, self._at = self._at, self._at + 1000
        self.finished = self._at >= len(self._events)
        self._control.stop()
        return Records(self._events[start : self._at], [])

    def progress(self):
        return Progress()

    def snapshot(self):
        return {"at": self._at}

    def close(self):
        pass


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
    file = FileReader(Source(source), settings.record_fields, 50_000, "file")
    first = file.read().events
    events, collected = first.join([first, file.read().events]), Collected()
    while not collected.complete:
        job = Job(settings, Layout(settings, timed=True), None, {"all": lambda _: collected})
        with open_state(settings) as recovery:
            run_live(replace(job, source=partial(Stretch, events, job.control)), recovery)
        with sqlite3.connect(settings.state.directory / "snapshots" / "part-0.sqlite3") as database:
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
    def run(folder, rows):
        settings, totals = Settings(**SECTIONS, state={"directory": folder}), Totals()
        job = Job(settings, Layout(settings, timed=True), None, {"all": lambda _: totals})
        with open_state(settings) as recovery:
            run_live(
                replace(job, source=lambda _: Stretch(events[rows], job.control, None)), recovery
            )
        return totals.counts["duplicates"]

    events = (
        FileReader(Source(reference.folder / "events.parquet"), FIELDS, 50_000, "file")
        .read()
        .events
    )
    crashed, finished = tmp_path / "crashed", tmp_path / "finished"
    run(crashed, slice(0))
    shutil.copytree(crashed, finished)
    duplicates = run(finished, slice(100, 200))
    with sqlite3.connect(crashed / "snapshots" / "part-0.sqlite3") as database:
        database.execute("attach ? as finished", [str(finished / "snapshots" / "part-0.sqlite3")])
        database.execute("insert or ignore into snaps select * from finished.snaps")
    run(crashed, slice(0))
    assert run(crashed, slice(100, 200)) == duplicates < 5


def test_an_error_in_a_step_comes_out_as_itself_with_two_workers(replay, table, monkeypatch):
    monkeypatch.setattr("dataflows.steps.profile.assemble", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        replay(table[:300], {"workers": 2}, **SECTIONS)
