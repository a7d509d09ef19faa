"""Who the customers are: their households, cards, devices and journeys."""

import numpy as np
from numpy.random import Generator

from detectors.arrays import DAY, HOUR, Ints, Mask
from oddwatch.simulator.processor.places import CITIES, kilometres

_HOUSEHOLD_SIZES = (0.85, 0.08, 0.04, 0.03)  # the shares with one to four cards
_DEVICE_USE = (0.65, 0.25, 0.1)  # a phone, the household's tablet, a laptop
_NEW_CARD, _NEW_PHONE, _TRIP = 1 / 250, 1 / 150, 1 / 80  # chances for each customer and day
_FLIGHT_SPEED = 800  # kilometres an hour
_AT_AIRPORTS = 2  # hours


class Customers:
    """Each array has one entry for each customer. Cards, devices and addresses are numbers."""

    def __init__(self, count: int, random: Generator) -> None:
        self._count, self._random, self._issued = count, random, 0
        sizes = 1 + random.choice(len(_HOUSEHOLD_SIZES), count, p=_HOUSEHOLD_SIZES)
        household = np.repeat(np.arange(count), sizes)[:count]
        self.home = self.cities(count)[household]
        self.card, self.email = self.new_numbers(count), self.new_numbers(count)
        self.ip = self.new_numbers(count)[household]
        phone, tablet, laptop = self.new_numbers(3 * count).reshape(3, count)
        has_tablet = (sizes[household] > 1) | (random.random(count) < 0.3)
        tablet = np.where(has_tablet, tablet[household], phone)
        laptop = np.where(random.random(count) < 0.4, laptop, phone)
        self._devices = np.column_stack([phone, tablet, laptop])
        # The latest journey of each customer, and the day of the flight home.
        self._origin, self._destination = self.home.copy(), self.home.copy()
        self._departure, self._arrival, self._return_day = np.zeros((3, count), np.int64)

    def new_numbers(self, count: int) -> Ints:
        """Return positive numbers that nothing has had yet."""
        self._issued += count
        return np.arange(self._issued - count, self._issued) + 1

    def cities(self, count: int) -> Ints:
        """Draw cities by their population."""
        return self._random.choice(len(CITIES), count, p=CITIES["share"])

    def start_day(self, day: int) -> None:
        """Replace some cards and phones, and plan the day's flights."""
        random = self._random
        replaced = np.flatnonzero(random.random(self._count) < _NEW_CARD)
        self.card[replaced] = self.new_numbers(len(replaced))
        replaced = np.flatnonzero(random.random(self._count) < _NEW_PHONE)
        old, new = self._devices[replaced], self.new_numbers(len(replaced))
        self._devices[replaced] = np.where(old == old[:, :1], new[:, None], old)

        away = self._destination != self.home
        leaves = np.where(away, self._return_day <= day, random.random(self._count) < _TRIP)
        who = np.flatnonzero(leaves & (self._arrival <= day * DAY))
        self._origin[who] = self._destination[who]
        self._destination[who] = np.where(away[who], self.home[who], self.cities(len(who)))
        distance = kilometres(self._origin[who], self._destination[who])
        self._departure[who] = day * DAY + random.integers(DAY, size=len(who))
        self._arrival[who] = self._departure[who] + (distance / _FLIGHT_SPEED + _AT_AIRPORTS) * HOUR
        self._return_day[who] = day + random.integers(3, 12, len(who))

    def city(self, customer: Ints, time: Ints) -> Ints:
        """Return the city in which each customer last landed."""
        landed = time >= self._arrival[customer]
        return np.where(landed, self._destination[customer], self._origin[customer])

    def flying(self, customer: Ints, time: Ints) -> Mask:
        return (self._departure[customer] <= time) & (time < self._arrival[customer])

    def device(self, customer: Ints) -> Ints:
        """Draw the device that each customer pays with. Travellers have only their phones."""
        choice = self._random.choice(len(_DEVICE_USE), len(customer), p=_DEVICE_USE)
        at_home = self._destination[customer] == self.home[customer]
        return self._devices[customer, np.where(at_home, choice, 0)]
