"""Opens a file of a known format, compression and encoding as UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from dataflows.core.errors import OddwatchError

BAD_BYTE = "\uffff"  # a Unicode noncharacter, which real text does not contain


@dataclass(frozen=True)
class File:
    name: str  # as the user knows it
    path: Path
    form: Literal["jsonl", "csv", "parquet"] = "csv"
    compression: str | None = None
    encoding: str = "utf-8"
    bad_bytes: bool = False  # each that was not UTF-8 has become `BAD_BYTE`

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """Yield the text without a byte order mark, and the raw file, whose `tell` works."""
        with pa.OSFile(str(self.path)) as raw:
            stream = pa.CompressedInputStream(raw, self.compression) if self.compression else raw
            if self.encoding == "utf-8-sig":
                stream.read(len(codecs.BOM_UTF8))
            elif self.encoding != "utf-8":
                stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            try:
                yield stream, raw
            except UnicodeError:
                raise OddwatchError(
                    f"{self.name} is not {self.encoding} throughout; set input.encoding"
                ) from None
            except OSError as error:
                raise OddwatchError(f"{self.name} cannot be read to its end: {error}") from None

    def head(self, size: int) -> bytes:
        with self.opened() as (stream, _):
            return bytes(stream.read(size))
