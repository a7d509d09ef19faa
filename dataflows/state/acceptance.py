"""An operator's request to accept the present traffic as normal, left as a file in the state."""

import time
from pathlib import Path

from dataflows.state.folder import write_whole

_FILE = "accept"
_CHECK_EVERY = 0.5  # seconds
_VALID_FOR = 600  # seconds; after a long stop, the traffic is no longer what the operator saw


def request_acceptance(directory: Path) -> None:
    write_whole(directory / _FILE, b"")


class AcceptanceRequests:
    """Notices new requests. The file stays, so that one is seen again after a crash."""

    def __init__(self, directory: Path) -> None:
        self._path, self._checked = directory / _FILE, 0.0
        self.handled = 0.0  # when the last request that was acted on was made

    def is_pending(self) -> bool:
        """Return True once for each recent request."""
        if time.monotonic() - self._checked < _CHECK_EVERY:
            return False
        self._checked = time.monotonic()
        made = self._path.stat().st_mtime if self._path.exists() else self.handled
        is_new, self.handled = made != self.handled, made
        return is_new and time.time() - made < _VALID_FOR
