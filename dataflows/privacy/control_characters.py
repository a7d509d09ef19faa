"""Makes the control characters in users' text visible, for tables and pages."""

import json
import re

_LONGEST_QUOTE = 40
# Every control character but tab and line ends, and the marks that reverse the direction of text.
CONTROL_CHARACTER = "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def spelled_out(text: str) -> str:
    r"""Replace each control character by its escape.

    >>> print(spelled_out("café\x1b[2J\u202e"))
    café\x1b[2J\u202e
    """
    return re.sub(CONTROL_CHARACTER, lambda found: ascii(found[0])[1:-1], text)


def quoted(text: str) -> str:
    """Return the start of `text` in quotes, for a message."""
    return json.dumps(text[:_LONGEST_QUOTE], ensure_ascii=not text.isprintable())
