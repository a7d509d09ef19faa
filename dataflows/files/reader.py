"""Reads the events of a `Source`."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise

import numpy as np

from dataflows.batches import Progress
from dataflows.decoding.records import validate
from dataflows.decoding.values import AMBIGUOUS_DATE, AMBIGUOUS_NUMBER
from dataflows.errors import OddwatchError
from dataflows.events import FILE, Events, Records, Rejection
from dataflows.files.chunk import Chunk
from dataflows.files.chunks import chunks_of
from dataflows.files.file import File
from dataflows.files.notations import Notations
from dataflows.files.opening import Source
from dataflows.files.read_ahead import read_ahead
from dataflows.files.total_rows import signs_of_total, without_last_row
from dataflows.settings.fields import Fields
from dataflows.sources.leaps import check_leaps
from dataflows.sources.merge import Merger, in_order, merge_times
from dataflows.sources.reader import no_events
from detectors.arrays import DAY, FOREVER, NEVER, State

_FEWEST_ROWS = 8192
_MOST_DISORDER = 0.1  # the share of a stretch's events that may come late
_MISDATED_BY, _MOST_MISDATED = 360 * DAY, 0.25  # the latter is a share of all events so far


class OutOfOrderError(OddwatchError):
    """The source must be read again, sorted."""


class FileReader:
    """A `Reader` that always starts from the top. Only to sort does it hold all events at once."""

    def __init__(
        self, source: Source, fields: Fields, batch_size: int, order: str | None = None
    ) -> None:
        self.finished = False
        self._source, self._fields, self._rows = source, fields, max(batch_size, _FEWEST_ROWS)
        self._order = (order or source.settings.order) if fields.time else "file"
        self._notations = Notations(fields, source.settings, self._scan)
        self._merger = Merger([FILE], no_events(fields))
        self._share_read, self._reached = 0.0, NEVER
        self._events_read = self._misdated = 0
        stretches = self._sorted() if self._order == "time" else read_ahead(self._stretches())
        # A file that cannot be read says so now, before any output is touched.
        self._records, self.close = chain(list(islice(stretches, 1)), stretches), stretches.close

    def read(self) -> Records:
        if (records := next(self._records, None)) is None:
            self.finished, self._share_read = True, 1.0
            return self._merger.release({FILE: FOREVER})
        if self._order == "time":
            return records
        self._merger.add(FILE, records)
        return self._merger.release({})

    def progress(self) -> Progress:
        return Progress(share=self._share_read)

    def snapshot(self) -> State:
        return {}

    def _scan(self) -> Iterator[Chunk]:
        for file in self._source.files:
            yield from chunks_of(self._source, file, self._fields, self._rows)

    def _stretches(self) -> Generator[Records, None, None]:
        files, done = self._source.files, 0
        for index, file in enumerate(files):
            sums: dict[str, float] = dict.fromkeys(self._fields.numeric, 0)
            for chunk, last in _marking_last(
                file, chunks_of(self._source, file, self._fields, self._rows)
            ):
                if done == 0:
                    self._notations.glance(chunk)
                if last and self._ends_in_total(chunk, sums):
                    chunk = without_last_row(chunk)
                    self._source.notes[f"Left out a total row of {file.name}."] = None
                records = self._validated(chunk, done, file.name if len(files) > 1 else None)
                if file.form == "csv":
                    sums = {n: own + np.nansum(records.events.number(n)) for n, own in sums.items()}
                if self._order == "auto":
                    self._check_order(records.events)
                done, self._share_read = done + len(chunk), (index + chunk.share_read) / len(files)
                yield records

    def _validated(self, chunk: Chunk, first: int, file: str | None) -> Records:
        rows = first + chunk.rows
        records = validate(
            chunk.raw, self._fields, np.full_like(rows, FILE), rows, None, self._notations
        )
        undecided = {
            r.field for r in records.rejections if r.reason in (AMBIGUOUS_DATE, AMBIGUOUS_NUMBER)
        }
        if sum(map(self._notations.settle, filter(None, undecided))):
            return self._validated(chunk, first, file)
        skipped = (Rejection(FILE, first + row, None, why) for row, why in chunk.skipped.items())
        rejections = [
            replace(
                r,
                file=file,
                line=None if chunk.lines is None else int(chunk.lines[r.offset - first]),
            )
            for r in sorted([*records.rejections, *skipped], key=lambda r: r.offset)
        ]
        return Records(records.events, rejections)

    def _ends_in_total(self, chunk: Chunk, sums: dict[str, float]) -> bool:
        """It takes two signs of three: the word, empty cells, and the sum of a column."""
        if not chunk.ending:
            return False
        named, gappy = signs_of_total(chunk.ending)
        if named == gappy:
            return named
        numeric = Fields(numbers=tuple(name for name in sums if name in chunk.raw.columns))
        events = validate(chunk.raw, numeric, chunk.rows, chunk.rows, None, self._notations).events
        return (
            len(events) > 0
            and events.offset[-1] == chunk.rows[-1]
            and any(
                math.isclose(sums[name] + np.nansum(values[:-1]), values[-1], rel_tol=1e-4)
                and values[-1]
                for name, values in ((name, events.number(name)) for name in numeric.numbers)
            )
        )

    def _check_order(self, events: Events) -> None:
        """A few events that are out of place by years are misdated, and sorting would not help."""
        if not len(time := events.time):
            return
        verdicts, _ = check_leaps(time, events.sent, self._reached, 1)
        turns = np.maximum(merge_times(time, verdicts), self._reached)
        displaced = turns != time
        misdated = displaced & ((turns == NEVER) | (np.abs(turns - time) > _MISDATED_BY))
        self._events_read += len(time)
        self._misdated += int(np.count_nonzero(misdated))
        if np.count_nonzero(displaced & ~misdated) > max(2, _MOST_DISORDER * len(time)):
            raise OutOfOrderError
        if self._misdated > max(2, _MOST_MISDATED * self._events_read):
            raise OutOfOrderError
        if len(time) > 9:
            self._reached = int(np.sort(turns[-9:])[4])

    def _sorted(self) -> Generator[Records, None, None]:
        stretches = list(self._stretches())
        events = Events.join([no_events(self._fields), *(records.events for records in stretches)])
        rejections = [rejection for records in stretches for rejection in records.rejections]
        del stretches
        steps = np.diff(events.time)
        if np.count_nonzero(steps < 0) > 9 * np.count_nonzero(steps > 0):  # so that ties turn too
            events = events[np.arange(len(events))[::-1]]
        events = in_order(events, events.time).ranked()
        for start in range(0, max(len(events), 1), self._rows):
            self._share_read = start / max(len(events), 1)
            yield Records(events[start : start + self._rows], rejections if start == 0 else [])


def _marking_last(file: File, chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, bool]]:
    """Marks the last chunk of a CSV file that has rows."""
    if file.form != "csv":
        yield from ((chunk, False) for chunk in chunks)
        return
    for chunk, following in pairwise(chain((own for own in chunks if len(own)), [None])):
        assert chunk is not None
        yield chunk, following is None or not len(following.rows)
