"""Puts amounts on one scale, tells refunds from payments, and compares each with its category."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from dataflows.controls.rates import Rates
from dataflows.core.batches import TimedBatch
from dataflows.core.events import Events
from dataflows.core.schema import FeatureSchema
from dataflows.core.texts import hashes_of
from detectors.arrays import Floats, Ints, Mask, State
from detectors.entities.levels import LEVEL, REFERENCE, SPREAD, Levels

_CONVERTED, _NO_CURRENCY = 1, 2  # groups of amounts, beside those by a currency's hash
_MEMORY = 1_000_000  # amounts; so many that an attack in one currency does not rescale it
_CATEGORY_MEMORY, _LEAST_SPREAD = 5000, 0.15  # set by judgement
_MOST_REFUNDS, _PRIOR_PAYMENTS = 1 / 3, 3  # beyond that share, a minus sign marks a debit


class Amounts:
    """Converts at the rates if there are any, and otherwise by the usual size in each currency.

    In the second way, the first currency to be seen ten times sets the scale.
    """

    def __init__(self, schema: FeatureSchema, rates: Callable[[], Rates | None]) -> None:
        vocabulary, self._rates = schema.vocabulary, rates
        self._meaning = vocabulary.meaning(schema.fields.amount)
        self._levels = Levels(_MEMORY, _CONVERTED if vocabulary.base else 0)
        self._categories = {
            name: (vocabulary.meaning(name), Levels(_CATEGORY_MEMORY)) for name in schema.priced
        }
        self._negative, self._seen = 0, _PRIOR_PAYMENTS

    def __call__(self, timed: TimedBatch) -> TimedBatch:
        events = timed.batch.events
        if not (len(events) and events.fields.amount):
            return timed
        amounts, counts = events.number(events.fields.amount), {}
        learn = ~(timed.misdated | events.updates)
        if not events.fields.refund and (refunds := self._refunds(amounts < 0, learn)).any():
            events = events.with_columns(refund=refunds)
        if events.fields.currency:
            rates = np.full(len(events), np.nan)
            if table := self._rates():
                rates = table.at(events.currencies, events.time)
                events = events.with_columns(converted=amounts * rates)
                counts["without_rate"] = int(np.isnan(rates).sum())
            exchange = self._exchange(events, timed, amounts, rates, learn & ~events.refunds)
            events = events.with_columns(exchange=exchange)
        events = events.with_computed(dict(self._against_categories(events, timed.clock, learn)))
        return replace(timed, batch=timed.batch.with_events(events, **counts))

    def _against_categories(
        self, events: Events, clock: Ints, learn: Mask
    ) -> Iterator[tuple[str, Floats]]:
        """Yield how many spreads each amount is above its category's level, and that level."""
        if not self._categories:
            return
        spending, approved = events.spending, learn & ~events.declines
        logarithms = np.log(np.where(spending > 0, spending, np.nan))
        for name, (_, by_value) in self._categories.items():
            levels = by_value.read(events.hashes(name), clock, logarithms, approved)
            spreads = np.maximum(levels[SPREAD], _LEAST_SPREAD)
            yield f"{name}.amount", (logarithms - levels[LEVEL]) / spreads
            yield f"{name}.level", levels[LEVEL]

    def _refunds(self, negative: Mask, learn: Mask) -> Mask:
        """Mark the negative amounts, unless they are so common that they must be payments."""
        before = self._negative, self._seen
        self._negative += int(np.count_nonzero(negative & learn))
        self._seen += int(np.count_nonzero(learn))
        if not negative.any():
            return negative
        share = (before[0] + (negative & learn).cumsum()) / (before[1] + learn.cumsum())
        return np.where(share < _MOST_REFUNDS, negative, False)

    def _exchange(
        self, events: Events, timed: TimedBatch, amounts: Floats, rates: Floats, learn: Mask
    ) -> Floats:
        known = ~np.isnan(rates)
        groups = np.where(known, _CONVERTED, hashes_of(events.currencies).clip(_NO_CURRENCY))
        with np.errstate(divide="ignore"):
            logarithms = np.log(np.abs(amounts) * np.where(known, rates, 1))
        levels = self._levels.read(groups, timed.clock, logarithms, learn)
        reference = np.where(np.isnan(levels[REFERENCE]), levels[LEVEL], levels[REFERENCE])
        implied = np.exp(reference - levels[LEVEL])
        return np.where(known, rates, np.nan_to_num(implied))

    def snapshot(self) -> State:
        return {
            "meaning": self._meaning,
            "levels": self._levels.snapshot(),
            "signs": (self._negative, self._seen),
            "categories": [(key, levels.snapshot()) for key, levels in self._categories.values()],
        }

    def restore(self, state: State) -> None:
        if state["meaning"] != self._meaning:
            return
        self._levels.restore(state["levels"])
        self._negative, self._seen = state["signs"]
        saved = dict(state["categories"])
        for meaning, levels in self._categories.values():
            if meaning in saved:
                levels.restore(saved[meaning])
                levels.mark_all_changed()  # it is stored by its place, which may have changed
