"""Gets an error out of a running flow as itself.

Bytewax turns every error into a Rust panic, prints that, and in a cluster can lose the original.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STDERR = 2


class Failures:
    """Keeps the first error of our own code."""

    def __init__(self) -> None:
        self._first: Exception | None = None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Wrap code that Bytewax calls."""
        try:
            yield
        except Exception as error:
            self._first = self._first or error
            raise  # it has to pass through Bytewax, so that no snapshot is taken

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Wrap the whole run: hide the panics, and raise the error that was recorded."""
        sys.excepthook = _main_thread_only
        audible = os.dup(_STDERR)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(audible, _STDERR)
            os.close(audible)
            if self._first is not None:
                raise self._first from None


def _main_thread_only(*error: Any) -> None:
    """In a cluster, each of Bytewax's threads prints its own panic through this hook."""
    if threading.current_thread() is threading.main_thread():
        sys.__excepthook__(*error)
