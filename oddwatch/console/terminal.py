"""Messages for the person at the terminal. They go to standard error."""

from rich.console import Console
from rich.text import Text

from dataflows.privacy.card_numbers import masked

console = Console(stderr=True, highlight=False)


def printable(text: str) -> str:
    r"""Spell out control characters, so that text from an event cannot drive the terminal.

    >>> print(printable("café\x1b[2J"))
    café\x1b[2J
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str, style: str = "") -> None:
    lines = "\n".join(map(printable, masked(text).split("\n")))
    console.print(Text(lines, style=style), soft_wrap=True)
