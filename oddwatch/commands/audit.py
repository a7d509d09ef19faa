"""`oddwatch audit`: examines a whole table at once."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from dataflows.core.errors import OddwatchError
from dataflows.core.fields import Fields
from dataflows.decoding.json_records import field_names
from dataflows.privacy.redactor import Redactor
from dataflows.sinks.json_lines import json_lines
from dataflows.sources.files.spelling import require_columns, spellings
from detectors.collective.extremes import THRESHOLD
from oddwatch.audit.findings import Findings
from oddwatch.audit.outputs import as_json, write_flagged
from oddwatch.audit.page import render
from oddwatch.audit.summary import Summary
from oddwatch.audit.table import Parts, Table
from oddwatch.console.terminal import say
from oddwatch.inputs.fields import infer_from_sample, input_for
from oddwatch.inputs.location import Location
from oddwatch.replay.warnings import commonest_rejection, too_many_rejected
from oddwatch.report.folder import make_way, write_json


@dataclass(frozen=True)
class AuditRequest:
    """The options of the command line."""

    file: Path | str
    out: Path
    columns: str | None = None
    amount: str | None = None
    time: str | None = None
    by: str | None = None
    links: str | None = None
    classic: bool = False
    period: str | None = None
    threshold: float = THRESHOLD
    config: Path | None = None


def audit(request: AuditRequest) -> None:
    location = Location.named(str(request.file), request.config)
    if location.file is None:
        raise OddwatchError("audit reads a file or a folder, not a topic")
    table = Table.read(location.file, _parts(request, location))
    redactor = Redactor(location.settings)
    location.print_notes()
    rejections = Counter((rejection.field, rejection.reason) for rejection in table.rejections)
    if too_many_rejected(rejections, len(table) + rejections.total(), location.settings.input):
        raise OddwatchError(f"most rows are unreadable: {commonest_rejection(rejections)[0]}")
    if not len(table):
        raise OddwatchError(f"{location} has no rows")
    rate = location.settings.alerts.rate
    findings = Findings(table, request.classic, request.period, request.threshold, rate)
    page = render(str(location), findings, redactor)

    make_way(out := request.out, location.file.path)
    (out / "report.html").write_text(page, encoding="utf-8")
    write_json(out / "audit.json", as_json(findings, redactor))
    write_flagged(out / "flagged.csv", findings, redactor)
    (out / "rejected.jsonl").write_bytes(json_lines(r.as_json() for r in table.rejections))
    say("\n".join(Summary(findings, redactor).sentences()))
    if table.rejections:
        count = len(table.rejections)
        say(f"Rows left out as unreadable: {count:,}. See rejected.jsonl.", "yellow")
    say(f"Report: {out / 'report.html'}")


def _listed(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _parts(request: AuditRequest, location: Location) -> Parts:
    """Give each column its role: from the options, the configuration, or else by inference."""
    settings, present = location.settings, field_names(location.sample())
    known: Fields = settings.events
    amount, time = request.amount or known.amount, request.time or known.time
    by = request.by or settings.collective.by
    if known.need_inference:
        known = infer_from_sample(location).fields
    named = set(spellings(filter(None, (amount, time, by)), present).values())
    columns = known.numeric if request.columns is None else _listed(request.columns)
    links = known.entities if request.links is None else _listed(request.links)
    if request.columns is None:
        if location.file and settings.events.need_inference:
            location.file.settings = input_for(known, location)
        columns = tuple(name for name in columns if name not in (*named, *links))
        listed = ", ".join(filter(None, (amount, *columns)))
        say(f"Columns (choose others with --columns): {listed or 'none'}")
    columns = tuple(dict.fromkeys([*filter(None, [amount]), *columns]))
    if not columns:
        raise OddwatchError("found no numeric column; name some with --columns")
    if request.links is None:
        taken = {time, *columns, *(named - {by})}
        links = tuple(name for name in links if name not in taken)
    currency = settings.events.currency or known.currency
    used = [*filter(None, (*columns, time, by, *links, currency))]
    if present:  # otherwise reading the table reports that it has no rows
        require_columns(used, sorted(present), str(location))
    for name in used:
        if settings.privacy.bars(name):
            raise OddwatchError(f"{name!r} is listed in privacy.barred")
        if name in (*columns, time, currency) and settings.is_sensitive(name):
            raise OddwatchError(f"{name!r} is sensitive, so it cannot be measured")
    id_column = None if known.id in (time, *columns) else known.id
    return Parts(columns, amount, time, by, links, id_column, currency)
