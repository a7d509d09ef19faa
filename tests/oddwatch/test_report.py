from types import SimpleNamespace

from dataflows.settings import Settings
from oddwatch.console.counts import RunCounts
from oddwatch.report.data import ReportData
from oddwatch.report.page import render


def alert(name, card, day, severity, score, **more):
    keys = {"alert_id": name, "event_id": name, "kind": "event", "message": f"about {name}"}
    keys |= {"time": f"2024-01-{day:02}T00:00:00Z", "entities": {"card": card}, "reasons": []}
    return (
        keys | {"severity": severity, "score": score, "raised_by": "distance", "distance": 9} | more
    )


def test_the_worst_lead_episodes_are_folded_and_context_is_shown():
    report, totals = ReportData(SimpleNamespace()), RunCounts()
    extras = {"amount": 1234.5, "currency": "EUR", "context": {"ip": "<b>10.0.0.1"}}
    report.episodes.add(
        [
            alert("mild", "a", 1, "medium", 99),
            alert("first", "b", 1, "medium", 20),
            alert("peak", "b", 2, "critical", 50, **extras),
            alert("rest", "b", 2, "critical", None, kind="repeats", folded=4),
            alert("later", "b", 9, "high", None, kind="rule", rule="big"),
        ]
    )
    episodes = [(episode.worst["event_id"], episode.size) for episode in report.episodes.worst()]
    assert episodes == [("peak", 6), ("later", 1), ("mild", 1)]
    totals.counts["filtered"] = 7
    page = render("events", Settings(), totals, report)
    for shown in ("1,234.50 EUR", "ip &lt;b&gt;10.0.0.1", "rule big", "of 6 flags", ">filtered<"):
        assert shown in page
    assert ("about first" in page, ">updates<" in page) == (False, False)
