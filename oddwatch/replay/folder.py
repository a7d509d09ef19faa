"""Replays a source into the files of a folder."""

import time
from collections.abc import Callable

from dataflows.controls.current import Controls
from dataflows.core.protocols import Writer, already_open
from dataflows.core.schema import FeatureSchema
from dataflows.flow import Job
from dataflows.labels.feed import with_labels
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from dataflows.sinks.json_lines import LinesWriter
from dataflows.sinks.scores import ScoresWriter
from dataflows.sinks.tables import AlertTable
from dataflows.sources.files.merge import OutOfOrderError
from dataflows.state.model_file import MODEL_FILE, ModelWriter, load_models
from oddwatch.console.counts import RunCounts
from oddwatch.console.progress import ProgressWriter, progress_bar
from oddwatch.console.terminal import say
from oddwatch.inputs.location import Location
from oddwatch.replay.execution import run_to_end
from oddwatch.replay.request import ReplayRequest, open_source
from oddwatch.replay.warnings import GuardedCounts
from oddwatch.report.data import ReportData
from oddwatch.report.folder import make_way, write_json


def schema_for(location: Location, settings: Settings) -> FeatureSchema:
    return settings.feature_schema(timed=bool(settings.events.time) or location.file is None)


def replay_into(
    request: ReplayRequest,
    location: Location,
    settings: Settings,
    observers: Callable[[], dict[str, Writer]] = dict,
) -> tuple[RunCounts, ReportData]:
    """Run the flow, and write every file but the page.

    A file is taken to be in time order until it proves otherwise, and is then read again.
    """
    schema, started, has_written = schema_for(location, settings), time.perf_counter(), False
    input_path = location.file.path if location.file else None
    load_models(settings, schema)  # fail on an unfit model before any earlier result is moved
    has_names = settings.rules or settings.features or settings.alerts.mutes
    controls = Controls(settings, schema, location.field_names if has_names else None)

    def attempt(order: str) -> tuple[RunCounts, ReportData]:
        nonlocal has_written, settings
        source = with_labels(
            open_source(request, location, settings, controls.fields(), order), settings
        )
        moved = make_way(request.out, input_path, discard=has_written)
        has_written = True
        if (start := settings.detector.start_from) and start.resolve() in moved:
            settings = settings.changed("detector", start_from=moved[start.resolve()])
        totals, report = GuardedCounts(settings.input), ReportData(schema)
        with progress_bar() as bar:
            writers = _files(request, settings, schema) | observers()
            writers |= {"totals": totals, "digest": report, "progress": ProgressWriter(bar, totals)}
            run_to_end(
                Job(settings, schema, source, already_open(writers), controls=controls),
                request.workers,
            )
        return totals, report

    try:
        totals, report = attempt(settings.input.order)
    except OutOfOrderError:
        say(f"Note: {location} is not in time order, so it is sorted first.", style="yellow")
        totals, report = attempt("time")
    seconds = time.perf_counter() - started
    location.print_notes()

    summary: dict[str, object] = {
        **totals.counts,
        "complete": totals.complete,
        "seconds": round(seconds, 3),
        "events_per_second": round(totals.counts["read"] / seconds),
        "fields": settings.events.model_dump(),
        "features": [feature.name for feature in schema.features],
    }
    if totals.statuses:
        summary |= {"labels": dict(totals.labels), "models": totals.statuses}
    write_json(request.out / "summary.json", summary)
    return totals, report


def _files(request: ReplayRequest, settings: Settings, schema: FeatureSchema) -> dict[str, Writer]:
    out = request.out
    writers: dict[str, Writer] = {
        "alerts": LinesWriter(out / "alerts.jsonl", lambda outcome: outcome.alerts),
        "windows": LinesWriter(out / "windows.jsonl", lambda outcome: outcome.windows),
        "rejected": LinesWriter(
            out / "rejected.jsonl", lambda outcome: (r.as_json() for r in outcome.batch.rejections)
        ),
        "model": ModelWriter(out / MODEL_FILE, settings, schema),
    }
    if request.scores:
        shadows = [r.shown_as for r in settings.classifier.shadows if settings.labels.has_source]
        path = out / "scores.parquet"
        writers["scores"] = ScoresWriter(path, schema, shadows, Redactor(settings))
    if request.alerts_as:
        writers["table"] = AlertTable(out / f"alerts.{request.alerts_as}", schema.fields)
    return writers
