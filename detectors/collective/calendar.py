"""Periods of time, each known by its number, and the seasons that they fall in."""

import numpy as np

from detectors.arrays import DAY, HOUR, SECOND, Floats, Ints

UNITS = ("hour", "day", "week", "month", "quarter", "year")
STEP = "step"  # the unit of periods that are only numbered; twelve may make a cycle
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MONDAY = 3 * DAY  # 1970 began on a Thursday
_LENGTHS = {"hour": (HOUR, 0), "day": (DAY, 0), "week": (7 * DAY, _MONDAY), STEP: (SECOND, 0)}
_LEAST_CYCLES = 3  # or an event that happened once could pass for a season

# The cycles after which something may recur: their length in periods, and how far it may slip.
CYCLES: dict[str, dict[str, tuple[float, int]]] = {
    "hour": {"day": (24, 1), "week": (168, 1)},
    "day": {"week": (7, 0), "month": (30.44, 1), "year": (365.25, 3)},
    "week": {"year": (52.18, 1)},
    "month": {"quarter": (3, 0), "year": (12, 1)},
    "quarter": {"year": (4, 0)},
    "year": {},
    STEP: {"twelve periods": (12, 1)},
}


def periods_of(times: Ints, unit: str) -> Ints:
    if unit in _MONTHS:
        return times.view("datetime64[us]").astype("datetime64[M]").view(np.int64) // _MONTHS[unit]
    length, shift = _LENGTHS[unit]
    return (times + shift) // length


def starts_of(periods: Ints, unit: str) -> Ints:
    if unit in _MONTHS:
        months = (periods * _MONTHS[unit]).view("datetime64[M]")
        return months.astype("datetime64[us]").view(np.int64)
    length, shift = _LENGTHS[unit]
    return periods * length - shift


def name_of(period: int, unit: str) -> str:
    """Name a period by its start.

    >>> name_of(517, "month"), name_of(2248, "week"), name_of(9, "hour")
    ('2013-02', '2013-01-28', '1970-01-01T09:00')
    """
    if unit == STEP:
        return str(period)
    shown = {"hour": 16, "day": 10, "week": 10, "year": 4}.get(unit, 7)
    return str(starts_of(np.array([period]), unit).view("datetime64[us]")[0])[:shown]


def seasons(periods: Ints, unit: str, span: int) -> dict[str, Floats]:
    """Return the design columns of each season that a history of `span` periods can support."""
    times = starts_of(periods, "month" if unit == STEP else unit)
    days = span * {"hour": 1 / 24, "day": 1, "week": 7, "quarter": 91.4, "year": 0}.get(unit, 30.5)
    weekday, found = (times + _MONDAY) // DAY % 7, {}
    if unit == "hour" and days >= _LEAST_CYCLES:
        found["hour"] = np.eye(24)[periods % 24]
    if unit in ("hour", "day") and days >= 7 * _LEAST_CYCLES:
        found["weekday"] = np.eye(7)[weekday]
        if unit == "hour":
            found["hour at weekends"] = found["hour"] * (weekday >= 5)[:, None]
    if days >= 365 * 2:  # one smooth wave cannot hide a single period
        angle = 2 * np.pi * times / (365.25 * DAY)
        found["time of year"] = np.column_stack([np.sin(angle), np.cos(angle)])
    if days >= 365 * _LEAST_CYCLES:
        found["month"] = np.eye(12)[periods_of(times, "month") % 12]
    return found


def phases(periods: Ints, unit: str) -> list[Ints]:
    """Return each period's point in each cycle, shortest first. The first cycle is one period.

    >>> [phase.tolist() for phase in phases(np.array([23, 24]), "hour")]
    [[0, 0], [23, 0], [23, 24]]
    """
    lengths = {"hour": (24, 168), "day": (7,), "month": (12,), "quarter": (4,)}.get(unit, ())
    found = [periods % length for length in (1, *lengths)]
    if unit == "day" and len(periods) > 365:  # the date, for holidays
        months = periods_of(periods * DAY, "month")
        found.append(months % 12 * 31 + periods - starts_of(months, "month") // DAY)
    return found
