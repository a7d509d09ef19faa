"""Cards and merchants, and what they do on an ordinary day."""

from datetime import UTC, datetime

import numpy as np
from numpy.random import Generator

from detectors.arrays import DAY, HOUR, SECOND, Floats, Ints

FIRST_DAY = datetime(2026, 1, 5, tzinfo=UTC)
PAYMENTS_A_DAY = 3
CATEGORIES = ("groceries", "restaurants", "transport", "fuel", "clothing", "pharmacy", "online")
_FAVOURITES = 12
_LOYALTY = 0.9  # the share of a card's payments that go to its favourite merchants

PAYMENT = np.dtype(
    [("time", "i8"), ("card", "i8"), ("merchant", "i8"), ("amount", "f8"), ("episode", "i8")]
)
Payments = np.ndarray[tuple[int], np.dtype[np.void]]


def payments(time: Ints, card: Ints | int, merchant: Ints | int, amount: Floats) -> Payments:
    table = np.zeros(len(time), dtype=PAYMENT)
    table["time"], table["card"], table["merchant"], table["amount"] = time, card, merchant, amount
    return table


def epoch_seconds(paid: Payments) -> Ints:
    """Return the times, which count from the first day, as seconds since 1970."""
    return np.asarray(int(FIRST_DAY.timestamp()) + paid["time"] // SECOND)


class Population:
    """Each card has its own pace, usual amount, hours and favourite merchants."""

    def __init__(self, cards: int, merchants: int, random: Generator) -> None:
        self.cards, self.merchants, self._random = cards, merchants, random
        self._pace = random.gamma(4, PAYMENTS_A_DAY / 4, cards)
        self.usual_amount = random.lognormal(np.log(35), 0.7, cards)
        self._peak_hour = random.normal(14, 2, cards)
        popularity = 1 / np.arange(10, merchants + 10)
        self._popularity = popularity / popularity.sum()
        self._favourites = self._popular((cards, _FAVOURITES))
        self.category = random.integers(len(CATEGORIES), size=merchants)
        self._price_level = random.lognormal(0, 0.2, merchants)
        # Fraud stays within the middle 98% of amounts, so that size alone cannot give it away.
        sample = self.ordinary_day(0, least=5000)
        self.ordinary_amounts = np.quantile(sample["amount"], [0.01, 0.99])

    def _popular(self, shape: int | tuple[int, int]) -> Ints:
        return self._random.choice(self.merchants, shape, p=self._popularity)

    def ordinary_day(self, day: int, least: int = 0) -> Payments:
        """Make a day's genuine payments, unordered, and about `least` or more of them."""
        random = self._random
        pace = self._pace * max(1, least / self._pace.sum())
        card = np.repeat(np.arange(self.cards), random.poisson(pace))
        n = len(card)
        time = (random.normal(self._peak_hour[card], 3.5) * HOUR).astype(np.int64) % DAY
        favourite = self._favourites[card, random.integers(_FAVOURITES, size=n)]
        merchant = np.where(random.random(n) < _LOYALTY, favourite, self._popular(n))
        usual = self.usual_amount[card] * self._price_level[merchant]
        amount = usual * random.lognormal(0, 0.35, n)
        return payments(day * DAY + time, card, merchant, amount)
