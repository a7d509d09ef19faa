"""What to replay, and how to open it."""

from dataclasses import dataclass
from pathlib import Path

from dataflows.cluster.errands import Errands
from dataflows.decoding.values import InvalidValueError, time_of
from dataflows.errors import OddwatchError
from dataflows.files.remote import open_file
from dataflows.settings import Settings
from dataflows.sources.offsets import Bound
from dataflows.sources.reader import Reader
from dataflows.sources.topic import TopicReader
from oddwatch.places import Place


@dataclass(frozen=True)
class Request:
    """The command line."""

    source: str
    out: Path
    config: Path | None = None
    scores: bool = False
    alerts_as: str | None = None
    since: str | None = None
    until: str | None = None
    workers: int = 1


def open_source(
    request: Request, place: Place, settings: Settings, errands: Errands, order: str | None
) -> Reader:
    if place.file is None:
        until = _bound(request.until) if request.until else None
        return TopicReader.between(settings, _bound(request.since or "0"), until, errands)
    if request.since or request.until:
        raise OddwatchError("--from and --until select a range of a topic, not of a file")
    return open_file(place.file, settings, errands, order)


def _bound(text: str) -> Bound:
    if text.isdecimal():
        return Bound(offset=int(text))
    try:
        if text[4:5] == "-":
            return Bound(time=time_of(text))
    except InvalidValueError:
        pass
    raise OddwatchError(f"{text!r} is neither an offset nor a time such as 2024-05-01T12:00Z")
