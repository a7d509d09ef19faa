"""Prints four years of made-up meat imports, in which the cheapest jumps in three months.

Usage: python examples/meat.py [SEED] > meat.csv
"""

import sys

import numpy as np

PRICES = {
    "horse": 1.6,
    "chicken": 2.1,
    "turkey": 2.6,
    "pork": 2.9,
    "goat": 3.8,
    "duck": 4.2,
    "beef": 4.9,
    "lamb": 5.6,
    "veal": 7.4,
    "venison": 9.5,
}
MONTHS = np.arange("2010-01", "2014-01", dtype="datetime64[M]").astype(str)
NOISE, JUMP, CHRISTMAS = 0.05, 1.4, 1.6


def imports(seed: int, fraud: tuple[str, ...] = ("2012-10", "2012-11", "2013-01")) -> str:
    random = np.random.default_rng(seed)
    lines = ["month,meat,quantity,price"]
    usual = dict(zip(PRICES, random.uniform(200, 5000, len(PRICES)), strict=True))
    for month in MONTHS:
        for meat, price in PRICES.items():
            quantity = usual[meat] * random.normal(1, NOISE)
            quantity *= JUMP if meat == "horse" and month in fraud else 1
            quantity *= CHRISTMAS if meat == "turkey" and month.endswith("-12") else 1
            lines.append(f"{month},{meat},{quantity:.1f},{price * random.normal(1, NOISE):.2f}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(imports(int(sys.argv[1]) if sys.argv[1:] else 1))
