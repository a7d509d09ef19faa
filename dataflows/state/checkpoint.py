"""The last part of every snapshot."""

import time
from pathlib import Path

from dataflows.core.health import Health
from dataflows.core.protocols import Sink
from dataflows.state.directory import require_room, state_bytes
from dataflows.state.folder import Folder
from detectors.arrays import State


class Checkpoint(Sink[int | None]):
    """Follows all steps on a worker, and holds each snapshot until their files are on disk."""

    def __init__(self, arrays: Folder, health: Health, directory: Path | None) -> None:
        """The lead also watches the size of the state's `directory`."""
        self._arrays, self._health, self._directory = arrays, health, directory

    def write(self, lag: int | None) -> None:
        self._health.moved()
        if lag is not None and not self._health.kafka_problem:
            self._health.lag = lag

    def snapshot(self) -> State:
        self._arrays.settle()
        if self._directory:
            require_room(self._directory)
            self._health.state_bytes = state_bytes(self._directory)
            self._health.saved_at = time.time()
        return {}
