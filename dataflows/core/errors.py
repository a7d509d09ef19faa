"""The errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class OddwatchError(Exception):
    """An error that names its cause and any remedy. It never quotes a payload or a secret."""


class WorkerLostError(OddwatchError):
    """A worker died or cannot be reached, which starting again may cure."""

    def __init__(self, cause: str = "the connection to a worker was lost") -> None:
        super().__init__(cause)


class DamagedStateError(OddwatchError):
    """A file of the stored state is missing, cut short or changed."""

    def __init__(self, path: object, fault: str = "is damaged") -> None:
        super().__init__(path, fault)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} {self.args[1]}. Restore the whole state directory from a backup, or "
            "choose another state.directory to start afresh"
        )


def suggestion(name: str, known: Iterable[str], most: int = 1) -> str:
    """Return a clause that offers the nearest known names, or nothing if none is near.

    >>> suggestion("ammount", ["time", "Amount"])
    "; did you mean 'Amount'?"
    """
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=most)
    nearest = nearest or [option for option in by_lower_case if name.lower() in option][:most]
    options = " or ".join(repr(by_lower_case[option]) for option in nearest)
    return f"; did you mean {options}?" if nearest else ""


@contextmanager
def needs_extra(extra: str, key: str) -> Iterator[None]:
    """Turn a failed import of an optional package into advice on installing it."""
    try:
        yield
    except ImportError:
        raise OddwatchError(f"{key} needs more packages: pip install '.[{extra}]'") from None
