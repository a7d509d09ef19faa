"""A piece of a file."""

from dataclasses import dataclass, field

from dataflows.decoding.records import RawTable
from detectors.arrays import Ints


@dataclass(frozen=True)
class Chunk:
    """Rows count from the chunk's start. An empty one is no row at all."""

    raw: RawTable
    rows: Ints  # of `raw`
    share_read: float
    skipped: dict[int, str] = field(default_factory=dict)  # rows that are not in `raw`, and why
    lines: Ints | None = None
    ending: list[list[str]] = field(default_factory=list)  # of a CSV file: its last rows' cells
    delimiter: str = ","

    def __len__(self) -> int:
        return len(self.rows) + len(self.skipped)
