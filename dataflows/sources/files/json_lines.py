"""Cuts a JSON Lines file into messages."""

from collections.abc import Iterator
from io import RawIOBase

import numpy as np

from dataflows.core.errors import OddwatchError
from dataflows.decoding.json_messages import Messages
from dataflows.decoding.json_records import LARGEST_MESSAGE
from detectors.arrays import Ints

_CACHED_BYTES = 1 << 18  # a search in such blocks is several times faster


def read_messages(file: RawIOBase, chunk_bytes: int) -> Iterator[tuple[Messages, Ints]]:
    """Yield messages and the line on which each starts. Blank lines are not records."""
    rest, first_line = bytearray(), 1
    while True:
        # Read in place: to join and to slice would copy every byte twice.
        data = bytearray(len(rest) + max(chunk_bytes, len(rest)))
        data[: len(rest)] = rest
        more = file.readinto(memoryview(data)[len(rest) :]) or 0
        del data[len(rest) + more :]
        if b"\n" not in data and b"\r" in data[:-1]:
            data = data.replace(b"\r", b"\n")
        # Cut before an opening brace if possible, so that a pretty-printed object stays whole.
        cut = data.rfind(b"\n{") + 1 if more else len(data)
        if cut == 0 and len(data) > LARGEST_MESSAGE:
            cut = data.rfind(b"\n") + 1
            if cut == 0:
                raise OddwatchError(
                    f"line {first_line} is over 16 MB long; JSON Lines has one object on each line"
                )
        rest = data[cut:]
        del data[cut:]
        breaks = _breaks(data)
        starts, ends = np.append(0, breaks + 1), np.append(breaks, len(data))
        lines, ends = _records(data, starts, ends)
        if len(lines):
            yield Messages(data, starts[lines], ends), first_line + lines
        first_line += len(breaks)
        if not more:
            return


def _breaks(data: bytearray) -> Ints:
    codes, starts = np.frombuffer(data, np.uint8), range(0, len(data) + 1, _CACHED_BYTES)
    blocks = ((at, codes[at : at + _CACHED_BYTES]) for at in starts)
    return np.concatenate([at + np.flatnonzero(block == ord("\n")) for at, block in blocks])


def _records(data: bytearray, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Return the lines on which records start, and where in `data` they end."""
    lines = np.flatnonzero(ends > starts)
    ends = ends[lines]
    first_bytes = np.frombuffer(data, np.uint8)[starts[lines]]
    if (first_bytes == ord("{")).all():
        return lines, ends
    kept: list[int] = []
    kept_ends: list[int] = []
    inside_object = False
    for line, start, end in zip(lines.tolist(), starts[lines].tolist(), ends.tolist(), strict=True):
        text = data[start:end].rstrip()
        if not text:
            continue
        if inside_object and not text.startswith(b"{"):
            kept_ends[-1], inside_object = end, text != b"}"
        else:
            kept.append(line)
            kept_ends.append(end)
            inside_object = text == b"{"
    return np.array(kept, dtype=np.int64), np.array(kept_ends, dtype=np.int64)
