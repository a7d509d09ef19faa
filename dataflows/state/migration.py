"""Converts the steps' states from earlier formats to the current one."""

from typing import Any

import numpy as np

from dataflows.core.fields import Fields
from dataflows.privacy.redactor import Redactor
from dataflows.runtime.snapshots import States
from dataflows.settings import Settings
from dataflows.state.changes import latest_time
from detectors.arrays import NEVER, State
from detectors.stream.episodes import Episodes

_SUPPORT = 1000  # in format 2, this many events far behind the clock put it back


def from_format_2(settings: Settings, states: States) -> None:
    """Change `states` in place."""
    fields, redactor, now = settings.events, Redactor(settings), NEVER
    if clock := states.get(("oddwatch.clock", "all")):
        now, usual_step, in_a_row, earliest, _ = clock.pop("state").tolist()
        clock |= {"now": now, "usual_step": usual_step, "in_a_row": in_a_row, "earliest": earliest}
        clock["support"] = _SUPPORT
    for (step, _), state in states.items():
        match step.removeprefix("oddwatch."):
            case "deduplicate":
                state["unknown_until"] = latest_time(fields, now)
            case "score":
                state["accepted"] = 0.0, False
                state.setdefault("model_age", 0)
                # Earlier windows were not tested for blatant outliers; take the far tail's excess.
                state["judge"]["earlier"] = state["judge"]["earlier"][:, [0, 1, 1]]
            case "classify":
                pending = state["inbox"]["ledger"]
                pending["checksums"] = [None] * len(pending["verdicts"])
            case "survey":
                _patterns(state["watchers"], settings.collective.grouping_field(fields), redactor)
            case "decide":
                _decide(state, fields, redactor)


def from_format_3(settings: Settings, states: States) -> None:
    """Name, in place, the meaning of each part, given the `settings` that it was built with."""
    schema = settings.feature_schema(timed=True)
    fields, meaning = schema.fields, schema.vocabulary.meaning
    meanings = [schema.meanings[row] for row in schema.first_release]
    dimensions = sum(row < len(schema.sources) for row in schema.first_release)
    for (step, key), state in states.items():
        if "format" in state:  # an earlier start got this far
            continue
        query = {"query": key.rpartition("/")[0], "format": 4}
        match step.removeprefix("oddwatch."):
            case "deduplicate":
                state |= query | {"rotations": (NEVER, NEVER)}
            case "profile":
                counterparts = meaning(fields.counterpart_of(key.rpartition("/")[0]))
                parts: State = {"amounts": meaning(fields.amount), "counterparts": counterparts}
                parts |= {"counts": [], "categories": [], "places": []}
                state |= query | {"meanings": parts, "velocities": None}
            case "score":
                state |= {
                    "meanings": meanings[:dimensions],
                    "method": None,
                    "freedom": dimensions,
                    "adjustments": {"parts": []},
                    "format": 4,
                }
                state["learner"]["episodes"] = Episodes().snapshot()
                _model(state["learner"]["model"])
            case "classify":
                keys = [meaning(name) for name in fields.entities]
                layout = {
                    "features": meanings,
                    "distance_row": dimensions,
                    "freedom": dimensions,
                    "keys": keys,
                }
                state |= {"layout": layout, "amounts": meaning(fields.amount), "format": 4}
                state["histories"] = list(zip(keys, state["histories"], strict=True))
                state["shares"], state["inbox"]["ledger"]["generation"] = [], 0
            case "survey":
                if digits := state["watchers"].get("digits"):
                    digits["tallies"] = list(
                        zip(("", *fields.textual), digits["tallies"], strict=True)
                    )
                state["format"] = 4
            case "decide":
                state["freedom"] = dimensions


def _model(model: State | None) -> None:
    if model:
        model.pop("breadth", None)
        model |= {"rows": np.arange(len(model["missing"])), "group_calibrations": {}}
        for segment in (model.setdefault("segments", None) or {}).get("models", ()):
            _model(segment)


def _patterns(watchers: State, by: str | None, redactor: Redactor) -> None:
    """Replace the stored names of groups with tokens."""
    for kind, part in (("totals", "groups"), ("extremes", "names")):
        if state := watchers.get(kind):
            state[part] = [(key, redactor.token(by, group)) for key, group in state[part]]


def _decide(state: State, fields: Fields, redactor: Redactor) -> None:
    """Replace the stored sensitive values and card numbers with tokens."""

    def tie(pair: tuple[str, str] | None) -> Any:
        if pair is None:
            return None
        # A cooldown's subject may have words before the field, as in "rule big card".
        matching = (name for name in fields.textual if f" {pair[0]}".endswith(f" {name}"))
        return pair[0], redactor.token(max(matching, key=len, default=None), pair[1])

    def event_id(text: str) -> Any:
        return redactor.token(fields.id, text)

    def candidate(alert: State, subjects: Any, clock: int, value: float, *rest: Any) -> Any:
        categories = [redactor.tokens(values or {}) for values in rest[:1]]
        return redactor.storable(alert), [*map(tie, subjects)], clock, value, *categories, *rest[1:]

    def case_name(name: str) -> str:
        moment, _, first_event = name.partition(" ")
        return f"{moment} {event_id(first_event)}"

    state["progress"] = 0, NEVER, NEVER
    state["suspects"] = [candidate(*saved) for saved in state["suspects"]]
    policy = state["policy"]
    policy["storms"] = {"buckets": [], "incident": None}
    for period in policy["cooldown"]["periods"]:
        period["subjects"] = [*map(tie, period["subjects"])]
        period["entities"] = dict(map(tie, period["entities"].items()))
        period["event_ids"] = [*map(event_id, period["event_ids"])]
        period["latest"] = period["latest"] and redactor.storable(period["latest"])
    if budget := policy["budget"]:
        waiting, *others = budget["heaps"]
        budget["heaps"] = [(*rank, redactor.storable(alert)) for *rank, alert in waiting], *others
        budget["repeats"] = {}
    linker = policy.setdefault("linker", {"flags": [], "cases": {}, "names": {}})
    linker["flags"] = [
        (event_id(event), moment, [*map(tie, ties)], *map(tie, roles))
        for event, moment, ties, *roles in linker["flags"]
    ]
    for case in linker["cases"].values():
        case["name"], case["events"] = case_name(case["name"]), [*map(event_id, case["events"])]
        case["links"] = {tie(pair): link for pair, link in case["links"].items()}
    linker["cases"] = {case["name"]: case for case in linker["cases"].values()}
    linker["names"] = {tie(pair): case_name(name) for pair, name in linker["names"].items()}
