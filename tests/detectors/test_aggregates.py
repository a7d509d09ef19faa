"""Every aggregate must equal a brute-force computation."""

import copy
import math

import numpy as np
import pytest

from detectors.aggregates.sliding import Arrivals, Function
from detectors.aggregates.windows import Limits, Window, Windows

BY_HAND = {
    Function.COUNT: len,
    Function.SUM: math.fsum,
    Function.MEAN: lambda values: math.fsum(values) / len(values) if values else math.nan,
    Function.MIN: lambda values: min(values, default=math.nan),
    Function.MAX: lambda values: max(values, default=math.nan),
    Function.DISTINCT: lambda values: len(set(values)),
}
WINDOWS = [
    Window(function, "code" if function is Function.DISTINCT else "amount", within)
    for function in Function
    for within in (7, 300)
]
LATENESS = 200
ROOMY = Limits(10_000, 10**6, 10**5, LATENESS)


def arrivals(seed, n=2500):
    """Busy and quiet keys, with ties, late events, updates, gaps and a few misdated events."""
    random = np.random.default_rng(seed)
    clock = random.integers(2, size=n).cumsum()
    time = clock - random.integers(LATENESS, size=n) * (random.random(n) < 0.1)
    key, ids = (
        random.zipf(1.5, n).clip(max=40).astype(np.uint64) - np.uint64(seed % 2),
        np.arange(n),
    )
    update = random.random(n) < 0.1
    for row in np.flatnonzero(update):
        earlier = max(row - random.integers(1, 30), 0)
        key[row], ids[row] = key[earlier], ids[earlier]
    amounts = [random.lognormal(3, 3, n).round(2), random.integers(-2, 3, n), np.arange(n) / 10]
    values = np.stack([amounts[seed % 3], random.integers(60, size=n)], axis=1).astype(float)
    values[random.random((n, 2)) < 0.3] = np.nan
    return Arrivals(key, ids, time, clock, random.random(n) < 0.02, update, values)


def brute_force(events):
    stored, results = {}, []
    for key, event, time, _, misdated, update, values in zip(*map(list, events), strict=True):
        own = stored.setdefault(key, {})
        if update and not misdated:
            own.pop(event, None)
        visible = [*own.values(), (time, values)]
        if not misdated:
            own[event] = time, values
        results.append([])
        for function, column, within in WINDOWS:
            inside = (v[int(column == "code")] for t, v in visible if time - within < t <= time)
            results[-1].append(BY_HAND[function]([v for v in inside if v == v]) if key else np.nan)
    return np.array(results)


def in_pieces(events, limits, seed):
    """Read in random batches, with a restart before some."""
    random, windows, results = np.random.default_rng(seed), Windows(WINDOWS, limits), []
    for rows in np.split(np.arange(len(events.key)), np.sort(random.integers(2500, size=12))):
        if random.random() < 0.4:
            state, windows = copy.deepcopy(windows.snapshot()), Windows(WINDOWS, limits)
            windows.restore(state)
        results.append(windows.read(Arrivals._make(column[rows] for column in events)))
    return np.concatenate(results)


@pytest.mark.parametrize("seed", range(6))
def test_windows_equal_a_brute_force_computation(seed):
    events = arrivals(seed)
    results = in_pieces(events, ROOMY, seed)
    np.testing.assert_array_equal(results[:, :-1], brute_force(events))
    assert not np.nansum(results[:, -1])


@pytest.mark.parametrize(
    "limits",
    [
        Limits(10_000, 10**6, 40, LATENESS),
        Limits(10_000, 200, 10**5, LATENESS),
        Limits(16, 10**6, 10**5, LATENESS),
    ],
)
def test_a_window_is_exact_unless_it_says_that_a_limit_cut_it_short(limits):
    events = arrivals(0)
    results = Windows(WINDOWS, limits).read(events)
    whole = results[:, -1] == 0
    assert 30 < whole.sum() < len(whole)
    np.testing.assert_array_equal(results[whole, :-1], brute_force(events)[whole])
    np.testing.assert_array_equal(in_pieces(events, limits, 1), results)


def test_a_huge_amount_leaves_no_trace_in_later_sums():
    time, no = np.arange(400), np.zeros(400, bool)
    amounts = np.where(time == 150, 1e30, 0.1)[:, None]
    windows = Windows([Window(Function.SUM, "amount", 100)], ROOMY)
    sums = windows.read(Arrivals(np.ones(400, np.uint64), time, time, time, no, no, amounts))
    assert sums[250:, 0] == pytest.approx(10, rel=1e-12)


def test_memory_is_bounded_for_keys_that_are_seen_once():
    windows, no = Windows(WINDOWS[:1], Limits(1000, 1000, 100, 10**9)), np.zeros(50_000, bool)
    time = np.arange(50_000)
    keys = np.random.default_rng(0).integers(1, 2**63, 50_000).astype(np.uint64)
    assert (
        windows.read(Arrivals(keys, time, time, time, no, no, np.ones((50_000, 1))))[:, 0] == 1
    ).all()
    assert windows.snapshot()["pool"]["room"] < 5000
