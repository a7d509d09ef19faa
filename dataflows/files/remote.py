"""Has a helper read a file. One is enough: quotes and compression make a file sequential."""

from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from dataflows.batches import Progress
from dataflows.cluster.errands import Errands
from dataflows.events import Records
from dataflows.files.opening import Source
from dataflows.files.reader import FileReader
from dataflows.settings import Settings
from dataflows.sources.reader import Reader, no_events
from detectors.arrays import State

_READS_AHEAD = 2


def open_file(source: Source, settings: Settings, errands: Errands, order: str | None) -> Reader:
    """It is opened here in any case, so that an unreadable file says so at once."""
    if (order or source.settings.order) == "time" or not errands.has_helpers:
        return FileReader(source, settings.record_fields, settings.flow.batch_size, order)
    FileReader(source, settings.record_fields, 1).close()
    return _RemoteReader(source, settings, errands)


@dataclass(frozen=True)
class _Stretch:
    records: Records
    progress: Progress
    finished: bool
    notes: dict[str, None]


class _FileHand:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._reader = FileReader(source, settings.record_fields, settings.flow.batch_size)
        self._notes, self.close = source.notes, self._reader.close

    def __call__(self, _: None) -> _Stretch:
        reader = self._reader
        return _Stretch(reader.read(), reader.progress(), reader.finished, dict(self._notes))


class _RemoteReader:
    def __init__(self, source: Source, settings: Settings, errands: Errands) -> None:
        self.finished = False
        self._ask, *_ = errands.hire(partial(_FileHand, source))
        self._coming: deque[Future[_Stretch]] = deque(self._ask(None) for _ in range(_READS_AHEAD))
        self._nothing = Records(no_events(settings.record_fields), [])
        self._notes, self._progress = source.notes, Progress(share=0)

    def read(self) -> Records:
        if not self._coming[0].done():
            return self._nothing
        stretch = self._coming.popleft().result()
        self._coming.append(self._ask(None))
        self._progress, self.finished = stretch.progress, stretch.finished
        self._notes.update(stretch.notes)
        return stretch.records

    def progress(self) -> Progress:
        return self._progress

    def snapshot(self) -> State:
        return {}

    def close(self) -> None:
        pass
