"""Reads and decodes the records of a `Source`, in numbered stretches."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain, count, pairwise
from typing import NamedTuple

import numpy as np

from dataflows.core.events import FILE, Events, Records, Rejection
from dataflows.core.fields import Fields
from dataflows.core.values import AMBIGUOUS_DATE, AMBIGUOUS_NUMBER
from dataflows.decoding.records import no_events, validate
from dataflows.sources.files.chunk import Chunk
from dataflows.sources.files.chunks import chunks_of
from dataflows.sources.files.file import File
from dataflows.sources.files.notations import Notations
from dataflows.sources.files.opening import Source
from dataflows.sources.files.read_ahead import read_ahead
from dataflows.sources.files.total_rows import signs_of_total, without_last_row
from dataflows.sources.merge import in_order

_FEWEST_ROWS = 8192
_MOST_AHEAD = 24  # stretches by which a reader may lead the merge
_AMBIGUOUS = AMBIGUOUS_DATE, AMBIGUOUS_NUMBER


class Stretch(NamedTuple):
    """Consecutive records of a source, or None after its last."""

    number: int
    records: Records | None
    share_read: float
    notes: dict[str, None]


class FileReader:
    """A `Reader` of files. Every reader scans the whole source, and decodes every nth stretch.

    It holds all events in memory only when it has to sort them.
    """

    def __init__(
        self, source: Source, fields: Fields, rows: int, order: str, readers: int, index: int
    ) -> None:
        self._source, self._fields, self._rows = source, fields, max(rows, _FEWEST_ROWS)
        self._readers, self._index, self._number = readers, index, 0
        self._notations = Notations(fields, source.settings, self._scan)
        self._stretches = self._sorted() if order == "time" else read_ahead(self._decoded())

    def read(self, plan: int) -> Stretch | None:
        if self._number > plan + _MOST_AHEAD or (stretch := next(self._stretches, None)) is None:
            return None
        self._number = stretch.number
        return stretch

    def close(self) -> None:
        self._stretches.close()

    def _scan(self) -> Iterator[Chunk]:
        for file in self._source.files:
            yield from chunks_of(self._source, file, self._fields, self._rows)

    def _decoded(self) -> Generator[Stretch, None, None]:
        files, notes, number, done = self._source.files, self._source.notes, 0, 0
        # Every reader decodes the first stretch, which shows how values are written.
        wanted = (n == 0 or n % self._readers == self._index for n in count())
        for index, file in enumerate(files):
            sums: dict[str, float] = dict.fromkeys(self._fields.numeric, 0)
            chunks = chunks_of(self._source, file, self._fields, self._rows, wanted)
            for chunk, last in _marking_last(file, chunks):
                if number == 0:
                    self._notations.sample(chunk)
                self._notations.check(chunk)
                if last and self._ends_in_total(chunk, sums):
                    chunk = without_last_row(chunk)
                    notes[f"Left out a total row of {file.name}."] = None
                if number % self._readers == self._index:
                    records = self._validated(chunk, done, file.name if len(files) > 1 else None)
                    for name in sums if file.form == "csv" else ():
                        sums[name] += np.nansum(records.events.number(name))
                    yield Stretch(number, records, (index + chunk.share_read) / len(files), {})
                number, done = number + 1, done + len(chunk)
        if number % self._readers == self._index:
            yield Stretch(number, None, 1, notes)

    def _validated(self, chunk: Chunk, first: int, file: str | None) -> Records:
        rows = first + chunk.rows
        partition = np.full_like(rows, FILE)
        records = validate(chunk.raw, self._fields, partition, rows, None, self._notations)
        undecided = {r.field for r in records.rejections if r.reason in _AMBIGUOUS}
        if sum(map(self._notations.scan_for, filter(None, undecided))):
            return self._validated(chunk, first, file)
        skipped = (Rejection(FILE, first + row, None, why) for row, why in chunk.skipped.items())
        rejections = []
        for rejection in sorted([*records.rejections, *skipped], key=lambda r: r.offset):
            line = None if chunk.lines is None else int(chunk.lines[rejection.offset - first])
            rejections.append(replace(rejection, file=file, line=line))
        return replace(records, rejections=rejections)

    def _ends_in_total(self, chunk: Chunk, sums: dict[str, float]) -> bool:
        """Detect a total row by two of three signs: its name, empty cells, and a column's sum."""
        if not chunk.ending:
            return False
        named, gappy = signs_of_total(chunk.ending)
        if named == gappy:
            return named
        numeric = Fields(numbers=tuple(name for name in sums if name in chunk.raw.columns))
        events = validate(chunk.raw, numeric, chunk.rows, chunk.rows, None, self._notations).events
        if not len(events) or events.offset[-1] != chunk.rows[-1]:
            return False
        columns = ((sums[name], events.number(name)) for name in numeric.numbers)
        pairs = ((earlier + np.nansum(values[:-1]), values[-1]) for earlier, values in columns)
        return any(last and math.isclose(total, last, rel_tol=1e-4) for total, last in pairs)

    def _sorted(self) -> Generator[Stretch, None, None]:
        parts = [stretch.records for stretch in self._decoded() if stretch.records]
        events = Events.join([no_events(self._fields), *(records.events for records in parts)])
        rejections = [rejection for records in parts for rejection in records.rejections]
        filtered = sum(records.filtered for records in parts)
        dropped = Records(events[:0], rejections, filtered=filtered)
        del parts
        # A file that is newest first is reversed, so that events with equal times are reversed too.
        steps = np.diff(events.time)
        if np.count_nonzero(steps < 0) > 9 * np.count_nonzero(steps > 0):
            events = events[np.arange(len(events))[::-1]]
        events = in_order(events, events.time).ranked()
        starts = range(0, max(len(events), 1), self._rows)
        for number, start in enumerate(starts):
            part = events[start : start + self._rows]
            records = Records(part, []) if start else replace(dropped, events=part)
            yield Stretch(number, records, number / len(starts), {})
        yield Stretch(len(starts), None, 1, self._source.notes)


def _marking_last(file: File, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, bool]]:
    """Pair each chunk with whether it is the last one of a CSV file that has rows."""
    if file.form != "csv":
        yield from ((chunk, False) for chunk in chunks)
        return
    with_rows = (chunk for chunk in chunks if len(chunk))
    for chunk, following in pairwise(chain(with_rows, [None])):
        assert chunk is not None
        yield chunk, following is None or not len(following.rows)
