"""`oddwatch replay`: a file or a range of a topic, from a fresh model, into a folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich import progress

from dataflows.batches import Outcome
from dataflows.decoding.values import InvalidValueError, time_of
from dataflows.errors import OddwatchError
from dataflows.events import cause_of
from dataflows.files.opening import Source
from dataflows.files.reader import FileReader, OutOfOrderError
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.layout import Layout
from dataflows.models.files import MODEL_FILE, ModelWriter
from dataflows.privacy import Veil
from dataflows.runner import run_to_end
from dataflows.settings import Settings
from dataflows.sinks.json_lines import LinesWriter
from dataflows.sinks.scores import ScoresWriter
from dataflows.sinks.tables import AlertTable
from dataflows.sinks.writer import Writer, ready
from dataflows.sources.offsets import Bound
from dataflows.sources.reader import Reader
from dataflows.sources.topic import TopicReader
from oddwatch.fields import settle_fields
from oddwatch.places import Place
from oddwatch.report.digest import Digest
from oddwatch.report.page import render
from oddwatch.results import make_way, write_json
from oddwatch.terminal import console, say
from oddwatch.totals import Totals

_ENOUGH_TO_JUDGE = 5000  # records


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


def replay(request: Request) -> None:
    place = Place.named(request.source, request.config)
    settings = settle_fields(place)
    totals, digest = replay_into(request, place, settings)
    page = render(str(place), settings, totals, digest)
    (request.out / "report.html").write_text(page, encoding="utf-8")
    say("\n".join([str(totals), *totals.about_learning()]))
    conclude(totals)
    say(f"Report: {request.out / 'report.html'}")
    if not totals.complete:
        raise OddwatchError("interrupted; the results cover only what was read")


def layout_for(place: Place, settings: Settings) -> Layout:
    return Layout(settings, timed=bool(settings.events.time) or place.file is None)


def replay_into(
    request: Request,
    place: Place,
    settings: Settings,
    observers: Callable[[], dict[str, Writer]] = dict,
) -> tuple[Totals, Digest]:
    """Run the flow, and write every file but the page.

    A file is taken to be in time order until it proves otherwise, and is then read again.
    """
    layout, started, ours = layout_for(place, settings), time.perf_counter(), False
    for order in (None, "time"):
        try:
            reader = with_labels(_open(place.file, settings, request, order), settings)
            make_way(request.out, discard=ours)
            ours = True
            totals, digest = _GuardedTotals(settings.input.most_rejected), Digest(layout)
            with _progress_bar() as bar:
                writers = _files(request, settings, layout) | observers()
                writers |= {
                    "totals": totals,
                    "digest": digest,
                    "progress": _ProgressWriter(bar, totals),
                }
                source = partial(lambda opened, _: opened, reader)
                run_to_end(Job(settings, layout, source, ready(writers)), request.workers)
            break
        except OutOfOrderError:
            say(f"Note: {place} is not in time order, so it is sorted first.", style="yellow")
    seconds = time.perf_counter() - started
    place.tell_notes()

    summary: dict[str, object] = {
        **totals.counts,
        "complete": totals.complete,
        "seconds": round(seconds, 3),
        "events_per_second": round(totals.counts["read"] / seconds),
        "fields": settings.events.model_dump(),
        "features": [feature.name for feature in layout.features],
    }
    if totals.standings:
        summary |= {"labels": dict(totals.labels), "models": totals.standings}
    write_json(request.out / "summary.json", summary)
    return totals, digest


def _open(file: Source | None, settings: Settings, request: Request, order: str | None) -> Reader:
    if file is None:
        until = _bound(request.until) if request.until else None
        return TopicReader.between(settings, _bound(request.since or "0"), until)
    if request.since or request.until:
        raise OddwatchError("--from and --until select a range of a topic, not of a file")
    return FileReader(file, settings.record_fields, settings.flow.batch_size, order)


def _bound(text: str) -> Bound:
    if text.isdecimal():
        return Bound(offset=int(text))
    try:
        if text[4:5] == "-":
            return Bound(time=time_of(text))
    except InvalidValueError:
        pass
    raise OddwatchError(f"{text!r} is neither an offset nor a time such as 2024-05-01T12:00Z")


def _files(request: Request, settings: Settings, layout: Layout) -> dict[str, Writer]:
    out = request.out
    writers: dict[str, Writer] = {
        "alerts": LinesWriter(out / "alerts.jsonl", lambda outcome: outcome.alerts),
        "windows": LinesWriter(out / "windows.jsonl", lambda outcome: outcome.windows),
        "rejected": LinesWriter(
            out / "rejected.jsonl", lambda outcome: (r.as_json() for r in outcome.batch.rejections)
        ),
        "model": ModelWriter(out / MODEL_FILE, settings, layout),
    }
    if request.scores:
        shadows = [r.shown_as for r in settings.classifier.shadows if settings.labels.has_source]
        writers["scores"] = ScoresWriter(out / "scores.parquet", layout, shadows, Veil(settings))
    if request.alerts_as:
        writers["table"] = AlertTable(out / f"alerts.{request.alerts_as}", layout.fields.entities)
    return writers


def _progress_bar() -> progress.Progress:
    return progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


class _ProgressWriter(Writer):
    def __init__(self, bar: progress.Progress, totals: Totals) -> None:
        self._bar, self._task, self._totals = bar, bar.add_task("starting", total=1), totals

    def write(self, outcome: Outcome) -> None:
        counts = self._totals.counts
        state = f"{counts['alerts']:,} alerts" if counts["scored"] else "warming up"
        text = f"{counts['read']:,} read, {state}"
        self._bar.update(self._task, completed=outcome.batch.progress.share, description=text)


class _GuardedTotals(Totals):
    """Stops a replay in which most records are rejected, since its silence would mislead."""

    def __init__(self, most_rejected: float) -> None:
        super().__init__()
        self._most = most_rejected

    def write(self, outcome: Outcome) -> None:
        super().write(outcome)
        read, rejected, last = self.counts["read"], self.rejections.total(), outcome.batch.last
        too_many = rejected > self._most * read or (last and rejected == read > 0)
        if too_many and (last or read >= _ENOUGH_TO_JUDGE):
            cause, count = _commonest_rejection(self)
            raise OddwatchError(
                f"{rejected:,} of the first {read:,} records were rejected, {count:,} of "
                f"them because: {cause}. To go on all the same, raise input.most_rejected"
            )


def _commonest_rejection(totals: Totals) -> tuple[str, int]:
    (field, reason), count = totals.rejections.most_common(1)[0]
    return cause_of(field, reason), count


def conclude(totals: Totals) -> None:
    """Warn of a stream too short to score, and of rejections."""
    counts = totals.counts
    if counts["warming_up"] and not counts["scored"]:
        needed = counts["warming_up"] + totals.warm_up_left
        say(f"Still warming up: scoring starts after {needed} events.", style="yellow")
    if counts["rejected"]:
        cause, count = _commonest_rejection(totals)
        say(f"The commonest rejection ({count:,}): {cause}. See rejected.jsonl.", style="yellow")
