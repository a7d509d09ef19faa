"""`oddwatch replay`: scores a file or a range of a topic, and writes a folder of results."""

from dataflows.core.errors import OddwatchError
from oddwatch.console.terminal import say
from oddwatch.inputs.fields import settle_fields
from oddwatch.inputs.location import Location
from oddwatch.replay.folder import replay_into
from oddwatch.replay.request import ReplayRequest
from oddwatch.replay.warnings import conclude
from oddwatch.report.page import render


def replay(request: ReplayRequest) -> None:
    location = Location.named(request.source, request.config)
    settings = settle_fields(location)
    counts, report = replay_into(request, location, settings)
    page = render(str(location), settings, counts, report)
    (request.out / "report.html").write_text(page, encoding="utf-8")
    say("\n".join([str(counts), *counts.about_learning()]))
    conclude(counts)
    say(f"Report: {request.out / 'report.html'}")
    if not counts.complete:
        raise OddwatchError("interrupted; the results cover only what was read")
