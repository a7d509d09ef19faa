"""`oddwatch replay`: a file or a range of a topic, from a fresh model, into a folder."""

from dataflows.core.errors import OddwatchError
from oddwatch.console.terminal import say
from oddwatch.inputs.fields import settle_fields
from oddwatch.inputs.location import Location
from oddwatch.replay.folder import replay_into
from oddwatch.replay.request import ReplayRequest
from oddwatch.replay.warnings import conclude
from oddwatch.report.page import render


def replay(request: ReplayRequest) -> None:
    place = Location.named(request.source, request.config)
    settings = settle_fields(place)
    totals, digest = replay_into(request, place, settings)
    page = render(str(place), settings, totals, digest)
    (request.out / "report.html").write_text(page, encoding="utf-8")
    say("\n".join([str(totals), *totals.about_learning()]))
    conclude(totals)
    say(f"Report: {request.out / 'report.html'}")
    if not totals.complete:
        raise OddwatchError("interrupted; the results cover only what was read")
