"""Replays a source into the files of a folder."""

import time
from collections.abc import Callable

from dataflows.cluster.errands import Errands
from dataflows.cluster.seats import Seat, on_loopback
from dataflows.control import Control
from dataflows.files.reader import OutOfOrderError
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.layout import Layout
from dataflows.models.files import MODEL_FILE, ModelWriter, load_models
from dataflows.privacy import Veil
from dataflows.runner import run_to_end
from dataflows.settings import Settings
from dataflows.sinks.json_lines import LinesWriter
from dataflows.sinks.scores import ScoresWriter
from dataflows.sinks.tables import AlertTable
from dataflows.sinks.writer import Writer, ready
from oddwatch.places import Place
from oddwatch.replaying.progress import ProgressWriter, progress_bar
from oddwatch.replaying.request import Request, open_source
from oddwatch.replaying.warnings import GuardedTotals
from oddwatch.report.digest import Digest
from oddwatch.results import make_way, write_json
from oddwatch.terminal import say
from oddwatch.totals import Totals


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
    load_models(settings, layout)  # one that does not fit must leave earlier results in place

    def attempt(order: str | None) -> tuple[Totals, Digest]:
        nonlocal ours, settings
        lead, *helpers = on_loopback(request.workers) if request.workers > 1 else [Seat()]
        errands = Errands(lead)
        reader = with_labels(open_source(request, place, settings, errands, order), settings)
        moved = make_way(request.out, place.file.path if place.file else None, discard=ours)
        ours = True
        if (start := settings.detector.start_from) and start.resolve() in moved:
            settings = settings.changed("detector", start_from=moved[start.resolve()])
        totals, digest = GuardedTotals(settings.input.most_rejected), Digest(layout)
        with progress_bar() as bar:
            writers = _files(request, settings, layout) | observers()
            writers |= {"totals": totals, "digest": digest, "progress": ProgressWriter(bar, totals)}
            job = Job(settings, layout, lambda _: reader, ready(writers), Control(lead), errands)
            run_to_end(job, helpers)
        return totals, digest

    try:
        totals, digest = attempt(None)
    except OutOfOrderError:
        say(f"Note: {place} is not in time order, so it is sorted first.", style="yellow")
        totals, digest = attempt("time")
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
