"""The habits of many entities."""

import numpy as np

from detectors.arrays import State
from detectors.entities.habits import POPULATION, PROFILE, READINGS, Readings, Visits, compare
from detectors.entities.table import EntityTable


class Profiles(EntityTable):
    """Profiles of up to `capacity` entities, each forgotten after `expiry` without an event."""

    def __init__(self, capacity: int, expiry: int) -> None:
        super().__init__(PROFILE, capacity, expiry)
        self._population = np.zeros(1, dtype=POPULATION)

    def read(self, visits: Visits) -> Readings:
        """Compare each event with its entity's earlier ones, in order, and learn from it."""
        readings = np.zeros(len(visits.entity), dtype=READINGS)
        for run, places in self.find(visits.entity, visits.clock):
            part = Visits._make(column[run] for column in visits)
            compare(self.rows, self._population, places, part, self.expiry, readings[run])
        return readings["table"]

    def forget_amounts(self) -> None:
        self.clear("amounts", "usual_amount", "amount_spread", "day_spend")

    def forget_counterparts(self) -> None:
        self.clear("counterparts", "counterpart_bits", "new_run")
        self.rows["new_share"] = 1

    def snapshot(self) -> State:
        return super().snapshot() | {"population": self._population.copy()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._population = state["population"].copy()
