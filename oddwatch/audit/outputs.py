"""Writes the findings as JSON and CSV."""

import math
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataflows.alerts.cases import links_of
from dataflows.core.values import iso_time
from dataflows.privacy.redactor import Redactor
from dataflows.sinks.tables import TableFile
from detectors.collective.periods import Driver
from oddwatch.audit.findings import Findings, Timeline


def as_json(findings: Findings, redactor: Redactor) -> dict[str, Any]:
    """Return the findings for audit.json. Rows are the file's data rows, counted from 0."""

    def redacted(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"value": redactor.shown(entry["field"], entry["value"])}

    table, screening, rows = findings.table, findings.screening, findings.table.events.offset
    by, cutoff = table.parts.by, screening.adaptive_cutoff
    content: dict[str, Any] = {
        "rows": len(table),
        "rejected": len(table.rejections),
        "columns": table.parts.columns,
        "fixed_cutoff": screening.fixed_cutoff,
        "adaptive_cutoff": cutoff if math.isfinite(cutoff) else None,
        "outliers": rows[screening.outliers].tolist(),
        "extremes": [
            {
                "column": column,
                "group": redactor.shown(by, group),
                "count": found.count,
                "beyond_classic_z": len(found.classic),
                "beyond_robust_z": len(found.robust),
                "grubbs": [r._asdict() | {"row": int(rows[members[r.row]])} for r in found.grubbs],
                "caveat": found.caveat,
            }
            for column, group, members, found in findings.extremes
        ],
        "cases": [
            {
                "surprise": round(case.surprise, 1),
                "flagged": case.size,
                "rows": sorted(int(rows[int(event)]) for event in case.events),
                "links": [redacted(link) for link in links_of(case)],
            }
            for case in findings.cases
        ],
    }
    if table.parts.amount:
        totals = findings.worth()
        content["amount_total"] = totals.get("")
        if table.currencies:
            content["amount_by_currency"] = totals
        content["benford"] = [
            redacted({"field": field, "value": value, **asdict(found)})
            | {"spike": found.spike and found.spike._asdict()}
            for field, value, found in findings.digits
        ]
    if findings.timeline:
        content |= _periods(findings.timeline, by, redactor)
    return content


def _periods(timeline: Timeline, by: str | None, redactor: Redactor) -> dict[str, Any]:
    def described(driver: Driver) -> dict[str, Any]:
        group, column = redactor.shown(by, timeline.group(driver)), timeline.column(driver)
        return {"group": group, "column": column, "value": driver.value, "typical": driver.expected}

    periods: list[dict[str, Any]] = []
    recurring, silences = [], []
    for field, value, silence in timeline.silences:
        whose = {"field": field, "value": redactor.shown(field, value)}
        ends = {"first": timeline.name(silence.first), "last": timeline.name(silence.last)}
        expected = float(silence.expected.sum())
        silences.append(whose | ends | {"expected": expected, "p_value": silence.p_value})
    for silence in timeline.outages:
        for number, typical in enumerate(silence.expected.tolist(), silence.first):
            count = {"group": None, "column": "count", "value": 0, "typical": typical}
            entry = {"period": timeline.name(number), "p_value": silence.p_value}
            periods.append(entry | {"drivers": [count | {"z_score": None}]})
    if review := timeline.review:
        for row in review.anomalous.tolist():
            period, p_value = timeline.period(row), review.p_values[row]
            drivers = [described(d) | {"z_score": d.z_score} for d in review.drivers(row)]
            periods.append({"period": period, "p_value": p_value, "drivers": drivers})
        for (row, signal), cycle in sorted(review.recurring.items()):
            driver = described(review.driver(row, signal))
            recurring.append({"period": timeline.period(row), "every": cycle, **driver})
    return {
        "period_unit": timeline.unit,
        "periods": periods,
        "silences": silences,
        "recurring": recurring,
    }


def write_flagged(path: Path, findings: Findings, redactor: Redactor) -> None:
    """Write the outlying rows, worst first, with the columns that the audit read."""
    parts, events = findings.table.parts, findings.table.events[findings.outliers]
    columns = [
        ("row", pa.array(events.offset)),
        ("squared_distance", pa.array(findings.screening.distances[findings.outliers].round(4))),
        ("mainly", pa.array(parts.columns).take(findings.reasons)),
    ]
    if parts.time:
        columns.append((parts.time, pa.array(map(iso_time, events.time.tolist()), pa.string())))
    for name in parts.texts:
        shown = [redactor.shown(name, text) for text in events.column(name).to_pylist()]
        columns.append((name, pa.array(shown, pa.string())))
    for name in parts.columns:
        columns.append((name, redactor.numbers(name, events.number(name))))
    names, arrays = zip(*columns, strict=True)
    table = pa.table(list(arrays), names=list(names))
    with closing(TableFile(path, table.schema)) as file:
        file.write(table)
