"""Adds events to their keys' windows, and computes the aggregates of each window.

A key's entries lie side by side in a pool, in time order. A few are simply scanned. For a busy key,
each aggregate keeps a cursor: its value over some range of the entries, which is moved one entry at
a time. Cursors are only a cache, and sums carry their rounding error, so both ways agree.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.typed import Dict
from numpy.typing import NDArray

from detectors.arrays import Floats, Hashes, Ints, Mask
from detectors.entities.table import NOBODY


class Function(IntEnum):
    COUNT = 0
    SUM = 1
    MEAN = 2
    MIN = 3
    MAX = 4
    DISTINCT = 5


Record = Any  # one element of a structured array
Occurrences = Any  # how often each value lies within a cursor, by a hash of both

TIME, ID, FIRST_VALUE = range(3)  # the columns of the pool
KEY = np.dtype(
    [
        ("key", "u8"),
        ("last_seen", "i8"),
        ("dropped_until", "i8"),  # the time of its latest entry that was dropped for lack of room
        ("start", "i4"),
        ("count", "i4"),
        ("room", "i4"),
        ("cursors", "i4"),  # its row of cursors, or 0
    ]
)
AGGREGATE = np.dtype([("function", "i8"), ("column", "i8"), ("within", "i8")])
CURSOR = np.dtype(
    [("first", "i8"), ("stop", "i8"), ("count", "i8"), ("value", "f8"), ("error", "f8")]
)
POOL = np.dtype(
    [
        ("used", "i8"),  # rows
        ("cursors", "i8"),  # rows of cursors in use
        ("retention", "i8"),
        ("most_per_key", "i8"),
        ("dropped_until", "i8"),  # as for a key
    ]
)
MOST_SCANNED = 24  # entries; a key with more gets cursors
_NEVER = -(2**62)


class Arrivals(NamedTuple):
    """Events as one group of windows sees them. Each array has an entry per event."""

    key: Hashes
    id: Ints
    time: Ints
    clock: Ints
    misdated: Mask  # it is in its own window, and is then forgotten
    update: Mask  # it takes the place of the entry with its id
    values: Floats  # (events, columns), with NaN where an event does not count


@njit(cache=True)
def no_occurrences() -> Occurrences:
    return Dict.empty(types.uint64, types.int64)


# Numba's cache watches only the file of the function that Python calls, so all it calls is here.
@njit(cache=True, error_model="numpy")
def slide(
    pools: NDArray[Any],
    keys: NDArray[Any],
    entries: Ints,
    changed: Mask,
    aggregates: NDArray[Any],
    cursors: NDArray[Any],
    occurrences: Occurrences,
    places: Ints,
    arrivals: Arrivals,
    out: Floats,
) -> int:
    """Take events until the pool is full, and return how many were taken.

    `out` gets a column for each aggregate, and a last that is 1 where a window lacks entries.
    """
    hashes, ids, times, clocks, misdated, updates, values = arrivals
    pool, numbers, longest = pools[0], entries.view(np.float64), aggregates["within"].max()
    for i in range(len(places)):
        if places[i] == NOBODY:
            continue
        key, time = keys[places[i]], times[i]
        if key.key == 0:
            key.key, key.dropped_until = hashes[i], _NEVER
        key.last_seen = clocks[i] if misdated[i] else max(clocks[i], time)
        counts = False
        for column in range(values.shape[1]):
            counts |= values[i, column] == values[i, column]
        if counts and key.count == key.room:
            if pool.used + 2 * key.count + 1 > len(entries):
                return i
            _move_to_end(pool, key, entries, changed)

        if updates[i] and not misdated[i]:
            place = key.count - 1
            while place >= 0 and entries[key.start + place, ID] != ids[i]:
                place -= 1
            if place >= 0:
                _remove(key, place, entries, changed, aggregates, cursors, occurrences)
        stop = key.count
        while stop and entries[key.start + stop - 1, TIME] > time:
            stop -= 1
        if counts:
            row = key.start + stop
            for later in range(key.start + key.count, row, -1):
                _copy(entries, changed, later - 1, later)
            entries[row, TIME], entries[row, ID], changed[row] = time, ids[i], True
            for column in range(values.shape[1]):
                numbers[row, FIRST_VALUE + column] = values[i, column]
            key.count += 1
            if key.cursors:
                _follow_change(key, stop, 1, numbers, aggregates, cursors, occurrences)
            stop += 1

        if key.count > MOST_SCANNED and not key.cursors:
            key.cursors = pool.cursors = pool.cursors + 1
        for index in range(len(aggregates)):
            aggregate = aggregates[index]
            after = time - aggregate.within
            if key.cursors:
                cursor = cursors[key.cursors, index]
                first = _first_after(entries, key.start, min(cursor.first, stop), stop, after)
                out[i, index] = _moved(
                    cursor, key, index, aggregate, numbers, first, stop, occurrences
                )
            else:
                first = _first_after(entries, key.start, stop, stop, after)
                out[i, index] = _scanned(aggregate, numbers, key.start + first, key.start + stop)
        out[i, -1] = max(key.dropped_until, pool.dropped_until) > time - longest

        if misdated[i]:
            if counts:
                _remove(key, stop - 1, entries, changed, aggregates, cursors, occurrences)
            continue
        expired = min(time, clocks[i]) - pool.retention
        while key.count and (entries[key.start, TIME] <= expired or key.count >= pool.most_per_key):
            if entries[key.start, TIME] > expired:
                key.dropped_until = max(key.dropped_until, entries[key.start, TIME])
            if key.cursors:
                _follow_change(key, 0, -1, numbers, aggregates, cursors, occurrences)
            key.start, key.count, key.room = key.start + 1, key.count - 1, key.room - 1
    return len(places)


@njit(inline="always")
def _copy(entries: Ints, changed: Mask, source: int, target: int) -> None:
    for column in range(entries.shape[1]):
        entries[target, column] = entries[source, column]
    changed[target] = True


@njit(inline="always")
def _move_to_end(pool: Record, key: Record, entries: Ints, changed: Mask) -> None:
    """Give a key twice the room, at the end of the pool."""
    for place in range(key.count):
        _copy(entries, changed, key.start + place, pool.used + place)
    key.start, key.room = pool.used, 2 * key.count + 1
    pool.used += key.room


@njit()
def _remove(
    key: Record,
    place: int,
    entries: Ints,
    changed: Mask,
    aggregates: NDArray[Any],
    cursors: NDArray[Any],
    occurrences: Occurrences,
) -> None:
    if key.cursors:
        _follow_change(key, place, -1, entries.view(np.float64), aggregates, cursors, occurrences)
    key.count -= 1
    for row in range(key.start + place, key.start + key.count):
        _copy(entries, changed, row + 1, row)


@njit(inline="always")
def _first_after(entries: Ints, start: int, guess: int, stop: int, time: int) -> int:
    """Return the first place before `stop` whose entry is after `time`, searching from `guess`."""
    while guess and entries[start + guess - 1, TIME] > time:
        guess -= 1
    while guess < stop and entries[start + guess, TIME] <= time:
        guess += 1
    return guess


@njit(inline="always")
def _two_sum(total: float, value: float) -> tuple[float, float]:
    """Return a sum and what rounding took from it (Knuth 1969)."""
    rounded = total + value
    part = rounded - total
    return rounded, (total - (rounded - part)) + (value - part)


@njit(inline="always")
def _result(function: int, count: int, value: float) -> float:
    if function == Function.COUNT or function == Function.DISTINCT:
        return float(count)
    if function == Function.SUM:
        return value if count else 0.0
    if count == 0:
        return np.nan
    return value / count if function == Function.MEAN else value


@njit(inline="always")
def _is_beyond(function: int, value: float, extreme: float) -> bool:
    return value < extreme if function == Function.MIN else value > extreme


@njit(inline="always")
def _scanned(aggregate: Record, numbers: Floats, first: int, stop: int) -> float:
    """Compute an aggregate of the pool's rows from `first` to `stop`."""
    function, column = aggregate.function, aggregate.column
    count, result, error = 0, 0.0, 0.0
    for row in range(first, stop):
        value = numbers[row, column]
        if value != value:
            continue
        if function == Function.DISTINCT:
            earlier = row - 1
            while earlier >= first and numbers[earlier, column] != value:
                earlier -= 1
            if earlier >= first:
                continue
        elif function == Function.SUM or function == Function.MEAN:
            result, lost = _two_sum(result, value)
            error += lost
        elif count == 0 or _is_beyond(function, value, result):
            result = value
        count += 1
    return _result(function, count, result + error)


@njit(inline="always")
def _include(
    cursor: Record, number: int, function: int, value: float, sign: int, occurrences: Occurrences
) -> None:
    """Add a value to the cursor with that `number`, or take it out if `sign` is -1.

    For an extreme, the cursor counts the entries that equal it, or holds -1 if none is left.
    """
    if value != value:
        return
    if function == Function.DISTINCT:
        pair = np.uint64(value) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
        count = occurrences.get(pair, 0) + sign
        if count:
            occurrences[pair] = count
        else:
            del occurrences[pair]
        cursor.count += sign * (count == (sign > 0))
    elif function == Function.MIN or function == Function.MAX:
        if cursor.count > 0 and value == cursor.value:
            cursor.count = cursor.count + sign or -1
        elif sign > 0 and (
            cursor.count == 0 or (cursor.count > 0 and _is_beyond(function, value, cursor.value))
        ):
            cursor.count, cursor.value = 1, value
    else:
        cursor.count += sign
        total, lost = _two_sum(cursor.value, sign * value)
        cursor.value, cursor.error = _two_sum(total, cursor.error + lost)


@njit()
def _follow_change(
    key: Record,
    place: int,
    sign: int,
    numbers: Floats,
    aggregates: NDArray[Any],
    cursors: NDArray[Any],
    occurrences: Occurrences,
) -> None:
    """Tell a key's cursors that the entry at `place` has been added, or is about to be removed."""
    for index in range(len(aggregates)):
        aggregate, cursor = aggregates[index], cursors[key.cursors, index]
        if place < cursor.first:
            cursor.first, cursor.stop = cursor.first + sign, cursor.stop + sign
        elif place < cursor.stop:
            value, number = numbers[key.start + place, aggregate.column], _number(key, index)
            _include(cursor, number, aggregate.function, value, sign, occurrences)
            cursor.stop += sign


@njit(inline="always")
def _number(key: Record, index: int) -> int:
    return int(key.cursors) << 16 | index


@njit()
def _moved(
    cursor: Record,
    key: Record,
    index: int,
    aggregate: Record,
    numbers: Floats,
    first: int,
    stop: int,
    occurrences: Occurrences,
) -> float:
    """Move a cursor to the key's entries from `first` to `stop`, and return their aggregate."""
    function, column, number = aggregate.function, aggregate.column, _number(key, index)
    is_extreme, edge = function == Function.MIN or function == Function.MAX, first
    if is_extreme:
        # The oldest entries are left to a scan, so that the cursor's extreme seldom expires. A
        # new search is needed only once in about the square root of the window's length.
        margin = int(math.sqrt(stop - first))
        if cursor.count < 0 or not first <= cursor.first <= min(first + 2 * margin, stop):
            cursor.first = cursor.stop = first + margin
            cursor.count = 0
        edge = cursor.first
    while cursor.first != edge or cursor.stop != stop:
        if cursor.stop < stop:
            place, sign, cursor.stop = cursor.stop, 1, cursor.stop + 1
        elif cursor.first > edge:
            place, sign, cursor.first = cursor.first - 1, 1, cursor.first - 1
        elif cursor.first < edge:
            place, sign, cursor.first = cursor.first, -1, cursor.first + 1
        else:
            place, sign, cursor.stop = cursor.stop - 1, -1, cursor.stop - 1
        _include(cursor, number, function, numbers[key.start + place, column], sign, occurrences)
    if not is_extreme:
        return _result(function, cursor.count, cursor.value)
    if cursor.count <= 0:
        edge = stop if cursor.count else edge
        return _scanned(aggregate, numbers, key.start + first, key.start + edge)
    oldest = _scanned(aggregate, numbers, key.start + first, key.start + edge)
    return oldest if _is_beyond(function, oldest, cursor.value) else float(cursor.value)


@njit(cache=True)
def drop_until(keys: NDArray[Any], entries: Ints, time: int) -> None:
    """Drop each key's entries up to `time`."""
    for key in keys:
        while key.count and entries[key.start, TIME] <= time:
            key.start, key.count = key.start + 1, key.count - 1


@njit(cache=True)
def pack(keys: NDArray[Any], entries: Ints, packed: Ints) -> int:
    """Copy the keys' entries to a new pool, with half as much room again. Return the rows used."""
    used = 0
    for key in keys:
        for place in range(key.count):
            for column in range(entries.shape[1]):
                packed[used + place, column] = entries[key.start + place, column]
        key.start, key.room = used, key.count + key.count // 2
        used += key.room
    return used
