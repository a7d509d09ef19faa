"""Simulates episodes of fraud. Each function makes the payments of one episode."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from detectors.arrays import HOUR, MINUTE, SECOND, Ints
from oddwatch.simulator.population import Payments, Population, payments


def burst(start: int, mean_gap: float, count: int, random: Generator) -> Ints:
    """Draw the times of a Poisson process that begins at `start`."""
    return start + random.exponential(mean_gap, count).cumsum().astype(np.int64)


def card_testing(people: Population, start: int, random: Generator) -> Payments:
    """A stolen card is tried with small payments, seconds apart, at a few merchants."""
    n = int(random.integers(6, 16))
    time = burst(start, 30 * SECOND, n, random)
    merchant = random.choice(random.integers(people.merchants, size=3), n)
    amount = people.ordinary_amounts[0] * random.uniform(1, 2, n)
    return payments(time, int(random.integers(people.cards)), merchant, amount)


def takeover(people: Population, start: int, random: Generator) -> Payments:
    """Someone else spends on an account for an hour or two: more, and in other places."""
    n, card = int(random.integers(4, 9)), int(random.integers(people.cards))
    time = burst(start, 15 * MINUTE, n, random)
    amount = people.usual_amount[card] * random.uniform(3, 8, n)
    amount = np.minimum(amount, people.ordinary_amounts[1] * random.uniform(0.7, 1, n))
    return payments(time, card, random.integers(people.merchants, size=n), amount)


def compromised_merchant(people: Population, start: int, random: Generator) -> Payments:
    """A merchant's terminal charges cards that never shop there, over some hours."""
    n = random.integers(20, 50)
    time = start + random.integers(4 * HOUR, size=n)
    amount = people.ordinary_amounts[1] * random.uniform(0.3, 0.9, n)
    merchant = int(random.integers(people.merchants))
    return payments(time, random.integers(people.cards, size=n), merchant, amount)


# Episodes for every 100,000 genuine payments. These rates are invented, not measured.
FRAUDS: dict[Callable[[Population, int, Generator], Payments], float] = {
    card_testing: 8,
    takeover: 12,
    compromised_merchant: 1.5,
}
