"""Gives NumPy and the kernels access to Arrow's columns of text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from detectors.arrays import Hashes, Ints
from detectors.entities.hashing import hash_texts


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return the bytes, and the bounds of each text within them."""
    # Numba would compile a kernel a second time for writable buffers.
    offsets, data = (memoryview(part or b"").toreadonly() for part in texts.buffers()[1:])
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8), bounds


def hashes_of(texts: pa.Array) -> Hashes:
    """Hash each text. An empty one gives `ABSENT`."""
    return hash_texts(*text_bytes(texts)) if len(texts) else np.empty(0, np.uint64)


def by_distinct(texts: pa.Array, convert: Callable[[str], Any]) -> tuple[list[Any], Ints]:
    """Convert each distinct text once. Return the results, and each row's place among them."""
    encoded = texts.dictionary_encode()
    return list(map(convert, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()


def to_words(texts: pa.Array, count: int) -> Ints:
    """Return each text as its length and `count` words of 8 bytes. A longer one is cut short.

    >>> from_words(to_words(pa.array(["DE", "", "größer als sechzehn Bytes"]), 2)).to_pylist()
    ['DE', '', 'grö…']
    """
    width = 8 * count
    if (long := np.diff(text_bytes(texts)[1]) > width).any():
        start = pc.utf8_slice_codeunits(texts, 0, width // 4 - 1)
        texts = pc.if_else(long, pc.binary_join_element_wise(start, "…", ""), texts)
    data, bounds = text_bytes(texts)
    lengths, padded = np.diff(bounds), np.zeros((len(texts), width), np.uint8)
    padded[np.arange(width) < lengths[:, None]] = data[bounds[0] : bounds[-1]]
    return np.column_stack([lengths, padded.view(np.int64)])


def from_words(words: Ints) -> pa.Array:
    padded = np.ascontiguousarray(words[:, 1:]).view(np.uint8)
    data = padded[np.arange(padded.shape[1]) < words[:, :1]]
    bounds = np.append(0, words[:, 0].cumsum()).astype(np.int32)
    return pa.StringArray.from_buffers(len(words), pa.py_buffer(bounds), pa.py_buffer(data))
