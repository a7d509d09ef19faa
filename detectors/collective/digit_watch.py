"""Watches the first digits of amounts: overall, and for each busy entity and category."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Hashes, State
from detectors.collective.benford import FEWEST, NO_DIGITS, PAIRS, Spike, find_spike, first_pairs
from detectors.collective.watcher import Pattern, Rows, Scope

# Set by judgement.
_SLOTS, _WAYS = 4096, 4
_ESTABLISHED, _MOST_VOTES = 8, 10_000
_FADING, _FORGETTING = 0.75, 0.98  # of the history and of past spikes, with each new block
_SLOT = np.dtype(
    [("key", "u8"), ("votes", "i4"), ("count", "u2"), ("has_history", "u2"), ("usual", "f8")]
)
_EVERYONE = np.uint64(1)


class _DigitCounts:
    """Counts digits for one field's busiest values. Values that compete for a slot vote on it."""

    def __init__(self, slots: int) -> None:
        self.slots = np.zeros(slots, _SLOT)
        self.blocks = np.zeros((slots, len(PAIRS)), np.uint16)
        self.histories = np.zeros((slots, len(PAIRS)), np.float32)

    def test_block(self, place: int) -> Spike | None:
        """Test a full block of amounts for a spike, and add the block to the history."""
        slot, counts = self.slots[place], self.blocks[place].astype(np.float64)
        history = self.histories[place].astype(np.float64) if slot["has_history"] else None
        self.histories[place] = counts if history is None else counts + _FADING * history
        slot["has_history"], spike = True, find_spike(counts, history)
        # Amounts in a narrow range can owe a first spike to nothing but their prices.
        if history is None and (counts > 0).mean() < 0.8:
            return None
        # Real amounts come in runs, so a spike must also beat those that this value has had.
        usual = slot["usual"] * _FORGETTING
        slot["usual"] = max(usual, spike.evidence if spike else 0)
        return spike if spike and spike.evidence > 2 * usual else None


class DigitWatch:
    """Compares each thousand amounts with Benford's law and with the thousands before them.

    Every block joins the history, so fixed prices do not alert for ever.
    """

    def __init__(self, scope: Scope) -> None:
        self._amount = scope.amount
        self._counters = {"": _DigitCounts(_WAYS)} | {
            name: _DigitCounts(_SLOTS) for name in scope.texts
        }

    def observe(self, rows: Rows) -> Iterator[Pattern]:
        if self._amount is None:
            return
        pairs = first_pairs(rows.numbers[self._amount])
        for name, counter in self._counters.items():
            keys = rows.texts[name].keys if name else np.full(len(pairs), _EVERYONE)
            row = -1
            while (full := _count(counter.slots, counter.blocks, keys, pairs, row + 1))[0] >= 0:
                row, slot = full
                if spike := counter.test_block(slot):
                    whose = f"this {name.rpartition('.')[2]}'s last" if name else "the last"
                    message = (
                        f"{spike.observed} of {whose} {FEWEST:,} amounts start with {spike}, "
                        f"where {spike.expected:.0f} were expected"
                    )
                    about = {name: rows.texts[name].spell(row)} if name else {}
                    details = {"digits": [spike.first, spike.last], "observed": spike.observed}
                    details["expected"] = round(spike.expected)
                    identity = f"{name} {keys[row]} {rows.clock[row]} {spike.observed}"
                    yield Pattern(row, identity, message, about, details=details)

    def idle(self, now: int) -> Iterator[Pattern]:
        return iter(())

    def snapshot(self) -> State:
        saved = []
        for name, counter in self._counters.items():
            used = np.flatnonzero(counter.slots["count"] | counter.slots["has_history"])
            blocks, histories = counter.blocks[used], counter.histories[used]
            saved.append((name, (counter.slots.copy(), used, blocks, histories)))
        return {"tallies": saved}

    def restore(self, state: State) -> None:
        for name, (slots, used, blocks, histories) in state["tallies"]:
            counter = self._counters[name]
            counter.slots = slots.copy()
            counter.blocks[used], counter.histories[used] = blocks, histories


@njit(cache=True)
def _count(
    slots: NDArray[Any],
    blocks: NDArray[np.uint16],
    keys: Hashes,
    pairs: NDArray[np.uint8],
    start: int,
) -> tuple[int, int]:
    """Count from `start` until a block is full. Return that row and slot, or -1."""
    for i in range(start, len(keys)):
        if keys[i] == 0 or pairs[i] == NO_DIGITS:
            continue
        first = place = int(np.int64(keys[i] >> np.uint64(20))) & (len(slots) - _WAYS)
        for way in range(first, first + _WAYS):
            if slots[way].key == keys[i]:
                place = way
                break
            if slots[way].votes < slots[place].votes:
                place = way
        slot = slots[place]
        if slot.key != keys[i]:
            slot.votes -= 1
            if slot.votes <= 0:
                slot.key, slot.votes, slot.count, slot.has_history = keys[i], 1, 0, 0
                slot.usual = 0
            continue
        slot.votes = min(slot.votes + 1, _MOST_VOTES)
        if slot.votes >= _ESTABLISHED:
            if slot.count == 0:
                blocks[place] = 0
            blocks[place, pairs[i]] += 1
            slot.count += 1
            if slot.count == FEWEST:
                slot.count = 0
                return i, place
    return -1, -1
