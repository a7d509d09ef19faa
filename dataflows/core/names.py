"""Finds short names for fields, for use in messages."""

import re
from collections.abc import Iterable
from functools import cache

ID_WORDS = {"id", "uuid", "key", "no", "num", "number", "hash", "token", "ref", "fingerprint"}
_OF_AN_ENTITY = ID_WORDS | {"name"}


def words_of(name: str) -> list[str]:
    """The words in a field's name.

    >>> words_of("payer.cardID"), words_of("TX_AMOUNT")
    (['payer', 'card', 'id'], ['tx', 'amount'])
    """
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


@cache
def noun(field: str) -> str:
    """Return what to call the entity in a field, by the last part of its path that says.

    >>> noun("CUSTOMER_ID"), noun("after.merchant_id"), noun("data.object.card.fingerprint")
    ('customer', 'merchant', 'card')
    """
    parts = map(words_of, reversed(field.split(".")))
    words = next((words for words in parts if not _OF_AN_ENTITY.issuperset(words)), ["entity"])
    return " ".join(word for word in words if word not in ID_WORDS)


def plural(name: str) -> str:
    """Return an English noun's plural.

    >>> [plural(name) for name in ("card", "country", "ip address", "day")]
    ['cards', 'countries', 'ip addresses', 'days']
    """
    if re.search("[^aeiou]y$", name):
        return f"{name[:-1]}ies"
    return f"{name}es" if name.endswith(("s", "x", "ch", "sh")) else f"{name}s"


def short_name(field: str, others: Iterable[str] = ()) -> str:
    """Return the shortest ending of a field's path that none of the `others` has.

    >>> short_name("data.card.brand"), short_name("data.card.country", ["data.place.country"])
    ('brand', 'card.country')
    """
    parts, others = field.split("."), [f".{other}" for other in others if other != field]
    endings = (".".join(parts[start:]) for start in reversed(range(len(parts))))
    unique = (end for end in endings if not any(other.endswith(f".{end}") for other in others))
    return next((end for end in unique if re.search(r"[^\W\d]", end)), field)
