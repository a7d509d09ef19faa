"""Stable 64-bit keys for ids, entities and categories, and tables that find them.

Stored state holds these keys, so the functions can never change.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.arrays import Hashes, Ints

ABSENT = 0  # the key of empty text, and the mark of a free slot
SHARDS = 16
_SHARD_SHIFT = np.uint64(60)


@njit(cache=True)
def mix(value: np.uint64) -> np.uint64:
    """Spread every bit of `value` over all 64 (SplitMix64's finaliser)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@njit(cache=True)
def hash_numbers(numbers: Ints) -> Hashes:
    """Keys for events known only by their position."""
    keys = np.zeros(len(numbers), dtype=np.uint64)
    for i in range(len(keys)):
        keys[i] = mix(np.uint64(numbers[i] + 1))
    return keys


@njit(cache=True)
def mix_in(keys: Hashes, more: Hashes) -> None:
    """Make each of `keys` depend on one of `more` as well."""
    for i in range(len(keys)):
        keys[i] = mix(keys[i] ^ more[i]) + np.uint64(1)


@njit(cache=True)
def hash_texts(data: NDArray[np.uint8], offsets: NDArray[np.int32]) -> Hashes:
    """Keys for the texts `data[offsets[i]:offsets[i + 1]]`: FNV-1a, then mixed."""
    keys = np.zeros(len(offsets) - 1, dtype=np.uint64)
    for i in range(len(keys)):
        if offsets[i] < offsets[i + 1]:
            key = np.uint64(0xCBF29CE484222325)
            for place in range(offsets[i], offsets[i + 1]):
                key = (key ^ np.uint64(data[place])) * np.uint64(0x100000001B3)
            keys[i] = max(mix(key), np.uint64(1))
    return keys


def combined(parts: list[Hashes]) -> Hashes:
    """Return one key for each event's `parts`, or `ABSENT` if one of them is."""
    if len(parts) == 1:
        return parts[0]
    keys = np.ones(len(parts[0]), np.uint64)
    for part in parts:
        mix_in(keys, part)
    return np.where(np.all(parts, axis=0), keys, np.uint64(ABSENT))


def by_shard(keys: Hashes) -> tuple[Ints, Ints]:
    """Return the order that groups `keys` by shard, stably, and where each shard starts in it."""
    shards = (keys >> _SHARD_SHIFT).astype(np.uint8)
    return shards.argsort(kind="stable"), np.append(0, np.bincount(shards).cumsum())


@njit(cache=True)
def slot_of(table: Hashes, key: np.uint64) -> int:
    """Return where `key` is or would go. The table needs a free slot and a power-of-two length."""
    mask = len(table) - 1
    slot = np.int64(key >> np.uint64(16)) & mask
    while table[slot] != key and table[slot] != ABSENT:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


def empty_table(keys: int) -> Hashes:
    """Return a hash table with enough spare slots to stay fast with that many `keys`."""
    return np.zeros(1 << (keys * 3 // 2).bit_length(), dtype=np.uint64)
