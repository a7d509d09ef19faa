"""Events with wrong times are scored and counted, and change nothing else."""

import time

import numpy as np
import pandas as pd
import pytest

from dataflows.core.batches import Batch, Progress
from dataflows.core.events import Events
from dataflows.core.fields import Fields
from dataflows.core.health import Health
from dataflows.steps.clock import Clock
from detectors.arrays import DAY, SECOND
from oddwatch.simulator.traffic import FIELDS
from tests.replays import Replayer, simulated

pytestmark = pytest.mark.slow

SECTIONS = {"events": FIELDS.model_dump()}
WITH_LABELS = SECTIONS | {"labels": {"column": "fraud", "delay": "2d", "maturity": "30d"}}
ROWS, AT = 60_000, 20_000
# The rows that get a misdated copy before them, and by how many days it is wrong.
CASES = {
    "three in 60 days": ([AT] * 3, 60),
    "three in 200 days": ([AT] * 3, 200),
    "one in 200 a year ahead": (range(AT, ROWS, 200), 365),
    "a run of 500 a year ahead": ([AT] * 500, 365),
    "a backfill of 5,000": ([AT] * 5000, -90),
    "one in 200 from 1970": (range(AT, ROWS, 200), -20_450),
}


@pytest.fixture(scope="module")
def table():
    table = simulated(ROWS).drop(columns=["fraud_kind", "fraud_episode"])
    return table.assign(time=pd.to_datetime(table["time"], format="ISO8601"))


@pytest.fixture(scope="module", params=[SECTIONS, WITH_LABELS], ids=["distance", "labels"])
def undisturbed(request, table, tmp_path_factory):
    return request.param, Replayer(tmp_path_factory.mktemp("undisturbed"))(table, **request.param)


def disturbed(table, rows, days):
    copies = table.iloc[AT - len(rows) : AT].assign(fraud=0)
    copies = copies.assign(id="x" + copies["id"].astype(str)).set_axis(np.array(rows) - 0.5)
    copies["time"] += pd.Timedelta(days=days)
    return pd.concat([table.astype({"id": str}), copies]).sort_index(kind="stable")


@pytest.mark.parametrize("case", CASES)
def test_the_other_events_raise_the_same_alerts(replay, table, undisturbed, case):
    (sections, expected), (rows, days) = undisturbed, CASES[case]
    results = replay(disturbed(table, rows, days), **sections)
    assert results.summary["scored"] == expected.summary["scored"] + len(rows)
    assert results.summary["future" if days > 0 else "very_late"] == len(rows)
    ids = [{alert["alert_id"] for alert in own.alerts} for own in (expected, results)]
    assert len(ids[0]) > 80
    assert len(ids[0] & ids[1]) >= 0.99 * len(ids[0])
    if "labels" in sections:
        assert results.summary["labels"]["joined"] == expected.summary["labels"]["joined"]


def test_a_producer_that_misdates_true_events_costs_hardly_a_fraud(replay, table, undisturbed):
    def named(results):
        ids = {id for a in results.alerts for id in (a["event_id"], *a.get("event_ids", ()))}
        return ids & set(table.query("fraud == 1")["id"].astype(str))

    (sections, expected), wrong = undisturbed, table.copy()
    wrong.loc[AT::200, "time"] += pd.Timedelta(days=365)
    assert len(named(replay(wrong, **sections)) & named(expected)) > 0.95 * len(named(expected))


def read_live(clock, times):
    """Give `clock` events that the broker has just received, and return what it makes of them."""
    places = np.arange(len(times))
    events = Events.of(Fields(), places * 0, places, np.array(times), {})
    sent = np.full(len(times), time.time_ns() // 1000)
    events = events.with_columns(sent=sent, leap=np.zeros(len(times), np.int8))
    return clock(Batch(events, [], Progress(), last=False))


def test_no_number_of_live_events_moves_the_clock_into_the_future():
    clock, now = Clock(3 * DAY, Health()), time.time_ns() // 1000
    read_live(clock, now - np.arange(1000, 0, -1) * SECOND)
    timed = read_live(clock, now + 60 * DAY + np.arange(20_000) * SECOND)
    assert timed.future == 20_000
    assert timed.clock.max() <= time.time_ns() // 1000


def test_a_stored_clock_that_is_in_the_future_comes_back():
    clock, now = Clock(3 * DAY, Health()), time.time_ns() // 1000
    clock.restore({"now": now + 365 * DAY, "usual_step": SECOND, "support": 100_000})
    times = now - np.arange(1000, 0, -1) * SECOND
    timed = read_live(clock, times)
    assert np.array_equal(timed.clock[300:], times[300:])
    assert not timed.misdated[300:].any()
