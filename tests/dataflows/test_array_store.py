import numpy as np
import pytest

from dataflows.state.array_store import ArrayStore
from dataflows.state.folder import Folder
from detectors.arrays import DAY, MINUTE
from detectors.entities.habits import Visits
from detectors.entities.hashing import hash_numbers
from detectors.entities.profiles import Profiles


def size(folder):
    return sum(path.stat().st_size for path in folder.path.iterdir())


def visits(entities, start):
    time = (start + np.arange(len(entities))) * MINUTE
    keys = hash_numbers(entities)
    return Visits(
        keys, keys[::-1].copy(), time, time, entities % 97 + 1.0, time < 0, time < 0, 0 * time
    )


def test_an_array_is_written_once_and_deleted_when_no_snapshot_needs_it(tmp_path):
    folder, lasting = Folder(tmp_path), np.arange(50_000)
    array_store, states = ArrayStore(folder), []
    for number in range(10):
        states.append(array_store.put({"both": [lasting, (np.full(50_000, number), number)]}))
        folder.settle()
    assert len(list(tmp_path.iterdir())) == 4
    first, (second, number) = ArrayStore(Folder(tmp_path)).take(states[-2])["both"]
    assert (first.tolist(), set(second), number) == (lasting.tolist(), {8}, 8)


def test_of_a_table_only_the_changed_rows_are_written(tmp_path):
    folder, profiles = Folder(tmp_path), Profiles(100_000, 90 * DAY)
    array_store = ArrayStore(folder)
    profiles.read(visits(np.arange(20_000), 0))
    array_store.put(profiles.snapshot())
    whole = size(folder)
    profiles.read(visits(np.arange(200), 20_000))
    array_store.put(profiles.snapshot())
    assert size(folder) == whole * 1.01


@pytest.mark.parametrize("seed", range(5))
def test_crashes_between_snapshots_leave_a_table_as_if_undisturbed(tmp_path, seed):
    random, done = np.random.default_rng(seed), 0
    undisturbed, profiles = Profiles(3000, 10 * DAY), Profiles(3000, 10 * DAY)
    array_store = ArrayStore(folder := Folder(tmp_path))
    for _ in range(60):
        batch = visits(random.integers(4000, size=random.choice([1, 50, 1500])), done)
        done += len(batch.time)
        assert profiles.read(batch).tobytes() == undisturbed.read(batch).tobytes()
        state = array_store.put(profiles.snapshot())
        folder.settle()
        if random.random() < 0.3:  # the next snapshot is written, but never committed
            profiles.read(visits(random.integers(9000, size=random.choice([5, 2000])), done))
            array_store.put(profiles.snapshot())
            folder.settle()
            array_store, profiles = ArrayStore(folder := Folder(tmp_path)), Profiles(3000, 10 * DAY)
            profiles.restore(array_store.take(state))
    assert size(folder) < 12 * undisturbed.rows.nbytes
