"""The last part of every snapshot."""

import time

from dataflows.control import Control
from dataflows.settings import Settings
from dataflows.state.directory import require_room, state_bytes
from dataflows.state.folder import Folder
from detectors.arrays import State


class Checkpoint:
    """It follows every step, so it waits for all the files of its worker at once."""

    def __init__(self, settings: Settings, arrays: Folder, control: Control) -> None:
        self._directory, self._arrays = settings.state.directory, arrays
        self._vitals, self._leads = control.vitals, control.seat.leads

    def __call__(self, lag: int | None) -> None:
        self._vitals.moved()
        if lag is not None and not self._vitals.kafka_problem:
            self._vitals.lag = lag

    def snapshot(self) -> State:
        self._arrays.settle()
        if self._leads:
            require_room(self._directory)
            self._vitals.state_bytes = state_bytes(self._directory)
            self._vitals.saved_at = time.time()
        return {}

    def restore(self, state: State) -> None:
        pass
