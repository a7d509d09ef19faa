"""Puts the stretches of a file back in order, and checks that it is in time order."""

import numpy as np

from dataflows.core.batches import Progress
from dataflows.core.errors import OddwatchError
from dataflows.core.events import FILE, Events, Records
from dataflows.core.fields import Fields
from dataflows.decoding.records import no_events
from dataflows.sources.files.reader import Stretch
from dataflows.sources.leaps import check_leaps
from dataflows.sources.merge import Merger, merge_times
from detectors.arrays import DAY, FOREVER, NEVER, State

_MOST_DISORDER = 0.1  # the share of a stretch's events that may come late; set by judgement
_MISDATED_BY, _MOST_MISDATED = 360 * DAY, 0.25  # the latter is a share of all events so far


class OutOfOrderError(OddwatchError):
    """The source must be read again, sorted."""


class FileMerge:
    """A `Merge` that always starts from the top. Its plan is the number of the next stretch."""

    is_holding = False

    def __init__(self, fields: Fields, order: str, notes: dict[str, None]) -> None:
        """The readers' notes for the user are added to `notes`."""
        self.finished, self.plan = False, 0
        self._order, self._notes, self._empty = order, notes, no_events(fields)
        self._merger = Merger([FILE], self._empty)
        self._arrived: dict[int, Stretch] = {}
        self._share_read, self._reached = 0.0, NEVER
        self._events_read = self._misdated = 0

    def add(self, reader: int, stretch: Stretch | None) -> None:
        if stretch is not None:
            self._arrived[stretch.number] = stretch
            self._notes.update(stretch.notes)

    def release(self) -> Records:
        while stretch := self._arrived.pop(self.plan, None):
            self.plan, self._share_read = self.plan + 1, stretch.share_read
            if (records := stretch.records) is None:
                self.finished = True
            elif self._order == "time":  # its one reader has sorted it
                return records
            else:
                if self._order == "auto":
                    self._check_order(records.events)
                self._merger.add(FILE, records)
        return self._merger.release({FILE: FOREVER} if self.finished else {})

    def _check_order(self, events: Events) -> None:
        """Raise if the file needs sorting. A few events that are wrong by years do not count."""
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
        if len(time) > 9:  # a median, so that one wrong time cannot move it
            self._reached = int(np.sort(turns[-9:])[4])

    def progress(self) -> Progress:
        return Progress(share=self._share_read)

    def snapshot(self) -> State:
        return {}

    def close(self) -> None:
        pass
