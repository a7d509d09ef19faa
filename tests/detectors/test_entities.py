import numpy as np
import pytest

from detectors.arrays import DAY, MINUTE
from detectors.entities.duplicates import DUPLICATE, NEW, REUSED_ID, RecentEvents
from detectors.entities.habits import DEPARTURE, USUAL, VALUE, Signal, Visits
from detectors.entities.hashing import hash_numbers, hash_texts
from detectors.entities.profiles import Profiles


def visits(entities, times, sizes=10.0, counterparts=0):
    entities, times, sizes, counterparts = (
        np.array(column) for column in np.broadcast_arrays(entities, times, sizes, counterparts)
    )
    keys, misdated = (
        (hash_numbers(entities), hash_numbers(counterparts)),
        np.zeros(len(times), bool),
    )
    return Visits(*keys, times, times, sizes * 1.0, misdated, np.zeros_like(misdated), 0 * times)


def test_keys_never_change_because_stored_state_holds_them():
    keys = hash_texts(np.frombuffer(b"c1", np.uint8), np.array([0, 2, 2], dtype=np.int32))
    assert keys.tolist() == [0x3DAD38D96CD8ADB9, 0]
    assert hash_numbers(np.array([0])).tolist() == [0x5692161D100B05E5]


def test_readings_hold_the_counts_and_amounts_a_person_would_work_out():
    times = [day * DAY for day in range(6)] + [6 * DAY + n * MINUTE for n in range(1, 5)]
    sizes = [10, 20, 30, 20, 20, 20, 200, 5, 5, 5]
    readings = Profiles(100, 90 * DAY).read(visits(1, times, sizes, [0] * 7 + [1, 2, 3]))
    assert readings[6, Signal.AMOUNT, VALUE:].tolist() == [200, 20]
    assert readings[9, Signal.BURST, VALUE:].tolist() == [4, 1]
    assert readings[9, Signal.DAILY_COUNT, VALUE:].tolist() == [4, 1]
    assert readings[9, Signal.DAILY_SPEND, VALUE] == 215
    assert readings[9, Signal.NEW_COUNTERPARTS, VALUE] == 3
    assert np.isnan(readings[:3, Signal.AMOUNT, DEPARTURE]).all()


def test_a_long_silence_and_an_odd_hour_are_noticed():
    noon = np.arange(30) * DAY + DAY // 2
    night_owl = visits(2, np.arange(30) * DAY)
    profiles = Profiles(100, 90 * DAY)
    profiles.read(night_owl)
    readings = profiles.read(visits(1, [*noon + 30 * DAY, 80 * DAY]))
    assert readings[-1, Signal.SILENCE, VALUE:].tolist() == [20.5 * 86400, 86400]
    assert readings[-1, Signal.TIME_OF_DAY, DEPARTURE] > 1
    assert readings[-2, [Signal.SILENCE, Signal.TIME_OF_DAY], DEPARTURE].tolist() == [0, 0]


@pytest.mark.parametrize(("silence", "usual"), [(9 * DAY, 10), (11 * DAY, 0)])
def test_a_profile_expires(silence, usual):
    readings = Profiles(100, 10 * DAY).read(visits(1, [0, 0, 0, 0, silence]))
    assert readings[-1, Signal.AMOUNT, USUAL] == usual


def test_ten_million_cards_seen_once_stay_within_capacity_and_spare_the_regulars():
    profiles = Profiles(50_000, 90 * DAY)
    for start in range(1, 10_000_000, 500_000):
        cards = np.arange(start, start + 500_000)
        times = cards.copy()
        cards[::1000] = 0
        readings = profiles.read(visits(cards, times))
        assert len(profiles) <= 50_000
    assert (readings[::1000, Signal.AMOUNT, USUAL] == 10).all()
    assert profiles.snapshot()["room"] == 50_000


@pytest.mark.parametrize("seed", range(5))
def test_batches_and_restarts_change_no_reading_even_while_evicting(seed):
    random = np.random.default_rng(seed)
    times = np.sort(random.integers(30 * DAY, size=9000))
    events = visits(random.zipf(1.1, 9000) % 5000, times, random.lognormal(size=9000), times % 9)
    whole = Profiles(1200, 20 * DAY).read(events)
    profiles, pieces = Profiles(1200, 20 * DAY), []
    for rows in np.split(np.arange(9000), np.sort(random.integers(9000, size=12))):
        pieces.append(profiles.read(Visits(*(column[rows] for column in events))))
        state, profiles = profiles.snapshot(), Profiles(1200, 20 * DAY)
        profiles.restore(state)
    np.testing.assert_array_equal(np.concatenate(pieces), whole)


@pytest.mark.parametrize("seed", range(5))
def test_an_event_within_the_horizon_is_always_a_duplicate_and_a_new_one_never(seed):
    random = np.random.default_rng(seed)
    ids, contents = (
        hash_numbers(random.integers(500, size=5000)),
        hash_numbers(random.integers(1000, 1003, 5000)),
    )
    times, recent, pieces = np.zeros(5000, np.int64), RecentEvents(200), []
    for rows in np.split(np.arange(5000), np.sort(random.integers(5000, size=9))):
        pieces.append(recent.check(ids[rows], contents[rows], times[rows], times[rows] < 0))
        state, recent = recent.snapshot(), RecentEvents(200)
        recent.restore(state)
    outcomes = np.concatenate(pieces)
    assert np.array_equal(outcomes, RecentEvents(200).check(ids, contents, times, times < 0))
    admitted = []
    for event, outcome in zip(
        zip(ids.tolist(), contents.tolist(), strict=True), outcomes, strict=True
    ):
        assert outcome == DUPLICATE or event not in admitted[-200:]
        assert outcome != DUPLICATE or event in admitted[-400:]
        assert outcome != NEW or event[0] not in dict(admitted[-200:])
        assert outcome != REUSED_ID or event[0] in dict(admitted[-400:])
        admitted += [] if outcome == DUPLICATE else [event]
