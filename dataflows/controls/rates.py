"""Reads the table of exchange rates."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from dataflows.core.currencies import currency_code
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Events, cause_of
from dataflows.core.fields import Fields
from dataflows.core.texts import by_distinct
from dataflows.decoding.json_records import field_names
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.inputs import file_input
from dataflows.sources.files.opening import Source
from dataflows.sources.files.sample import first_records
from dataflows.sources.files.spelling import spellings
from dataflows.sources.local import LocalSource
from detectors.arrays import Floats, Ints

_LARGEST = 100 * 10**6  # bytes
_ROWS_AT_ONCE = 65_536


class Rates:
    """What one unit of each currency is worth in the base currency, from each date on."""

    def __init__(self, path: Path, base: str, notation: InputSettings) -> None:
        self._base, self._tables = base, dict[str, tuple[Ints, Floats]]()
        rows, dated = _rows(path, notation)
        codes, places = by_distinct(rows.column("currency"), currency_code)
        all_codes, all_rates = np.array(codes, object)[places], rows.number("rate")
        for code in set(codes):
            own = all_codes == code
            times, rates = rows.time[own] * dated, all_rates[own]
            order = times.argsort(kind="stable")
            self._tables[code] = times, rates = times[order], rates[order]
            if not code or (rates <= 0).any():
                raise OddwatchError(
                    f"{path} has a row without a currency, or without a rate above 0"
                )
            if ((np.diff(times) == 0) & (np.diff(rates) != 0)).any():
                remedy = "for one date" if dated else "and no column 'date'"
                raise OddwatchError(f"{path} has two rates of {code[:12]!r} {remedy}")
            if code == base and (rates != 1).any():
                raise OddwatchError(f"{path} is not in {base}: its rate of {base} is not 1")

    def at(self, currencies: pa.Array, times: Ints) -> Floats:
        """Return each event's rate, or NaN. A currency's first rate also holds before its date."""
        codes, places = by_distinct(currencies, str)
        found = np.full(len(times), np.nan)
        for place, code in enumerate(codes):
            if code in (self._base, ""):
                found[places == place] = 1
            elif code in self._tables:
                (dates, rates), rows = self._tables[code], places == place
                found[rows] = rates[(dates.searchsorted(times[rows], "right") - 1).clip(0)]
        return found


def _rows(path: Path, notation: InputSettings) -> tuple[Events, bool]:
    """Read the whole table, and say whether it has dates."""
    if path.stat().st_size > _LARGEST:
        raise OddwatchError(
            f"{path} is over {_LARGEST // 10**6} MB, too large for a table of rates"
        )
    source = Source(path, InputSettings(decimal=notation.decimal, dates=notation.dates))
    found = spellings(["date", "currency", "rate"], field_names(first_records(source, 10)))
    if not found.keys() >= {"currency", "rate"}:
        raise OddwatchError(f"{path} needs rows with the columns date, currency and rate")
    fields = Fields(
        time="date" if "date" in found else None, amount="rate", categories=("currency",)
    )
    parts = list(LocalSource.open(file_input(source, fields, _ROWS_AT_ONCE, "time")))
    for rejection in (rejection for part in parts for rejection in part.rejections):
        cause = cause_of(rejection.field, rejection.reason)
        raise OddwatchError(f"{path}, row {rejection.offset + 1} after the header: {cause}")
    return Events.join([part.events for part in parts if len(part.events)]), "date" in found
