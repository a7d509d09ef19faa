"""Completes each snapshot by waiting for its files to reach the disk."""

import time
from pathlib import Path

from dataflows.core.health import Health
from dataflows.core.protocols import Sink
from dataflows.state.directory import require_room, state_bytes
from dataflows.state.folder import Folder
from detectors.arrays import State


class Checkpoint(Sink[int | None]):
    """A sink after all steps of a worker. It delays each snapshot until their files are synced."""

    def __init__(self, arrays: Folder, health: Health, directory: Path | None) -> None:
        """Only the lead passes the state's `directory`, whose size it then watches."""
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
