"""Checks each leap forward in a partition's time against the events that follow it."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import DAY, HOUR, MINUTE, NEVER, Ints

Verdicts = NDArray[np.int8]
REFUTED, UNCHECKED, CONFIRMED = -1, 0, 1

# These limits are set by judgement.
SKEW = 5 * MINUTE  # by which correct clocks may differ
LEAP = HOUR  # a shorter step forward needs no check
VOTERS = 10_000  # so a run of up to half as many misdated events is outvoted
MAJORITY = 100  # the lead in votes that confirms a leap when fewer events follow


@njit(cache=True)
def check_leaps(time: Ints, sent: Ints, reached: int, quorum: int) -> tuple[Verdicts, int]:
    """Give a verdict on each event's time, and return the latest time that is trusted.

    `reached` is that time so far, and `sent` is when each event reached the broker. The events
    after a leap vote on it. With a `quorum` of 0, the verdicts stop at the first leap that needs
    more votes. Otherwise a lead of `quorum` votes confirms one.

    >>> time = np.array([1, 2, 900, 3, 500, 501, 502]) * DAY
    >>> check_leaps(time, np.full(7, 1000 * DAY), DAY, 2)[0]
    array([ 0,  1, -1,  1,  1,  0,  0], dtype=int8)
    """
    count = len(time)
    verdicts = np.zeros(count, np.int8)
    in_order_from = count - 1
    while in_order_from > 0 and time[in_order_from - 1] <= time[in_order_from]:
        in_order_from -= 1

    for i in range(count):
        known = reached != NEVER
        if known and time[i] - reached <= LEAP:
            reached = max(reached, time[i])
            continue
        if known and reached <= sent[i] < time[i] - DAY:
            verdicts[i] = REFUTED
            continue
        voters = time[i + 1 : i + 1 + VOTERS]
        lead = len(voters) if i >= in_order_from else _lead(voters, time[i], reached)
        if quorum == 0 and abs(lead) <= VOTERS - len(voters) and len(voters) < VOTERS:
            return verdicts[:i], reached
        if lead < 0:
            verdicts[i] = REFUTED
        elif lead >= (quorum or MAJORITY):
            verdicts[i], reached = CONFIRMED, time[i]
        elif not known or time[i] - reached <= DAY:
            reached = time[i]
    return verdicts, reached


@njit(inline="always")
def _lead(voters: Ints, leap: int, reached: int) -> int:
    """Count the votes for a leap less those against. Events far behind do not vote."""
    oldest = NEVER if reached == NEVER else reached - LEAP
    ahead = counted = 0
    for voter in voters:
        ahead += voter >= leap - LEAP
        counted += voter >= oldest
    return 2 * ahead - counted
