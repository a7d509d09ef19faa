"""The features that labels give: each entity's history, and the shares of known fraud."""

import numpy as np

from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.labels.pending import Entries
from dataflows.settings.detection import ProfileSettings
from detectors.arrays import Floats, Hashes, Ints, Mask, Singles, State
from detectors.entities.fraud_shares import FraudShares, Share
from detectors.entities.hashing import combined
from detectors.entities.history import FRAUD, GENUINE, RETRACTED, Histories, LabelFeature


class KnownFraud:
    """Fills the last rows of the classifier's features, by the schema's `share_groups`."""

    def __init__(self, schema: FeatureSchema, settings: ProfileSettings) -> None:
        self._groups, meaning = schema.share_groups, schema.vocabulary.meaning
        self.meanings = [" & ".join(map(meaning, group)) for group in self._groups]
        limits = settings.capacity, settings.expiry
        self._histories = [Histories(*limits) for _ in schema.fields.entities]
        self._shares = [FraudShares(*limits) for _ in self._groups]
        self.rows = len(self._histories) * len(LabelFeature) + len(self._shares) * len(Share)
        self._amounts = meaning(schema.fields.amount)

    def keys(self, events: Events) -> Hashes:
        """Return each event's keys (groups, events)."""
        keys = [combined([events.hashes(name) for name in group]) for group in self._groups]
        return np.array(keys, np.uint64).reshape(len(keys), len(events))

    def read(self, keys: Hashes, clock: Ints, sizes: Floats, misdated: Mask, out: Singles) -> None:
        for histories, own in zip(self._histories, keys, strict=False):
            histories.read(own, clock, sizes, misdated, out)
            out = out[len(LabelFeature) :]
        for shares, own in zip(self._shares, keys, strict=True):
            shares.read(own, clock, out)
            out = out[len(Share) :]

    def learn(self, entries: Entries, now: int) -> None:
        examples, times = entries["example"], entries["time"].copy()
        sizes: Floats = examples["size"].astype(np.float64)
        verdicts = np.where(
            examples["fraud"], FRAUD, np.where(examples["corrected"], RETRACTED, GENUINE)
        )
        keys = np.ascontiguousarray(entries["keys"].T)
        for histories, own in zip(self._histories, keys, strict=False):
            histories.learn(own, times, sizes, verdicts, now)
        for shares, own in zip(self._shares, keys, strict=True):
            shares.learn(own, times, verdicts, now)

    def snapshot(self) -> State:
        return {
            "histories": [
                (key, x.snapshot()) for key, x in zip(self.meanings, self._histories, strict=False)
            ],
            "shares": [
                (key, x.snapshot()) for key, x in zip(self.meanings, self._shares, strict=True)
            ],
            "amounts": self._amounts,
        }

    def restore(self, state: State) -> None:
        """Restore the tables whose fields still mean the same."""
        for part, tables in (("histories", self._histories), ("shares", self._shares)):
            saved = dict(state[part])
            for meaning, table in zip(self.meanings, tables, strict=False):
                if meaning in saved:
                    table.restore(saved[meaning])
                    # Each table is stored by its place, which may have changed.
                    table.mark_all_changed()
        for histories in self._histories if state["amounts"] != self._amounts else ():
            histories.forget_amounts()
