"""The store of events that wait for labels."""

import numpy as np
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.labels.joiner import LabelJoiner, StreamTime
from dataflows.labels.pending import PendingEvents, entry_type
from dataflows.labels.verdicts import UNKNOWN
from dataflows.settings import Settings
from dataflows.settings.detection import LabelSettings
from dataflows.state.folder import Folder
from detectors.arrays import DAY, SECOND
from detectors.entities.hashing import hash_numbers
from tests.replays import PAYMENT_FIELDS

ENTRY = entry_type(4, 1)


def entries(start, stop):
    made = np.zeros(stop - start, ENTRY)
    made["time"] = made["age"] = np.arange(start, stop) * SECOND
    made["example"]["key"], made["hidden"] = hash_numbers(np.arange(start, stop)), UNKNOWN
    made["example"]["flagged"] = np.arange(start, stop) % 500 == 0
    return made


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_120_days_at_ten_thousand_payments_a_day_fit_the_default_space_unsampled(tmp_path):
    settings = Settings(events=PAYMENT_FIELDS)
    entry = entry_type(len(settings.feature_schema(timed=True).classifier_sources), 2)
    pending = PendingEvents(Folder(tmp_path), entry, settings.labels.megabytes * 10**6)
    assert 0.9 * pending.capacity > 120 * 10_000


def test_past_the_cap_every_flagged_event_stays_and_the_weights_make_up_for_the_rest(tmp_path):
    settings = LabelSettings(topic="labels", maturity="3d", retention="3d")
    joiner = LabelJoiner(settings, PendingEvents(Folder(tmp_path, durable=False), ENTRY, 2_000_000))
    matured, end = [], 9 * 86_400
    for start in range(0, end, 1000):
        joiner.store(entries(start, start + 1000))
        now = (start + 999) * SECOND
        matured.append(joiner.deliver(StreamTime(now, now, live=False))[0])
        assert bytes_in(tmp_path) <= 2_000_000
    examples, events = np.concatenate(matured)["example"], (now - 3 * DAY) // SECOND + 1
    assert len(examples) < events / 10
    assert examples["flagged"].sum() == -(-events // 500)
    assert examples["weight"].sum(dtype=float) == pytest.approx(events, rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_crash_after_a_snapshot_loses_and_repeats_nothing(tmp_path, seed):
    random = np.random.default_rng(seed)
    pending = PendingEvents(Folder(tmp_path), ENTRY, 100_000)
    for _ in range(15):
        pending.append(entries(pending.end, pending.end + random.integers(1, 300)))
        pending.forget(pending.end - 400)
        state, (start, end) = pending.snapshot(), (pending.start, pending.end)
        # All that follows is lost, and its snapshot is never committed.
        pending.append(entries(10**6, 10**6 + random.integers(1, 900)))
        pending.forget(pending.end)
        pending.snapshot()
        pending = PendingEvents(Folder(tmp_path), ENTRY, 100_000)
        pending.restore(state)
        expected = entries(start, end)
        assert pending.read(np.arange(start, end)).tobytes() == expected.tobytes()
        assert pending.find(expected["example"]["key"]).tolist() == list(range(start, end))


def test_a_missing_page_is_named(tmp_path):
    pending = PendingEvents(Folder(tmp_path), ENTRY, 100_000)
    pending.append(entries(0, 100))
    state = pending.snapshot()
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(OddwatchError, match="is missing"):
        PendingEvents(Folder(tmp_path), ENTRY, 100_000).restore(state)


def test_an_id_that_was_used_again_finds_its_newest_event(tmp_path):
    pending = PendingEvents(Folder(tmp_path), ENTRY, 10**7)
    for _ in range(5):
        pending.append(entries(0, 100))
    assert pending.find(entries(0, 100)["example"]["key"]).tolist() == list(range(400, 500))
