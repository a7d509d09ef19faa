"""Infers which field is the amount, and its currency and units."""

from itertools import combinations

import numpy as np

from dataflows.core.notation import CURRENCY_CODES, CURRENCY_NUMBERS
from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column

WELL_NAMED = 2  # the last rank at which a name says that it is the amount
_SAME_WITHIN = 0.05  # exchange rates move
_OF_PROCESSORS = {"livemode", "psp", "captured", "mti", "money"}


def rank_as_amount(column: Column) -> int | None:
    """Rank a name: "amount", "total", "billed amount", "price", "converted amount", or None."""
    words = column.words
    if words & (v.PART | v.CODE | v.TIME | v.OUTCOME | {"id"}):
        return None
    plain = words <= v.OF_AMOUNT
    if words & (v.CONVERTED | {"net", "unit"}) and words & (v.AMOUNT | v.TOTAL | v.PRICE):
        return 4
    if words & v.AMOUNT:
        return 0 if plain else 2
    if words & v.TOTAL and plain:
        return 1
    return 3 if words & (v.PRICE | v.TOTAL) else None


def amounts(columns: list[Column]) -> list[Column]:
    """Return the columns with the best name for the amount. The least nested comes first."""
    ranks = {column: rank_as_amount(column) for column in columns}
    best = min((rank for rank in ranks.values() if rank is not None), default=-1)
    found = [column for column in columns if ranks[column] == best]
    return sorted(found, key=lambda column: column.name.count("."))


def currencies(columns: list[Column], amount: Column) -> list[Column]:
    """Return the columns of ISO 4217 codes, with the amount's own first."""

    def holds_codes(column: Column) -> bool:
        named = bool(column.words & v.CURRENCY)
        codes = [
            text
            for text in (column.distinct if len(column.distinct) < 200 else ())
            if text.lower() in CURRENCY_CODES or (named and text.zfill(3) in CURRENCY_NUMBERS)
        ]
        enough = column.among(codes).sum() >= (0.9 if named else 1) * len(column.texts)
        return bool(enough) and len(codes) > (not named)

    def distance(column: Column) -> tuple[bool, bool, int]:
        qualifiers = (column.words - v.CURRENCY - {"code"}) ^ (amount.words - v.OF_AMOUNT)
        return not column.complete, column.parent != amount.parent, len(qualifiers - v.EVENT)

    return sorted(filter(holds_codes, columns), key=distance)


def sign_of_minor_units(amount: Column, currency: Column, columns: list[Column]) -> str | None:
    """Return the evidence, if there is any, that the amount counts cents and the like."""
    if not amount.all_match("-?[0-9]+"):
        return None
    if amount.words & v.MINOR:
        return "its name says so"
    if amount.all_match("[0-9]{12}") or currency.is_numeric:
        return "it is whole, and written as in ISO 8583"
    # Prices in whole dollars are mostly small, and prices in cents are not.
    if len(amount.texts) >= 20 and np.median(np.abs(amount.numbers)) < 200:
        return None
    yen, others = (
        np.abs(amount.only(currency.among([*codes, *map(str.lower, codes)])).numbers)
        for codes in (["JPY"], ["USD", "EUR", "GBP"])
    )
    if min(len(yen), len(others)) >= 20 and np.median(yen) < 15 * np.median(others):
        return "it is whole, and about as large in yen as in dollars, euros or pounds"
    lower_case = currency.all_match("[a-z]{3}")
    if amount.parent or lower_case or any(column.words & _OF_PROCESSORS for column in columns):
        return "it is always whole, in a layout like a payment processor's"
    return None


def is_copy(column: Column, amount: Column, currency: Column | None) -> bool:
    """Return whether a column named like an amount is the amount again, perhaps converted."""
    named = column.words & (v.AMOUNT | v.TOTAL | v.CONVERTED)
    if not named or column.words & (v.PART - {"capturable"} | {"net"}):
        return False  # a part that stops adding up is worth noticing
    with np.errstate(all="ignore"):
        ratios = np.abs(column.values / amount.values)
    known = np.isfinite(ratios) & (ratios > 0)
    groups = np.array(currency.cells)[known] if currency else np.zeros(known.sum())
    alike = 0
    for group in np.unique(groups):
        own = ratios[known][groups == group]
        alike += int(np.count_nonzero(np.abs(own / np.median(own) - 1) < _SAME_WITHIN))
    return bool(alike >= 0.9 * known.sum() and (alike or column.words & {"capturable"}))


def is_sum_of(total: Column, columns: list[Column]) -> bool:
    """Return whether two of the first columns add up to `total` in nearly every row."""
    pairs = combinations([column.values for column in columns[:12] if column is not total], 2)
    return any(np.mean(np.abs(one + other - total.values) < 0.011) > 0.95 for one, other in pairs)
