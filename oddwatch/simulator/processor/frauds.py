"""Simulates episodes of fraud at a processor. Each function makes the charges of one episode."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from detectors.arrays import HOUR, MINUTE, SECOND
from oddwatch.simulator import frauds as flat
from oddwatch.simulator.population import Payments, payments
from oddwatch.simulator.processor.market import FAILED, SUCCEEDED, Market
from oddwatch.simulator.processor.places import CITIES, kilometres

_FAR = 3000  # kilometres


def card_enumeration(market: Market, start: int, random: Generator) -> Payments:
    """A script guesses card numbers at one merchant. Half the scripts hide their address."""
    n, people = int(random.integers(12, 36)), market.people
    time = flat.burst(start, random.uniform(2, 20) * SECOND, n, random)
    amount = np.full(n, random.uniform(0.5, 3))
    # The guesses share an issuer, and so one customer gives them their country.
    paid = payments(time, int(random.integers(people.cards)), _merchant(market, random), amount)
    rows = _by_thief(market, paid, random, declines=0.9)
    rows["card"], rows["email"] = market.customers.new_numbers(2 * n).reshape(2, n)
    if random.random() < 0.5:
        rows["device"], rows["ip"] = 0, market.customers.new_numbers(n)
    return rows


def device_with_many_cards(market: Market, start: int, random: Generator) -> Payments:
    """One device shops with a list of stolen cards, most of them never seen here, for hours."""
    n, people = int(random.integers(5, 12)), market.people
    time = flat.burst(start, 25 * MINUTE, n, random)
    victim, merchant = random.choice(people.cards, n), random.integers(people.merchants, size=n)
    paid = payments(time, victim, merchant, random.lognormal(np.log(80), 0.6, n))
    rows = _by_thief(market, paid, random, declines=0.3)
    rows["device"], rows["email"] = market.customers.new_numbers(2)
    rows["card"] = np.where(random.random(n) < 0.6, market.customers.new_numbers(n), rows["card"])
    return rows


def impossible_travel(market: Market, start: int, random: Generator) -> Payments:
    """A copy of a card is used on another continent soon after its owner has paid."""
    genuine = market.regular_charges[np.abs(market.regular_charges["time"] - start).argmin()]
    customer = int(np.flatnonzero(market.customers.card == genuine["card"])[0])
    n = int(random.integers(1, 4))
    time = genuine["time"] + np.sort(random.integers(5 * MINUTE, 2 * HOUR, n))
    amount = market.people.usual_amount[customer] * random.lognormal(0.4, 0.5, n)
    paid = payments(time, customer, random.integers(market.people.merchants, size=n), amount)
    far = np.flatnonzero(kilometres(genuine["city"], np.arange(len(CITIES))) > _FAR)
    return _by_thief(market, paid, random, declines=0.1, city=int(random.choice(far)))


def mule_fan_in(market: Market, start: int, random: Generator) -> Payments:
    """Victims of a scam, on their own devices, pay one new or quiet recipient within hours."""
    n = int(random.integers(6, 15))
    time = flat.burst(start, 30 * MINUTE, n, random)
    amount = random.lognormal(np.log(150), 0.5) * random.lognormal(0, 0.4, n)
    paid = payments(time, random.choice(market.people.cards, n), 0, amount)
    rows = market.charges(paid)
    rows["merchant"] = market.recipients(1)
    return rows


def mule_fan_out(market: Market, start: int, random: Generator) -> Payments:
    """A customer passes money on to many recipients, in similar parts, within an hour or two."""
    n = int(random.integers(5, 12))
    time = flat.burst(start, 8 * MINUTE, n, random)
    amount = random.lognormal(np.log(200), 0.5) * random.uniform(0.8, 1.2, n)
    rows = market.charges(payments(time, int(random.integers(market.people.cards)), 0, amount))
    rows["merchant"] = market.recipients(n)
    return rows


def big_ticket(market: Market, start: int, random: Generator) -> Payments:
    """A stolen card makes one purchase far above its usual amount."""
    customer = int(random.integers(market.people.cards))
    amount = market.people.usual_amount[customer] * random.uniform(15, 60, 1)
    paid = payments(np.array([start]), customer, _merchant(market, random), amount)
    return _by_thief(market, paid, random, declines=0.1)


def card_testing(market: Market, start: int, random: Generator) -> Payments:
    """The flat form's card testing, from the thief's device."""
    return _by_thief(market, flat.card_testing(market.people, start, random), random, declines=0.5)


def takeover(market: Market, start: int, random: Generator) -> Payments:
    """The flat form's takeover, from the thief's device."""
    return _by_thief(market, flat.takeover(market.people, start, random), random, declines=0.15)


def _merchant(market: Market, random: Generator) -> int:
    return int(random.integers(market.people.merchants))


def _by_thief(
    market: Market, paid: Payments, random: Generator, *, declines: float, city: int | None = None
) -> Payments:
    """Charge from one new device and address, by default mostly in the first victim's city."""
    customers = market.customers
    if city is None:
        near = random.random() < 0.6
        city = int(customers.home[paid["card"][0]] if near else customers.cities(1)[0])
    rows = market.charges(paid, CITIES["currency"][city])
    device, rows["ip"] = customers.new_numbers(2)
    rows["device"] = np.where(rows["device"] > 0, device, 0)
    rows["city"] = city
    rows["type"] = np.where(random.random(len(rows)) < declines, FAILED, SUCCEEDED)
    return rows


# Episodes for every 100,000 genuine events. These rates are invented, not measured.
FRAUDS: dict[Callable[[Market, int, Generator], Payments], float] = {
    card_enumeration: 7,
    device_with_many_cards: 8,
    impossible_travel: 10,
    mule_fan_in: 7,
    mule_fan_out: 8,
    big_ticket: 10,
    card_testing: 7,
    takeover: 8,
}
