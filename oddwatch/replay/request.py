"""What to replay, and how to open it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from dataflows.core.protocols import Input
from dataflows.core.values import InvalidValueError, time_of
from dataflows.settings import Settings
from dataflows.sources.files.inputs import check_readable, file_input
from dataflows.sources.kafka.inputs import topic_range
from dataflows.sources.kafka.offsets import Bound
from dataflows.sources.kafka.topic import Topic
from oddwatch.inputs.location import Location


@dataclass(frozen=True)
class ReplayRequest:
    """The options of the command line."""

    source: str
    out: Path
    config: Path | None = None
    scores: bool = False
    alerts_as: str | None = None
    since: str | None = None
    until: str | None = None
    workers: int = 1


def open_source(
    request: ReplayRequest, location: Location, settings: Settings, fields: Fields, order: str
) -> Input:
    """Open the source, and raise now if it is unreadable, before any output is touched."""
    if location.file is None:
        until = _bound(request.until) if request.until else None
        topic = replace(Topic.of(settings, request.workers), fields=fields)
        return topic_range(topic, _bound(request.since or "0"), until)
    if request.since or request.until:
        raise OddwatchError("--from and --until select a range of a topic, not of a file")
    check_readable(location.file, fields)
    return file_input(location.file, fields, settings.flow.batch_size, order, request.workers)


def _bound(text: str) -> Bound:
    if text.isdecimal():
        return Bound(offset=int(text))
    with suppress(InvalidValueError):
        if text[4:5] == "-":
            return Bound(time=time_of(text))
    raise OddwatchError(f"{text!r} is neither an offset nor a time such as 2024-05-01T12:00Z")
