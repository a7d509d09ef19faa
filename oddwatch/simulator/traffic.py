"""Ordinary days and episodes of fraud, merged into one labelled stream."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from dataflows.core.fields import Fields
from detectors.arrays import DAY, Floats, Ints
from oddwatch.simulator.frauds import FRAUDS
from oddwatch.simulator.population import CATEGORIES, Payments, Population, epoch_seconds
from oddwatch.simulator.processor.events import PAYMENT_FIELDS, event_columns
from oddwatch.simulator.processor.frauds import FRAUDS as PROCESSOR_FRAUDS
from oddwatch.simulator.processor.market import Market

FIELDS = Fields(
    id="id", time="time", amount="amount", entities=("card", "merchant"), categories=("category",)
)
_QUIET_DAYS = 3  # before the first fraud, so that cards have habits to depart from
_PRICE_RISE = 0.3
_World = TypeVar("_World", Population, Market)


@dataclass(frozen=True)
class Scenario:
    """What to simulate. The same scenario always gives the same traffic."""

    events: int = 100_000
    cards: int = 1000
    merchants: int = 300
    seed: int = 0
    fraud: bool = True
    drift: bool = True
    form: Literal["flat", "payments"] = "flat"

    @property
    def fields(self) -> Fields:
        """The roles of the fields in this form."""
        return FIELDS if self.form == "flat" else PAYMENT_FIELDS


def traffic(scenario: Scenario) -> Iterator[pa.Table]:
    """Yield the payments in time order, a day at a time."""
    random = np.random.default_rng(scenario.seed)
    people = Population(scenario.cards, scenario.merchants, random)
    if scenario.form == "flat":
        for day, ids, truth in _days(scenario, people, FRAUDS, random, steady=False):
            day["amount"] *= _prices(scenario, ids)
            yield pa.table(_flat_columns(day, ids, people) | truth)
    else:
        market, salt = Market(people, random), int(random.integers(2**62))
        for day, ids, truth in _days(scenario, market, PROCESSOR_FRAUDS, random, steady=True):
            yield pa.table(event_columns(day, ids, people, salt) | truth)
            # Prices rise for new charges only, since updates and refunds repeat an amount.
            market.prices = float(_prices(scenario, ids).max(initial=market.prices))


def _days(
    scenario: Scenario,
    world: _World,
    frauds: Mapping[Callable[[_World, int, Generator], Payments], float],
    random: Generator,
    *,
    steady: bool,
) -> Iterator[tuple[Payments, Ints, dict[str, pa.Array]]]:
    """Yield each day's rows in time order, their numbers, and the columns that label them.

    Episodes come as a Poisson process or, if `steady`, at a rate that every seed keeps closely.
    """
    due = {fraud: random.random() for fraud in frauds} if steady else {}
    kinds: list[str | None] = [None]  # by episode; 0 is no fraud
    later: list[Payments] = []
    done = 0
    for day in itertools.count():
        parts = [world.ordinary_day(day), *later]
        for fraud, frequency in frauds.items() if scenario.fraud and day >= _QUIET_DAYS else ():
            expected = frequency * len(parts[0]) / 100_000
            if steady:
                count, due[fraud] = divmod(due[fraud] + expected, 1)
            else:
                count = random.poisson(expected)
            for _ in range(int(count)):
                parts.append(fraud(world, day * DAY + int(random.integers(DAY)), random))
                parts[-1]["episode"] = len(kinds)
                kinds.append(fraud.__name__)
        merged = np.concatenate(parts)
        merged = merged[merged["time"].argsort(kind="stable")]
        today, *later = np.split(merged, [merged["time"].searchsorted((day + 1) * DAY)])
        today = today[: scenario.events - done]
        episode = today["episode"]
        truth = {
            "fraud": pa.array((episode > 0).astype(np.int8)),
            "fraud_kind": pa.array(kinds, pa.string()).take(episode),
            "fraud_episode": pa.array(episode, mask=episode == 0),
        }
        yield today, np.arange(done, done + len(today)), truth
        done += len(today)
        if done == scenario.events:
            return


def _prices(scenario: Scenario, ids: Ints) -> Floats:
    """Return the price level at each event. It rises over the second half of a run."""
    rise = _PRICE_RISE if scenario.drift else 0.0
    return 1 + rise * np.clip(2 * ids / scenario.events - 1, 0, 1)


def _flat_columns(day: Payments, ids: Ints, people: Population) -> dict[str, pa.Array]:
    def named(prefix: str, numbers: Ints) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    seconds = epoch_seconds(day).astype("datetime64[s]")
    return {
        "id": pa.array(ids),
        "time": pa.array(np.datetime_as_string(seconds, timezone="UTC").tolist(), pa.string()),
        "card": named("c", day["card"]),
        "merchant": named("m", day["merchant"]),
        "category": pa.array(CATEGORIES).take(people.category[day["merchant"]]),
        "amount": pa.array(day["amount"].round(2)),
    }
