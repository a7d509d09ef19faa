"""Turns a population's payments into charges, and makes each day's genuine events."""

from datetime import timedelta

import numpy as np
from numpy.random import Generator

from detectors.arrays import DAY, HOUR, MINUTE, SECOND, Ints
from oddwatch.simulator.population import (
    CATEGORIES,
    FIRST_DAY,
    PAYMENT,
    PAYMENTS_A_DAY,
    Payments,
    Population,
)
from oddwatch.simulator.processor.customers import Customers
from oddwatch.simulator.processor.places import CITIES, CURRENCIES

SUCCEEDED, FAILED, UPDATED, REFUNDED = range(4)
_NUMBERS = ("type", "charge", "currency", "home", "city", "device", "ip", "email")
# Amounts are in euros until they are written. A device of 0 is unknown.
CHARGE = np.dtype(
    PAYMENT.descr + [(name, "i8") for name in _NUMBERS] + [("north", "f8"), ("east", "f8")]
)

SALE_DAY = 18
_PAYDAYS = (1, 15)  # of the month
_SALE_VOLUME, _PAYDAY_VOLUME, _PAYDAY_AMOUNTS = 2.5, 1.3, 1.2
_PRICE_LEVELS = {"groceries": 0.9, "restaurants": 0.7, "transport": 0.3, "fuel": 1.3}
_PRICE_LEVELS |= {"clothing": 1.7, "pharmacy": 0.5, "online": 1.1}
_SCATTER = 0.03  # degrees around a city's centre
# Shares of the genuine payments.
_CROSS_BORDER, _TRANSFERS, _GUESTS, _LARGE = 0.02, 0.03, 0.02, 0.003
_NO_DEVICE, _MOBILE_NETWORK = 0.12, 0.4
_DECLINES, _REFUNDS, _UPDATES = 0.03, 0.02, 0.04
# Shares of the declines that are tried again, and of those that fail again.
_RETRIES, _FAILED_RETRIES = 0.7, 0.3


class Market:
    """Customers and whom they pay. Merchants from `people.merchants` up are private recipients."""

    def __init__(self, people: Population, random: Generator) -> None:
        self.people, self._random = people, random
        self.customers = Customers(people.cards, random)
        self.prices = 1.0  # multiplies every new amount
        self.regular_charges = np.zeros(0, CHARGE)  # of the latest day, without the guests'
        # Each currency has its own range of the merchants.
        shares = np.bincount(CITIES["currency"], CITIES["share"])
        self._edges = np.rint(np.append(0, shares.cumsum()) * people.merchants).astype(np.int64)
        self._price_level = np.array([_PRICE_LEVELS[name] for name in CATEGORIES])[people.category]
        self._friends = self.customers.new_numbers(people.cards) + people.merchants

    def charges(self, paid: Payments, currency: Ints | int | None = None) -> Payments:
        """Make successful charges, by each customer's own card and device, where they are.

        The merchant becomes one that takes `currency`, which is by default the local one.
        """
        random, customers, customer, n = self._random, self.customers, paid["card"], len(paid)
        rows = np.zeros(n, CHARGE)
        rows["time"], rows["amount"] = paid["time"], paid["amount"] * self.prices
        rows["charge"], rows["card"] = customers.new_numbers(n), customers.card[customer]
        rows["home"], rows["email"] = customers.home[customer], customers.email[customer]
        rows["city"] = customers.city(customer, paid["time"])
        rows["north"], rows["east"] = random.normal(0, _SCATTER, (2, n))
        rows["device"] = customers.device(customer) * (random.random(n) >= _NO_DEVICE)
        mobile = (rows["city"] != rows["home"]) | (random.random(n) < _MOBILE_NETWORK)
        rows["ip"] = np.where(mobile, customers.new_numbers(n), customers.ip[customer])
        rows["currency"] = CITIES["currency"][rows["city"]] if currency is None else currency
        first, count = self._edges[rows["currency"]], np.diff(self._edges)[rows["currency"]]
        rows["merchant"] = first + paid["merchant"] * count // self.people.merchants
        return rows

    def recipients(self, count: int) -> Ints:
        """Draw private recipients: some that are paid now and then, and some new ones."""
        new = self.customers.new_numbers(count) + self.people.merchants
        known = self._random.choice(self._friends, count)
        return np.where(self._random.random(count) < 0.5, new, known)

    def ordinary_day(self, day: int) -> Payments:
        """Make a day's genuine charges, unordered, and the later events that follow from them."""
        random = self._random
        self.customers.start_day(day)
        paid = self._purchases(day)
        n = len(paid)
        cross_border = random.random(n) < _CROSS_BORDER
        city = self.customers.city(paid["card"], paid["time"])
        sold_in = np.where(cross_border, self.customers.cities(n), city)
        rows = self.charges(paid, CITIES["currency"][sold_in])
        spread = random.lognormal(0, CURRENCIES["spread"][rows["currency"]])
        rows["amount"] *= self._price_level[rows["merchant"]] * spread
        rows["amount"] *= np.where(random.random(n) < _LARGE, random.uniform(4, 12, n), 1)

        transfers = np.flatnonzero(random.random(n) < _TRANSFERS)
        nearby = paid["card"][transfers] + random.integers(3, size=len(transfers))
        friend = self._friends.take(nearby, mode="wrap")
        others = self.recipients(len(transfers))
        to_friend = random.random(len(transfers)) < 0.7
        rows["merchant"][transfers] = np.where(to_friend, friend, others)
        rows["amount"][transfers] *= 2

        guests = random.random(n) < _GUESTS
        for name in ("card", "device", "ip", "email"):
            rows[name][guests] = self.customers.new_numbers(n)[guests] * (rows[name][guests] > 0)
        rows["type"][random.random(n) < _DECLINES] = FAILED
        self.regular_charges = rows[~guests]
        rows = np.concatenate([rows, *self._retries(rows)])
        return np.concatenate([rows, *self._updates_and_refunds(rows)])

    def _purchases(self, day: int) -> Payments:
        """Draw who pays whom, with each customer's hours in the time zone where they are."""
        payday = (FIRST_DAY + timedelta(day)).day in _PAYDAYS
        volume = _SALE_VOLUME if day == SALE_DAY else _PAYDAY_VOLUME if payday else 0
        paid = self.people.ordinary_day(day, least=int(volume * PAYMENTS_A_DAY * self.people.cards))
        paid["amount"] *= _PAYDAY_AMOUNTS if payday else 1
        offset = CITIES["offset"][self.customers.city(paid["card"], paid["time"])] * HOUR
        paid["time"] = day * DAY + (paid["time"] - offset) % DAY
        return paid[~self.customers.flying(paid["card"], paid["time"])]

    def _retries(self, rows: Payments) -> list[Payments]:
        """Try declined charges again, each time as a new charge, until customers give up."""
        random, attempts = self._random, []
        while len(rows := rows[(rows["type"] == FAILED) & (random.random(len(rows)) < _RETRIES)]):
            rows["time"] += random.integers(10 * SECOND, 2 * MINUTE, len(rows))
            rows["charge"] = self.customers.new_numbers(len(rows))
            rows["type"] = np.where(random.random(len(rows)) < _FAILED_RETRIES, FAILED, SUCCEEDED)
            attempts.append(rows)
        return attempts

    def _updates_and_refunds(self, rows: Payments) -> tuple[Payments, Payments]:
        random, succeeded = self._random, rows[rows["type"] == SUCCEEDED]
        updates = succeeded[random.random(len(succeeded)) < _UPDATES]
        updates["type"] = UPDATED
        updates["time"] += random.integers(SECOND, HOUR, len(updates))
        refunds = succeeded[random.random(len(succeeded)) < _REFUNDS]
        n = len(refunds)
        refunds["type"] = REFUNDED
        refunds["time"] += random.integers(HOUR, 10 * DAY, n)
        refunds["amount"] *= np.where(random.random(n) < 0.3, random.uniform(0.2, 0.8, n), 1)
        return updates, refunds
