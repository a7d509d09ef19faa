"""`oddwatch replay`: a file or a range of a topic, from a fresh model, into a folder."""

from dataflows.errors import OddwatchError
from oddwatch.fields import settle_fields
from oddwatch.places import Place
from oddwatch.replaying.folder import replay_into
from oddwatch.replaying.request import Request
from oddwatch.replaying.warnings import conclude
from oddwatch.report.page import render
from oddwatch.terminal import say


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
