"""Keeps the clock that all state follows: event time, ignoring misdated events."""

import time
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from dataflows.core.batches import Batch, TimedBatch
from dataflows.core.events import FILE
from dataflows.core.health import Health
from dataflows.sources.leaps import CONFIRMED, LEAP, MAJORITY, REFUTED, SKEW, VOTERS, Verdicts
from detectors.arrays import DAY, HOUR, SECOND, Ints, Mask, State

Record = Any  # one element of a structured array

_UNSET = -(2**62)
_STATE = np.dtype(
    [
        ("now", "i8"),
        ("usual_step", "i8"),
        ("in_a_row", "i8"),  # events that agree on a short leap
        ("earliest", "i8"),  # of those
        ("support", "i8"),  # events that fitted the clock, less those that did not
        ("votes_ahead", "i8"),  # for a long leap that nothing confirms
        ("votes_behind", "i8"),  # for putting the clock back
        ("last_behind", "i8"),
        ("follows_host", "i8"),  # the clock was near the host's when it last moved
    ]
)
# These thresholds are set by judgement.
_IN_A_ROW = 3  # events that confirm a short leap
_USUAL_STEPS = 20  # a longer step is a leap
_LONG_LEAP = 3 * DAY  # longer than a weekend
_TIME_ZONES = DAY  # a local time that is taken for UTC is wrong by less
_MOST_SUPPORT = 100_000
_IDLE_AFTER = 8  # seconds, by which events may be delayed; a lost broker is noticed sooner


class Clock:
    """Gives each event the latest believable time so far, and marks the misdated ones.

    A misdated event is from the future, or over `allowed_lateness` behind the clock. It is scored
    but changes no state. Once such events outnumber the others, they count as ordinary.
    """

    def __init__(self, allowed_lateness: int, health: Health) -> None:
        self._lateness, self._health = allowed_lateness, health
        self._silent_since = time.monotonic()
        self._state = np.zeros(1, _STATE)
        self._state["now"], self._state["support"] = _UNSET, MAJORITY

    def __call__(self, batch: Batch) -> TimedBatch:
        events = batch.events
        from_file = not len(events) or events.partition[0] == FILE
        host = _UNSET if from_file else time.time_ns() // 1000
        times = events.time.copy()
        evidence = events.sent.copy(), events.leaps.copy(), events.updates.copy()
        clock, misdated, future = _advance(self._state, times, *evidence, host, self._lateness)
        return TimedBatch(batch, clock, times, misdated, future, None, self._idle_until(batch))

    def _idle_until(self, batch: Batch) -> int | None:
        """While a topic that is read to its end is silent, let time pass by the host's clock."""
        progress, now = batch.progress, int(self._state["now"][0])
        if len(batch.events) or not progress.live or progress.lag or self._health.kafka_problem:
            self._silent_since = time.monotonic()
        silence = time.monotonic() - self._silent_since - _IDLE_AFTER
        return now + round(silence * SECOND) if silence > 0 and now != _UNSET else None

    def snapshot(self) -> State:
        return {name: int(self._state[name][0]) for name in _STATE.names or ()}

    def restore(self, state: State) -> None:
        for name, value in state.items():
            self._state[name] = value


@njit(cache=True)
def _advance(
    states: NDArray[Any],
    times: Ints,
    sent: Ints,
    leaps: Verdicts,
    updates: Mask,
    host: int,
    lateness: int,
) -> tuple[Ints, Mask, int]:
    """Return the clock at each event, which are misdated, and how many are from the future.

    In `times`, the time of sending takes the place of one that is later.
    """
    state, future = states[0], 0
    clock, misdated = np.zeros(len(times), np.int64), np.zeros(len(times), np.bool_)
    for i in range(len(times)):
        if updates[i]:  # it may carry the time of an event long ago, so it has no say
            clock[i] = times[i] if state.now == _UNSET else state.now
            misdated[i] = not -lateness <= times[i] - clock[i] <= _LONG_LEAP
            continue
        too_early = 0  # by how much
        believed = leaps[i] == CONFIRMED
        if _is_after_sending(state, times[i], sent[i]):
            too_early, times[i] = times[i] - sent[i], sent[i]
            believed = False
        ahead = times[i] - state.now if state.now != _UNSET else 0

        refuted = leaps[i] == REFUTED and (ahead > LEAP or state.now == _UNSET)
        doubted = refuted and state.support > 0
        if state.follows_host and abs(times[i] - host) <= _TIME_ZONES:
            believed = believed or ahead > _LONG_LEAP
        if not (believed or doubted) and ahead > max(_LONG_LEAP, _USUAL_STEPS * state.usual_step):
            state.votes_ahead += too_early == 0
            believed = state.votes_ahead >= MAJORITY
            doubted = not believed
        else:
            state.votes_ahead = max(state.votes_ahead - (ahead >= -LEAP), 0)
        if doubted:
            too_early = max(too_early, ahead if state.now != _UNSET else 2 * _TIME_ZONES)

        future += too_early > 0
        stale = -ahead > lateness
        if stale and host != _UNSET and times[i] <= host < state.now - _TIME_ZONES:
            state.support = min(state.support, MAJORITY)  # the clock is the one that is wrong
        fits = not stale and too_early <= _TIME_ZONES
        misdated[i] = not fits and state.support > 0
        state.support = min(max(state.support + (1 if fits else -1), 0), _MOST_SUPPORT)

        if stale and not misdated[i]:
            _vote_to_go_back(state, times[i], host)
        elif not (misdated[i] or doubted):
            _follow(state, times[i], believed, host)
        clock[i] = times[i] if state.now == _UNSET else state.now
    return clock, misdated, future


@njit(inline="always")
def _tolerance(state: Record) -> int:
    return min(_USUAL_STEPS * state.usual_step, 2 * DAY)


@njit(inline="always")
def _is_after_sending(state: Record, time: int, sent: int) -> bool:
    """Detect a time after its sending, unless the whole stream runs ahead, as simulations do."""
    if time <= sent + SKEW or state.now == _UNSET:
        return False
    step = 2 * DAY if state.now > sent + SKEW else min(_tolerance(state), HOUR)
    return bool(time - state.now > step)


@njit(inline="always")
def _follow(state: Record, time: int, believed: bool, host: int) -> None:
    """Move the clock forward. A leap that is not yet `believed` takes several events in a row."""
    step, tolerance = time - state.now, _tolerance(state)
    state.votes_behind = max(state.votes_behind - 1, 0)
    if step <= 0:
        state.in_a_row = 0
        return
    if step <= tolerance:
        state.usual_step += (step - state.usual_step) // 16
    else:
        state.earliest = min(state.earliest, time) if state.in_a_row else time
        if believed and state.now == _UNSET and time - state.earliest > _LONG_LEAP:
            state.earliest = time  # the stream began with a misdated event
        state.in_a_row += 1
        if state.in_a_row < _IN_A_ROW and not (believed and state.now != _UNSET):
            return
        step = state.earliest - state.now if state.now != _UNSET else time - state.earliest
        if state.usual_step:  # one leap says little about the next step
            capped = min(step, _USUAL_STEPS * state.usual_step)
            state.usual_step += (capped - state.usual_step) // 16
        else:
            state.usual_step = min(step, 2 * DAY)
        if not believed and time - state.earliest > _tolerance(state):
            time = state.earliest
        if step > _LONG_LEAP:  # if this was wrong after all, it must not take long to undo
            state.support = min(state.support, VOTERS)
    state.now, state.in_a_row, state.votes_ahead = time, 0, 0
    state.follows_host = abs(time - host) <= _TIME_ZONES


@njit(inline="always")
def _vote_to_go_back(state: Record, time: int, host: int) -> None:
    """Put the clock back if enough old events agree, unless it matches the host's clock."""
    agrees = abs(time - state.last_behind) <= max(DAY, _USUAL_STEPS * state.usual_step)
    state.votes_behind, state.last_behind = max(state.votes_behind + (1 if agrees else -1), 0), time
    if state.votes_behind >= MAJORITY and abs(state.now - host) > _TIME_ZONES:
        state.now, state.votes_behind, state.support = time, 0, VOTERS
