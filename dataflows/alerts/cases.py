"""Turns flagged events into input for the case linker, and cases into alerts."""

from typing import Any

from dataflows.alerts.records import CandidateAlert, new_alert
from dataflows.core.batches import Alert
from dataflows.core.names import noun
from detectors.collective.links import Case, Flag

_MOST_LINKS = 20
_RUNNING = (
    "burst",
    "daily_count",
    "daily_spend",
    "declines",
    "distinct",
)  # features that add up an entity's events
_CRITICAL_SURPRISE = 10  # a probability of 1e-10 by chance; set by judgement


def flag_of(candidate: CandidateAlert, payer: str | None, now: int) -> Flag:
    """Describe a flagged event for the case linker."""
    values = candidate.values
    ties = [(name, values[name]) for name in candidate.shares or () if values.get(name)]
    leading = next((reason["feature"] for reason in candidate.alert["reasons"]), "")
    echoes = (t for t in ties if leading.startswith(tuple(f"{t[0]}.{name}" for name in _RUNNING)))
    echo = next(echoes, None)
    paying = next((tie for tie in ties if tie[0] == payer), None)
    return Flag(candidate.alert["event_id"], now, ties, paying, echo)


def describe(case: Case, members: str = "events") -> str:
    """Say in one clause what a case's strongest link is."""
    (field, _), link = case.strongest[0]
    by_chance = f"{link.expected:.1f}" if link.expected >= 0.05 else "almost none"
    more = f"; {case.size:,} in the whole case" if case.size > link.flagged else ""
    return (
        f"{link.flagged:,} flagged {members} share this {noun(field)}, where chance would give "
        f"{by_chance}{more}"
    )


def links_of(case: Case) -> list[dict[str, Any]]:
    """List a case's links for JSON, the strongest first."""
    return [
        {"field": field, "value": value, "flagged": link.flagged, "expected": link.expected}
        for (field, value), link in case.strongest
    ]


def case_alert(case: Case, latest: Alert) -> Alert:
    """Build the alert for a case, as it stands after its `latest` alert."""
    links = links_of(case)[:_MOST_LINKS]
    return new_alert(
        "case",
        f"{case.name} {case.size} {latest['alert_id']}",
        entities={links[0]["field"]: links[0]["value"]},
        severity="critical" if case.surprise >= _CRITICAL_SURPRISE else "high",
        message=describe(case),
        **{key: latest[key] for key in ("time", "reasons", "model_version", "position")},
        case_id=new_alert("case", case.name)["alert_id"],
        surprise=round(case.surprise, 1),
        flagged=case.size,
        event_ids=list(case.events),
        links=[link | {"expected": round(link["expected"], 2)} for link in links],
    )
