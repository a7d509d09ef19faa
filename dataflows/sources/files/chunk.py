"""A run of consecutive rows of a file, before conversion."""

from dataclasses import dataclass, field

from dataflows.decoding.records import RawTable
from detectors.arrays import Ints


@dataclass(frozen=True)
class Chunk:
    """Holds raw rows, numbered from the chunk's start. Blank rows get no number."""

    raw: RawTable
    rows: Ints  # the number of each row of `raw`
    share_read: float
    skipped: dict[int, str] = field(default_factory=dict)  # rows that are not in `raw`, and why
    lines: Ints | None = None
    ending: list[list[str]] = field(default_factory=list)  # the cells of the last rows, for CSV
    delimiter: str = ","

    def __len__(self) -> int:
        return len(self.rows) + len(self.skipped)
