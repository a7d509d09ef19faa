import numpy as np
import pyarrow as pa
import pytest

from dataflows.core.events import Events, Records, Rejection
from dataflows.core.fields import Fields
from dataflows.sources.merge import Merger
from detectors.arrays import FOREVER

FIELDS = Fields(id="id")


def events(partition, times, ids):
    offsets = np.arange(len(times))
    values = {"id": pa.array([str(number) for number in ids], pa.string())}
    return Events.of(FIELDS, offsets * 0 + partition, offsets, np.array(times, np.int64), values)


def merged(partitions, random):
    """The ids that come out when the partitions deliver in random turns and sizes."""
    merger, out = Merger(range(len(partitions)), events(0, [], [])), []
    remaining = dict(enumerate(partitions))
    while remaining:
        number, size = random.choice(list(remaining)), random.integers(1, 60)
        merger.add(number, Records(remaining[number][:size], []))
        remaining[number] = remaining[number][size:]
        if not len(remaining[number]):
            del remaining[number]
        done = set(range(len(partitions))) - set(remaining)
        out += map(int, merger.release(dict.fromkeys(done, FOREVER)).events.ids().to_pylist())
    return out


@pytest.mark.parametrize("seed", range(20))
def test_ordered_partitions_merge_by_time_and_id(seed):
    random = np.random.default_rng(seed)
    times, ids = np.sort(random.integers(200, size=600)), random.permutation(600)
    homes = random.choice(4, size=600, p=[0.7, 0.2, 0.1, 0])
    partitions = [events(p, times[homes == p], ids[homes == p]) for p in range(4)]
    assert merged(partitions, random) == ids[np.lexsort([ids, times])].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_wrong_timestamps_do_not_displace_other_events(seed):
    random = np.random.default_rng(seed)
    times, ids = np.arange(1000, 1600), np.arange(600)
    times[[100, 300]], times[[200, 400]] = 10**9, 0
    out = merged([events(p, times[p::3], ids[p::3]) for p in range(3)], random)
    assert sorted(out) == ids.tolist()
    assert [i for i in out if i % 100] == [i for i in ids if i % 100]


@pytest.mark.parametrize("seed", range(20))
def test_a_disordered_partition_comes_out_the_same_in_any_batches(seed):
    random = np.random.default_rng(seed)
    partition = events(
        0, np.arange(600) // 3 + random.integers(4, size=600), random.permutation(600)
    )
    assert merged([partition], random) == merged([partition], random)


def test_a_rejection_waits_behind_held_events_so_that_the_saved_offset_covers_it():
    merger, rejection = Merger([0, 1], events(0, [], [])), Rejection(0, 9, None, "empty message")
    merger.add(0, Records(events(0, [1, 2], [1, 2]), [rejection]))
    assert (merger.release({}).rejections, merger.first_offset(0)) == ([], 0)
    assert merger.release({0: FOREVER, 1: FOREVER}).rejections == [rejection]
