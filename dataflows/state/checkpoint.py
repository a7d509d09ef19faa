"""The last part of every snapshot."""

import time
from pathlib import Path

from dataflows.batches import Outcome
from dataflows.sinks.writer import Writer
from dataflows.state.directory import require_room, state_bytes
from dataflows.state.folder import Folder
from dataflows.vitals import Vitals
from detectors.arrays import State


class Checkpoint(Writer):
    """As a sink, it is saved after every step. So it waits for all their files at once."""

    def __init__(self, directory: Path, arrays: Folder, vitals: Vitals) -> None:
        self._directory, self._arrays, self._vitals = directory, arrays, vitals

    def write(self, outcome: Outcome) -> None:
        self._vitals.moved()
        if (lag := outcome.batch.progress.lag) is not None and not self._vitals.kafka_problem:
            self._vitals.lag = lag

    def snapshot(self) -> State:
        self._arrays.settle()
        require_room(self._directory)
        self._vitals.state_bytes, self._vitals.saved_at = state_bytes(self._directory), time.time()
        return {}
