"""Parses the message of a rule, whose placeholders name fields and features."""

import re
from string import Formatter
from typing import NamedTuple

_FORMAT = re.compile(r",?(\.[0-9][f%])?")
_MOST_PLACEHOLDERS = 20


class Piece(NamedTuple):
    """Some plain text, and the placeholder that follows it."""

    text: str
    name: str | None
    format: str


def pieces(template: str) -> list[Piece]:
    """Split a template, or raise `ValueError`.

    >>> pieces("{spent:,.0f} today")
    [Piece(text='', name='spent', format=',.0f'), Piece(text=' today', name=None, format='')]
    """
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        raise ValueError(
            "has a message with a stray brace; write {{ or }} for a plain one"
        ) from None
    for _, name, form, conversion in parts:
        if name == "" or conversion or not _FORMAT.fullmatch(form or ""):
            raise ValueError("has a message whose placeholders are not like {name} or {name:,.2f}")
    if len(parts) > _MOST_PLACEHOLDERS + 1:
        raise ValueError(f"has a message with over {_MOST_PLACEHOLDERS} placeholders")
    return [Piece(text, name and name.strip(), form or "") for text, name, form, _ in parts]
