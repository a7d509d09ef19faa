"""Ordinary days and episodes of fraud, merged into one labelled stream."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.fields import Fields
from dataflows.core.values import time_of
from detectors.arrays import DAY, SECOND, Ints
from oddwatch.simulator.frauds import FRAUDS
from oddwatch.simulator.population import CATEGORIES, PAYMENT, Payments, Population

FIELDS = Fields(
    id="id", time="time", amount="amount", entities=("card", "merchant"), categories=("category",)
)
_FIRST_DAY = time_of("2026-01-05")
_QUIET_DAYS = 3  # before the first fraud, so that cards have habits to depart from
_PRICE_RISE = 0.3


@dataclass(frozen=True)
class Scenario:
    """What to simulate. The same scenario always gives the same traffic."""

    events: int = 100_000
    cards: int = 1000
    merchants: int = 300
    seed: int = 0
    fraud: bool = True
    drift: bool = True


def traffic(scenario: Scenario) -> Iterator[pa.Table]:
    """Yield the payments in time order, a day at a time."""
    random = np.random.default_rng(scenario.seed)
    people = Population(scenario.cards, scenario.merchants, random)
    kinds: list[str | None] = [None]  # by episode; 0 is no fraud
    overnight, done = np.zeros(0, dtype=PAYMENT), 0
    for day in itertools.count():
        parts = [people.ordinary_day(day), overnight]
        for fraud, frequency in FRAUDS.items() if scenario.fraud and day >= _QUIET_DAYS else ():
            for _ in range(random.poisson(frequency * len(parts[0]) / 100_000)):
                parts.append(fraud(people, day * DAY + int(random.integers(DAY)), random))
                parts[-1]["episode"] = len(kinds)
                kinds.append(fraud.__name__)
        merged = np.concatenate(parts)
        merged = merged[merged["time"].argsort(kind="stable")]
        today, overnight = np.split(merged, [merged["time"].searchsorted((day + 1) * DAY)])
        today = today[: scenario.events - done]
        ids = np.arange(done, done + len(today))
        if scenario.drift:
            today["amount"] *= 1 + _PRICE_RISE * np.clip(2 * ids / scenario.events - 1, 0, 1)
        yield _table(today, ids, people, kinds)
        done += len(today)
        if done == scenario.events:
            return


def _table(day: Payments, ids: Ints, people: Population, kinds: list[str | None]) -> pa.Table:
    def named(prefix: str, numbers: Ints) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    seconds = ((_FIRST_DAY + day["time"]) // SECOND).astype("datetime64[s]")
    episode = day["episode"]
    return pa.table(
        {
            "id": ids,
            "time": pa.array(np.datetime_as_string(seconds, timezone="UTC").tolist(), pa.string()),
            "card": named("c", day["card"]),
            "merchant": named("m", day["merchant"]),
            "category": pa.array(CATEGORIES).take(people.category[day["merchant"]]),
            "amount": day["amount"].round(2),
            "fraud": (episode > 0).astype(np.int8),
            "fraud_kind": pa.array(kinds, pa.string()).take(episode),
            "fraud_episode": pa.array(episode, mask=episode == 0),
        }
    )
