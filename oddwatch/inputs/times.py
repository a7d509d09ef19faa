"""Infers which field, or which fields together, hold the time of an event."""

from dataflows.decoding.split_times import JOINER, joined_time
from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column

_CLOCK = r"[0-2]?[0-9]:[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)? ?([AaPp][Mm])?"
_DAY = 86_400e6


def rank_as_time(column: Column) -> tuple[bool, ...]:
    """Rank a time: when the event happened comes before any other, and shows in the order."""
    words = column.words
    return (
        bool(words & v.ENTITY),
        bool(words & v.CHANGED),
        not column.in_time_order,
        not words <= v.TIME | v.EVENT | {"order", "occurred"},
        _has_days_only(column),
        not words & (v.EVENT | {"timestamp", "created", "creation"}),
    )


def _has_days_only(column: Column) -> bool:
    return not column.is_numeric and not (column.times % _DAY).any()


def with_clock(date: Column, columns: list[Column]) -> list[Column]:
    """Return the date, followed by the column that holds its time of day if it lacks one."""
    clocks = [c for c in columns if c.complete and c.all_match(_CLOCK)]
    clocks = [c for c in clocks if c.words & v.TIME and c.words - v.TIME <= date.words | v.EVENT]
    return [date, *clocks[:1]] if _has_days_only(date) else [date]


def from_calendar_parts(columns: list[Column]) -> list[Column]:
    """Return the columns of the year, month and day, and any of the time of day, or nothing."""

    def leading(*units: str) -> list[Column]:
        found: list[Column] = []
        for unit in units:
            named = [c for c in columns if c.words - v.EVENT == {unit} and c.complete]
            if not named:
                break
            found += named[:1]
        return found

    date = leading("year", "month", "day")
    if len(date) < 3 or not len(combined(date).times):
        return []
    return date + (with_clock(combined(date), columns)[1:] or leading("hour", "minute", "second"))


def combined(parts: list[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    cells = joined_time([part.cells for part in parts]).to_pylist()
    return Column(JOINER.join(part.name for part in parts), cells, ["time"])
