import numpy as np
import pytest

from detectors.arrays import DAY, HOUR
from detectors.collective.baselines import recurring_cycles
from detectors.collective.periods import review_periods
from detectors.collective.signals import Totals
from detectors.collective.silence import Counts
from detectors.collective.totals_watch import TotalsWatch
from detectors.collective.watcher import Rows, Scope, Texts

MONDAY = 19_723  # 2024-01-01
SHOPS = ["busy", "other", "rare"]


def clocks_and_shops(days=60, seed=0):
    """Three shops that close on Sundays."""
    random = np.random.default_rng(seed)
    clock = np.sort(random.integers(days * DAY, size=days * 200))
    clock = clock[clock // DAY % 7 != 6]
    return clock + MONDAY * DAY, random.choice(3, len(clock), p=[0.4, 0.595, 0.005])


def watched(clock, shops, *, idle=False, restart=False):
    """Feed events hour by hour, and return each pattern's message and entity."""
    scope, found = Scope(None, (), ("shop",), "shop", True, "day"), []
    watch = TotalsWatch(scope)
    for hour in range(clock[0] // HOUR, clock[-1] // HOUR + 1):
        if idle:
            found += watch.idle(hour * HOUR)
        if restart and hour % 24 == 5:
            state, watch = watch.snapshot(), TotalsWatch(scope)
            watch.restore(state)
        rows = slice(*clock.searchsorted([hour * HOUR, (hour + 1) * HOUR]))
        texts = Texts(shops[rows].astype(np.uint64) + 1, lambda i, s=shops[rows]: SHOPS[s[i]])
        found += watch.observe(Rows(clock[rows], clock[:0], {}, {"shop": texts}))
    return [(pattern.message.split(", where")[0], pattern.about) for pattern in found], watch


def test_an_outage_and_a_silent_shop_are_reported_once_and_sundays_never():
    clock, shops = clocks_and_shops()
    assert watched(clock, shops)[0] == []
    day = clock // DAY - MONDAY
    kept = ~np.isin(day, [36, 37, 38]) & ~((day >= 50) & (shops == 0))
    found, _ = watched(clock[kept], shops[kept])
    assert found[:3] == [
        ("no events in the day of 2024-02-06", {}),
        ("events resumed in the day of 2024-02-09, after 3 days without any", {}),
        ("no events for this shop in the day of 2024-02-20", {"shop": "busy"}),
    ]
    assert [entry for entry in found[3:] if entry[1]] == []
    assert watched(clock[kept], shops[kept], idle=True, restart=True)[0] == found


def test_a_stream_that_stops_is_reported_without_another_event():
    clock, shops = clocks_and_shops(30)
    _, watch = watched(clock, shops)
    end = (MONDAY + 30) * DAY
    assert [*watch.idle(end + DAY - 1)] == []
    (pattern,) = watch.idle(end + DAY)
    assert (pattern.details["silent_since"], pattern.severity) == ("2024-01-31", "high")
    late = Rows(
        clock[-1:], clock[:0], {}, {"shop": Texts(np.ones(1, np.uint64), SHOPS.__getitem__)}
    )
    assert [*watch.idle(end + DAY), *watch.observe(late)] == []
    assert not [p for p in watch.idle(end + 900 * DAY) if p.identity == pattern.identity]


def test_a_quiet_shop_may_have_an_empty_hour():
    random, hours = np.random.default_rng(0), np.arange(24 * 35)
    counts = random.poisson(5.5, (len(hours), 30)).astype(float)
    counts = np.column_stack([counts.sum(axis=1), counts])
    totals = Totals("hour", hours, counts, np.empty((*counts.shape, 0)), np.empty(0, bool))
    assert len(review_periods(totals, 0.025 / len(hours)).anomalous) == 0


def silences(unit, counts):
    periods = np.flatnonzero(counts)
    spread = Counts(unit, periods, counts[periods, None], int(periods[-1]))
    return [(s.first, s.last) for s in spread.silences(0, 0.025 / len(counts))]


@pytest.mark.parametrize("seed", range(5))
def test_nights_weekends_batches_and_growth_are_no_silence(seed):
    random, hours = np.random.default_rng(seed), np.arange(24 * 28)
    office = random.poisson(40 * (abs(hours % 24 - 13) < 5) * (hours // 24 % 7 < 5))
    batches = random.poisson(300 * (random.random(200) < 0.3))
    growing = random.poisson(np.geomspace(0.2, 300, 200))
    assert silences("hour", office) == silences("day", batches) == silences("day", growing) == []
    office[24 * 16 + 10 : 24 * 16 + 13] = 0
    assert silences("hour", office) == [(24 * 16 + 10, 24 * 16 + 12)]


def test_holidays_do_not_hide_a_collapse():
    random = np.random.default_rng(0)
    values = 1000 * (1 + 0.03 * random.standard_t(4, 215))
    values[random.choice(200, 15, replace=False)] *= random.uniform(0.6, 0.85, 15)
    values[210] = 320
    totals = Totals(
        "day", np.arange(215), np.ones((215, 1)), values[:, None, None], np.zeros(1, bool)
    )
    assert review_periods(totals, 0.025 / 215).anomalous[0] == 210


def test_irregular_dates_do_not_recur_just_because_few_days_have_rows():
    peaks = np.array([3, 10, 31, 45, 101, 108, 164])
    periods = np.union1d(peaks, np.arange(0, 200, 7))
    scores = 9.0 * np.isin(periods, peaks)
    assert recurring_cycles(scores, periods, np.flatnonzero(scores), "day") == {}
