"""Infers who takes part in a payment, and where it happens."""

import numpy as np

from oddwatch.inputs import vocabulary as v
from oddwatch.inputs.columns import Column

MOST_ENTITIES = 5
_KINDS = "payer", "payee", *v.MEANS, "other"


def _kind(column: Column) -> str:
    words = column.words
    if means := [word for word in v.MEANS if word in words]:
        return means[-1]
    if words & v.PAYEES or (words & v.PAYERS and words & {"to", "target"}):
        return "payee"
    return "payer" if words & v.PAYERS or "fingerprint" in words else "other"


def entities(columns: list[Column]) -> list[Column]:
    """Choose the payer, its counterpart, and then one of each other kind before any second."""

    def rank(column: Column) -> tuple[bool, ...]:
        words = column.words
        is_card = bool(words & (v.CARDS | {"fingerprint"}))
        # A token that is new for each payment has no habits, and names are shared.
        unique = column.unique_share > 0.99
        return not column.complete, unique, not is_card, "fingerprint" not in words, "name" in words

    varying = [column for column in columns if len(column.distinct) > 1] or columns
    by_kind: dict[str, list[Column]] = {kind: [] for kind in _KINDS}
    for column in sorted(varying, key=rank):
        same = by_kind[_kind(column)]
        if not any(_name_the_same(column, other) for other in same):
            same.append(column)
    payers, payees = by_kind["payer"], by_kind["payee"]
    if not payees and len(payers) > 1 and payers[0].words == payers[1].words:
        payees.append(payers.pop(1))  # two columns named "Account"
    if not payers:  # the next best way to know who pays
        payers += (by_kind["email"] or by_kind["device"])[:1]
    firsts = [column for kind in _KINDS[:-1] for column in by_kind[kind][:1]]
    others = [column for kind in _KINDS for column in by_kind[kind]]
    return list(dict.fromkeys(firsts + others))[:MOST_ENTITIES]


def _name_the_same(one: Column, other: Column) -> bool:
    """Return whether two columns are, say, a merchant's id and its name."""
    same_noun = one.words & v.ENTITY == other.words & v.ENTITY
    return same_noun and (other.determines(one) or one.unique_share > 0.99 > other.unique_share)


def is_coordinate(column: Column) -> bool:
    words = column.ordered_words
    limit = 90 if column.words & v.LATITUDE else 180
    named = column.words & (v.LATITUDE | v.LONGITUDE) and "long" not in words[:-1]
    return bool(named and column.is_numeric and np.median(np.abs(column.numbers)) <= limit)


def location(coordinates: list[Column], payer: Column | None) -> tuple[Column, Column] | None:
    """Choose a latitude and its longitude: where the payment happened, rather than a home."""
    pairs = [
        (latitude, longitude)
        for latitude in coordinates
        for longitude in coordinates
        if latitude.words & v.LATITUDE and longitude.words & v.LONGITUDE
        if latitude.path_words - v.LATITUDE == longitude.path_words - v.LONGITUDE
    ]

    def rank(pair: tuple[Column, Column]) -> tuple[bool, bool, bool, int]:
        words, fixed = pair[0].path_words, bool(payer and payer.determines(pair[0]))
        return fixed, bool(words & v.HOME), not words & v.PLACE, -len(pair[0].texts)

    return min(pairs, key=rank, default=None)
