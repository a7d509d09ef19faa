"""How fast an entity gathers counterparts, declines, large amounts and distance, against its usual.

As in `habits.py`, each signal yields a reading: a departure, a value and a usual value.
"""

import math
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, HOUR, MINUTE, SECOND, Floats, Hashes, Ints, Mask, Singles, State
from detectors.entities.habits import DEPARTURE, USUAL, VALUE, Readings
from detectors.entities.table import NOBODY, EntityTable


class Velocity(Enum):
    """The signals, in the order of their readings. DISTINCT and NEW can have several."""

    EVENTS = auto()  # so far; this and the next two have only a value
    GAP = auto()  # seconds since its last event
    PREVIOUS_AMOUNT = auto()
    LARGE_RUN = auto()  # amounts far above its usual one, lately
    DISTINCT = auto()  # counterparts in a day
    DECLINES = auto()  # in an hour
    NEW = auto()  # a category's value that it has not had
    KILOMETRES = auto()  # from its last event
    SPEED = auto()


PLAIN = Velocity.EVENTS, Velocity.GAP, Velocity.PREVIOUS_AMOUNT
_EVENTS, _GAP, _PREVIOUS_AMOUNT, _LARGE_RUN, _FIRST_COUNT = range(5)  # places among the readings
MOST_COUNTS, MOST_CATEGORIES = 4, 3
_EARTH_RADIUS = 6371.0088  # the mean, in kilometres
_ROW = np.dtype(
    [
        ("key", "u8"),
        ("last_seen", "i8"),
        ("day_start", "i8"),
        ("placed_at", "i8"),
        ("categories", "u8", MOST_CATEGORIES),  # a 64-bit Bloom filter for each
        ("peaks", "f4", MOST_COUNTS),  # of the counts, in the current 24 hours
        ("usual_peaks", "f4", MOST_COUNTS),
        ("news", "f4", MOST_CATEGORIES),  # values seen
        ("events", "f4"),
        ("days", "f4"),
        ("recent", "f4"),  # this and the next two fade with age
        ("large", "f4"),
        ("large_count", "f4"),
        ("amount", "f4"),
        ("latitude", "f4"),
        ("longitude", "f4"),
    ],
    align=True,
)
_POPULATION = np.dtype(
    [
        ("started", "i8"),
        ("latest", "i8"),
        ("events", "f8"),
        ("excess", "f8"),
        ("counts", "f8", MOST_COUNTS),
    ]
)
Record = Any  # one element of a structured array

# These, and the factors that scale each departure below, are set by judgement.
_DAYS_REMEMBERED, _POPULATION_MEMORY = 8, 4096
_MOST_EVENTS = 30  # that are reported, so that the value does not grow with the stream's age
_FRESH_START = 7 * DAY  # after a longer gap in the stream, nothing is known to have been quiet
_QUIET = 2  # a mean count up to this is usable in a stream's first day
_LEAST_HISTORY = 5  # events, before a category can be new
_LARGE_FROM, _LARGE_RANGE = 0.5, 1.5  # logarithms of an amount over the usual one
_USUAL_EXCESS = 0.3  # more does not count as chance, so that an attack does not excuse itself
_MOST_GAIN = 4  # earlier large amounts can multiply an amount's own excess by this
_SAME_REGION = 100  # kilometres by which the places of one person may differ
_AIRLINER = 900  # kilometres an hour


class Moves(NamedTuple):
    """Events as one entity field sees them. Each array has a row per event."""

    entity: Hashes
    time: Ints
    clock: Ints
    misdated: Mask
    size: Floats
    declined: Mask
    over_usual: Singles  # the amount over the entity's usual one, or NaN
    counts: Floats  # (events, counts)
    categories: Hashes  # (events, categories)
    place: Floats  # (events, 2) in radians, or (events, 0)


class Velocities(EntityTable):
    """Follows up to `capacity` entities. `floors` has the least usual value of each count.

    If the entities are `alike`, as cards are, a new one is expected to do as the others. If not,
    as with merchants, it is expected to stay as quiet as it has been so far.
    """

    def __init__(self, capacity: int, expiry: int, floors: list[float], *, alike: bool) -> None:
        super().__init__(_ROW, capacity, expiry)
        self._alike = alike
        self._floors, self._population = np.array(floors, float), np.zeros(1, _POPULATION)

    def read(self, moves: Moves) -> Readings:
        """Compare each event with its entity's earlier ones, in order, and learn from it."""
        signals = (
            _FIRST_COUNT + moves.counts.shape[1] + moves.categories.shape[1] + moves.place.shape[1]
        )
        readings = np.full((len(moves.entity), signals, 3), np.nan, np.float32)
        for run, places in self.find(moves.entity, moves.clock):
            part, state = Moves._make(x[run] for x in moves), (self.rows, self._population)
            _compare(*state, places, part, self._floors, self._alike, self.expiry, readings[run])
        return readings

    def forget_amounts(self) -> None:
        self.clear("large", "large_count", "amount")

    def move_counts(self, sources: Ints) -> None:
        """Give each count the history of the one at its place in `sources`, or none for -1."""
        self._move(sources, peaks=0, usual_peaks=np.nan)

    def move_categories(self, sources: Ints) -> None:
        # Without a history, every value so far counts as having been new.
        self._move(sources, categories=0, news=self.rows["events"][:, None])

    def _move(self, sources: Ints, **blanks: Any) -> None:
        for field, blank in blanks.items():
            columns = self.rows[field]
            columns[:, : len(sources)] = np.where(sources >= 0, columns[:, sources], blank)
        self.mark_all_changed()

    def forget_places(self) -> None:
        self.clear("placed_at")

    def snapshot(self) -> State:
        return super().snapshot() | {"population": self._population.copy()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._population = state["population"].copy()


@njit(cache=True, error_model="numpy")
def _compare(
    rows: NDArray[Any],
    populations: NDArray[Any],
    places: Ints,
    moves: Moves,
    floors: Floats,
    alike: bool,
    expiry: int,
    out: Readings,
) -> None:
    entities, times, clocks, misdated, sizes, declined, over_usual, counts, categories, place = (
        moves
    )
    population, blank = populations[0], np.zeros(1, rows.dtype)
    for i in range(len(places)):
        if places[i] == NOBODY:
            continue
        row, now = rows[places[i]], min(times[i], clocks[i])
        if row.events == 0 or (now - row.last_seen > expiry and not misdated[i]):
            rows[places[i]] = blank[0]
            row.key, row.last_seen, row.day_start = entities[i], clocks[i], now
        if misdated[i]:
            continue
        if population.events == 0 or abs(clocks[i] - population.latest) > _FRESH_START:
            population.started = now
        population.latest = clocks[i]
        population.events = min(population.events + 1, _POPULATION_MEMORY)
        out[i, _EVENTS, VALUE] = min(row.events, _MOST_EVENTS)
        if row.events:
            out[i, _GAP, VALUE] = abs(times[i] - row.last_seen) / SECOND
            out[i, _PREVIOUS_AMOUNT, VALUE] = row.amount or np.nan
        row.amount = sizes[i]
        out[i, _LARGE_RUN, DEPARTURE] = _large_run(
            row, population, over_usual[i], declined[i], now - row.last_seen
        )
        out[i, _LARGE_RUN, VALUE], out[i, _LARGE_RUN, USUAL] = row.large_count, 0

        if not 0 <= clocks[i] - row.day_start < DAY:
            _end_day(row, now)
        for k in range(counts.shape[1]):
            count, usual = counts[i, k], row.usual_peaks[k]
            if count != count:
                continue
            row.peaks[k] = max(row.peaks[k], count)
            # A short memory, because counts grow while the stream is in its first day.
            population.counts[k] += (count - population.counts[k]) / (1 + population.events / 16)
            if alike:
                usual += (max(population.counts[k], usual) - usual) / (row.days + 1)
            # One that came in the stream's first day is judged early only if all traffic is quiet.
            if (
                row.days
                or row.day_start - population.started > DAY
                or population.counts[k] <= _QUIET
            ):
                usual = max(usual, floors[k]) if usual == usual else usual
                noise = math.sqrt(usual - floors[k] + 0.5 + (0.3 * usual) ** 2)
                out[i, _FIRST_COUNT + k, DEPARTURE] = (count - usual) / noise
            out[i, _FIRST_COUNT + k, VALUE], out[i, _FIRST_COUNT + k, USUAL] = count, usual

        signal = _FIRST_COUNT + counts.shape[1]
        for k in range(categories.shape[1]):
            if categories[i, k]:
                bit = np.uint64(1) << (categories[i, k] & np.uint64(63))
                new, share = not row.categories[k] & bit, (row.news[k] + 1) / (row.events + 2)
                if row.events >= _LEAST_HISTORY:
                    out[i, signal + k, DEPARTURE] = -math.log(min(share, 1)) * new
                out[i, signal + k, VALUE], out[i, signal + k, USUAL] = new, share
                row.categories[k] |= bit
                row.news[k] += new

        signal += categories.shape[1]
        if place.shape[1] and abs(place[i, 0]) <= math.pi / 2 and math.isfinite(place[i, 1]):
            if row.placed_at:
                apart = kilometres(row.latitude, row.longitude, place[i, 0], place[i, 1])
                hours = max(abs(times[i] - row.placed_at), MINUTE) / HOUR
                out[i, signal, DEPARTURE] = math.log1p(apart / _SAME_REGION)
                out[i, signal, VALUE], out[i, signal, USUAL] = apart, 0
                # A date without a time says nothing about speed.
                if times[i] % DAY or row.placed_at % DAY:
                    speed = max(apart - _SAME_REGION, 0) / hours
                    out[i, signal + 1, DEPARTURE] = 8 * math.log(max(speed / _AIRLINER, 1))
                    out[i, signal + 1, VALUE], out[i, signal + 1, USUAL] = apart / hours, 0
            if times[i] >= row.placed_at or row.placed_at > clocks[i] or not row.placed_at:
                row.latitude, row.longitude, row.placed_at = place[i, 0], place[i, 1], times[i]
        row.events += 1
        row.last_seen = min(max(row.last_seen, now), clocks[i])


@njit(inline="always")
def _large_run(
    row: Record, population: Record, over_usual: float, declined: bool, silence: int
) -> float:
    """Add up the recent large amounts, if this is one. Each is capped, so that it takes several."""
    fading = math.exp(-max(silence, 0) / DAY)
    excess = 0.0
    # A declined amount is not added, because an honest customer tries it again.
    if over_usual > math.exp(_LARGE_FROM) and not declined:
        excess = min(math.log(over_usual) - _LARGE_FROM, _LARGE_RANGE)
    row.large, row.large_count = (
        row.large * fading + excess,
        row.large_count * fading + (excess > 0),
    )
    busy, row.recent = math.sqrt(1 + 0.1 * row.recent * fading), row.recent * fading + 1
    if over_usual != over_usual:
        return np.nan
    # Some amounts are large by chance, and a busy entity has more of those.
    by_chance = population.excess * (row.recent - 1)
    population.excess += (min(excess, _USUAL_EXCESS) - population.excess) / population.events
    return min(max(row.large - by_chance, 0.0) / busy, _MOST_GAIN * excess)


@njit(inline="always")
def _end_day(row: Record, now: int) -> None:
    """Learn the day's peaks only now, so that an attack cannot raise its own baseline."""
    row.days, row.day_start = min(row.days + 1, _DAYS_REMEMBERED), now
    for k in range(MOST_COUNTS):
        usual, peak = row.usual_peaks[k], row.peaks[k]
        if row.days > 1 and usual == usual:
            peak = usual + (min(peak, 4 * usual + 1) - usual) / row.days
        row.usual_peaks[k], row.peaks[k] = peak, 0


@njit(cache=True)
def kilometres(latitude: Any, longitude: Any, other_latitude: Any, other_longitude: Any) -> Any:
    """Return the great-circle distance between places in radians, by the haversine formula."""
    north, east = np.sin((latitude - other_latitude) / 2), np.sin((longitude - other_longitude) / 2)
    haversine = north**2 + np.cos(latitude) * np.cos(other_latitude) * east**2
    return 2 * _EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
