"""What one entity usually does, and how far an event departs from it.

Each signal yields a reading: a departure in rough standard deviations, and the observed and
usual values behind it. An event is compared first and learned from afterwards. The departure is
NaN while the entity has too little history to tell.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, HOUR, MINUTE, SECOND, Floats, Hashes, Ints, Mask
from detectors.entities.table import NOBODY


class Signal(IntEnum):
    """The ways in which an event can be unusual for its entity."""

    AMOUNT = 0
    BURST = 1
    DAILY_COUNT = 2
    DAILY_SPEND = 3
    SILENCE = 4
    NEW_COUNTERPARTS = 5
    TIME_OF_DAY = 6


DEPARTURE, VALUE, USUAL = range(3)
Readings = NDArray[np.float32]  # (events, signals, 3)
Record = Any  # one element of a structured array
# One event's readings. Numba passes a record as a bare pointer, but counts references to arrays.
READINGS = np.dtype([("table", "f4", (len(Signal), 3))])

BURST_SPAN = 10 * MINUTE
DAY_PARTS = 6

PROFILE = np.dtype(
    [
        ("key", "u8"),
        ("last_seen", "i8"),
        ("burst_start", "i8"),
        ("day_start", "i8"),
        ("counterparts", "u8", 4),  # a 256-bit Bloom filter
        ("events", "f4"),
        ("amounts", "f4"),
        ("usual_amount", "f4"),
        ("amount_spread", "f4"),
        ("burst_count", "f4"),
        ("usual_burst", "f4"),
        ("day_count", "f4"),
        ("usual_day_count", "f4"),
        ("day_spend", "f4"),
        ("usual_gap", "f4"),
        ("new_run", "f4"),
        ("new_share", "f4"),
        ("counterpart_bits", "u2"),
        ("day_parts", "u2", DAY_PARTS),
    ],
    align=True,
)
# What a shard knows of all its entities together; a new entity is compared with this.
POPULATION = np.dtype(
    [
        ("events", "f8"),
        ("burst", "f8"),
        ("spans", "f8"),
        ("span_count", "f8"),
        ("day_parts", "f8", DAY_PARTS),
    ]
)

_SIGNALS = len(Signal)
# These, and the factors that scale each departure below, are set by judgement.
_LEAST_HISTORY = 3  # events, before an entity has habits
_SETTLED = 8  # amounts, before its usual one is trusted against a much larger one
_MEMORY = 32  # events that a usual value mostly rests on
_SPAN_MEMORY = 8  # the same, in bursts or days
_POPULATION_MEMORY = 4096
_MOST_PULL = 4  # one event counts as at most this many times the usual value
_PRIOR_SPREAD, _LEAST_SPREAD = 0.6, 0.1
_QUIET_BURST = 2  # a mean count up to this is usable before any span has ended
_FULL_FILTER = 96  # bits


class Visits(NamedTuple):
    """Events as one entity field sees them. Each array has an entry per event."""

    entity: Hashes
    counterpart: Hashes
    time: Ints
    clock: Ints
    size: Floats  # the amount without its sign, or 0 for a refund
    misdated: Mask
    declined: Mask  # its amount is compared, but was not spent
    utc_offset: Ints


# Numba's cache watches only the file of the function that Python calls, so all it calls is here.
@njit(cache=True, error_model="numpy")
def compare(
    profiles: NDArray[Any],
    populations: NDArray[Any],
    places: Ints,
    visits: Visits,
    expiry: int,
    readings: NDArray[Any],
) -> None:
    """Fill `readings` for the events whose entities are at `places` in `profiles`."""
    entities, counterparts, times, clocks, sizes, misdated, declined, utc_offsets = visits
    blank, population = np.zeros(1, dtype=profiles.dtype), populations[0]
    copies = blank.copy()
    for i in range(len(places)):
        reading = readings[i]
        if places[i] == NOBODY or misdated[i]:
            for signal in range(_SIGNALS):
                reading.table[signal, DEPARTURE] = np.nan
            if places[i] == NOBODY:
                reading.table[:, VALUE] = np.nan
                continue
        profile, now = profiles[places[i]], min(times[i], clocks[i])
        if now - profile.last_seen > expiry and not misdated[i]:
            profiles[places[i]] = blank[0]
        profile.key = entities[i]
        if misdated[i]:  # only what needs no time is compared, and on a copy
            copies[0] = profiles[places[i]]
            _compare_amount(copies[0], sizes[i], 0, False, reading)
            if counterparts[i]:
                _note(reading, Signal.NEW_COUNTERPARTS, 0, 0, 0)
                _compare_counterpart(copies[0], counterparts[i], reading)
            _note(reading, Signal.DAILY_SPEND, np.nan, 0, 0)
            continue
        if profile.last_seen > clocks[i]:  # it was made before the clock was put back
            profile.last_seen = now
            profile.burst_start, profile.day_start = now - BURST_SPAN, now - DAY
        population.events = min(population.events + 1, _POPULATION_MEMORY)
        silence = now - profile.last_seen
        _compare_pace(profile, population, times[i], now, reading)
        _compare_time_of_day(profile, population, times[i] + utc_offsets[i], reading)
        _compare_amount(profile, sizes[i], silence, not declined[i], reading)
        if counterparts[i]:
            _compare_counterpart(profile, counterparts[i], reading)
        profile.events += 1


@njit(inline="always")
def _note(readings: Record, signal: Signal, departure: float, value: float, usual: float) -> None:
    readings.table[signal.value, DEPARTURE] = departure
    readings.table[signal.value, VALUE] = value
    readings.table[signal.value, USUAL] = usual


@njit(inline="always")
def _moved(usual: float, value: float, weight: float) -> float:
    """Move `usual` towards `value` by 1 / `weight`. The value is capped, to resist attacks."""
    if usual == 0:
        return value
    return usual + (min(value, _MOST_PULL * usual) - usual) / weight


@njit(inline="always")
def _surplus(count: float, usual: float) -> float:
    """Return a count's excess in deviations: Poisson noise plus 30% of the usual count."""
    return max(count - usual, 0.0) / math.sqrt(usual + (0.3 * usual) ** 2)


@njit(inline="always")
def _compare_amount(
    profile: Record, size: float, silence: int, spent: bool, readings: Record
) -> None:
    """Compare the amount, and the day's spending so far, with the entity's usual ones."""
    usual, seen = profile.usual_amount, profile.amounts
    profile.day_spend += size * spent
    spend = usual * profile.usual_day_count
    if seen < _LEAST_HISTORY or spend == 0:
        _note(readings, Signal.DAILY_SPEND, np.nan, profile.day_spend, 0)
    elif size and profile.day_count > 1 and profile.day_spend > spend:  # one is just its amount
        noise = math.sqrt(2 / profile.usual_day_count + 0.1)
        departure = math.log(profile.day_spend / spend) / noise
        _note(readings, Signal.DAILY_SPEND, departure, profile.day_spend, spend)
    else:
        _note(readings, Signal.DAILY_SPEND, 0, profile.day_spend, spend)
    _note(readings, Signal.AMOUNT, np.nan, size, usual)
    if size == 0:
        return
    # Huge amounts move the mean by the hour, not by the event, so a fast attack cannot shift it.
    slowing = 1.0
    if size > _MOST_PULL * usual and seen >= _SETTLED:
        slowing = max(HOUR / max(silence, 1), 1.0)
    if seen == 0:
        profile.amount_spread = _PRIOR_SPREAD
    else:
        # Bounded below, because a tiny amount is no more suspicious than a small one.
        change = 2 * (math.sqrt(size / usual) - 1) if size > usual else size / usual - 1
        spread = max(profile.amount_spread, _LEAST_SPREAD)
        if seen >= _LEAST_HISTORY:
            _note(readings, Signal.AMOUNT, change / (1.25 * spread), size, usual)
        if spent:
            weight = min(seen + _LEAST_HISTORY, _MEMORY) * slowing
            profile.amount_spread = _moved(spread, abs(change), weight)
    if not spent:
        return
    profile.amounts = min(seen + 1, _MEMORY)
    if seen < _LEAST_HISTORY:
        profile.usual_amount = usual + (size - usual) / profile.amounts
    else:
        profile.usual_amount = _moved(usual, size, profile.amounts * slowing)


@njit(inline="always")
def _compare_pace(
    profile: Record, population: Record, time: int, now: int, readings: Record
) -> None:
    """Compare the counts in ten minutes and in a day, and the time since the last event.

    A span opens with the first event after the last span ended. The event's own `time` decides
    whether it falls in a span, but only `now`, which is never ahead of the clock, is stored.
    """
    if profile.events == 0:
        profile.last_seen = profile.burst_start = profile.day_start = now
    if time - profile.burst_start >= BURST_SPAN:
        if profile.burst_count:
            profile.usual_burst = _moved(profile.usual_burst, profile.burst_count, _SPAN_MEMORY)
            population.spans = min(population.spans + 1, _POPULATION_MEMORY)
            change = profile.burst_count - population.span_count
            population.span_count += change / population.spans
        profile.burst_start, profile.burst_count = now, 0
    if time - profile.day_start >= DAY and profile.day_count:
        profile.usual_day_count = _moved(profile.usual_day_count, profile.day_count, _SPAN_MEMORY)
        profile.day_start, profile.day_count, profile.day_spend = now, 0, 0

    # Midnight to the microsecond is a date without a time, which says nothing about minutes.
    if time > profile.burst_start - BURST_SPAN and time % DAY:
        profile.burst_count += 1
        count, usual = profile.burst_count, profile.usual_burst or population.span_count
        # In a stream's first span, only quiet traffic shows already what is usual.
        known = usual > 0 or population.burst <= _QUIET_BURST
        usual = usual or max(population.burst, 1.0)
        _note(readings, Signal.BURST, _surplus(count, usual) if known else np.nan, count, usual)
        population.burst += (count - population.burst) / population.events
    if time > profile.day_start - DAY:
        profile.day_count += 1
        count, usual = profile.day_count, profile.usual_day_count
        # Days differ more than chance would have them, and few are known.
        departure = _surplus(count, usual + 1) / 1.4 if usual else np.nan
        _note(readings, Signal.DAILY_COUNT, departure, count, usual)

    if profile.events and time > profile.last_seen:
        gap, usual = (time - profile.last_seen) / SECOND, profile.usual_gap
        if profile.events >= _LEAST_HISTORY and usual and gap > usual:
            # Against at least some hours, so that a night is not a silence.
            _note(readings, Signal.SILENCE, math.log1p((gap - usual) / (usual + 21600)), gap, usual)
        profile.usual_gap += (gap - usual) / min(profile.events, _MEMORY)
    profile.last_seen = max(profile.last_seen, now)


@njit(inline="always")
def _compare_time_of_day(profile: Record, population: Record, time: int, readings: Record) -> None:
    """Measure how much rarer this part of the day is for the entity than for everyone.

    Its outright rarity would make every night look like an attack.
    """
    part = time % DAY * DAY_PARTS // DAY
    counts: Floats = profile.day_parts
    everyone: Floats = population.day_parts
    total = 0.0
    for other in range(DAY_PARTS):
        total += counts[other]
    expected = total * everyone[part]
    if counts[part] < expected:
        departure = (expected - counts[part]) / (expected + 2) * 2
        _note(readings, Signal.TIME_OF_DAY, departure, counts[part] / total, everyone[part])
    for other in range(DAY_PARTS):
        everyone[other] += ((other == part) - everyone[other]) / population.events
        if total >= _POPULATION_MEMORY:
            counts[other] //= 2
    counts[part] += 1


@njit(inline="always")
def _compare_counterpart(profile: Record, counterpart: np.uint64, readings: Record) -> None:
    """Measure how unlikely the current run of never-seen counterparts is for this entity."""
    word, bit = np.int64(counterpart >> np.uint64(6)) & 3, counterpart & np.uint64(63)
    new = not (profile.counterparts[word] >> bit) & np.uint64(1)
    if profile.events == 0:
        profile.new_share = 1
    share = max(profile.new_share, 0.05)
    profile.new_run = profile.new_run + 1 if new else 0
    if new:
        departure = -math.log(share) * min(profile.new_run, _MEMORY) / 1.5
        _note(readings, Signal.NEW_COUNTERPARTS, departure, profile.new_run, share / (1.05 - share))
        if profile.counterpart_bits >= _FULL_FILTER:
            # Starting afresh makes everything new for a while, so that must be expected.
            for other in range(4):
                profile.counterparts[other] = 0
            profile.counterpart_bits, profile.new_share = 0, 1
        profile.counterparts[word] |= np.uint64(1) << bit
        profile.counterpart_bits += 1
    profile.new_share += (new - profile.new_share) / min(profile.events + 2, _MEMORY)
