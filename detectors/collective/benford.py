"""Benford's (1938) law of leading digits, with Nigrini's (2012) bands of conformity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri

from detectors.arrays import Floats, Ints

FEWEST = 1000
PAIRS = np.arange(10, 100)
EXPECTED = np.log10(1 + 1 / PAIRS)
NO_DIGITS = 255

_BANDS = ("close", "acceptable", "marginal", "nonconforming")
_TESTS = {  # each test's digit for a pair, and Nigrini's limits of mean absolute deviation
    "first": (PAIRS // 10, (0.006, 0.012, 0.015)),
    "second": (PAIRS % 10, (0.008, 0.010, 0.012)),
    "first two": (PAIRS, (0.0012, 0.0018, 0.0022)),
}
# The rest are set by judgement.
_CHANCE = 0.001
_SMALL, _MOST_SMALL = 10, 0.25  # amounts under 10 are left out, unless they are more than this
_NARROWEST = 100  # the ratio of the 99% point to the 1% point
_POWERS: Floats = np.power(10, np.arange(-31, 32), dtype=np.float64)
_RUNS = (1, 2, 5)  # pairs: 49; 48 and 49; 45 to 49
_LEAST_RATIO, _LEAST_SURPLUS, _LEAST_EVIDENCE = 2, 20, 17


@dataclass(frozen=True)
class DigitTest:
    name: str
    digits: Ints
    observed: Floats  # shares
    expected: Floats
    chi_square: float
    p_value: float
    deviation: float  # the mean absolute one
    conformity: str
    in_excess: list[int]  # the largest excess first


class Spike(NamedTuple):
    """Neighbouring pairs of first digits that are far commoner than they should be."""

    first: int
    last: int
    observed: int
    expected: float
    evidence: float  # a log-likelihood ratio

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class Benford:
    count: int
    tests: list[DigitTest]
    spike: Spike | None  # this needs no wide range of values
    not_applicable: str | None


def first_pairs(values: Floats) -> NDArray[np.uint8]:
    """Return the first two digits less 10, or NO_DIGITS unless the value is positive.

    >>> first_pairs(np.array([4999.99, 0.29, 1100, 0]))
    array([ 39,  19,   1, 255], dtype=uint8)
    """
    # It copies, because Numba would compile the kernel a second time for a read-only array.
    return _first_pairs(values.astype(np.float64), _POWERS)


def benford(values: Floats) -> Benford:
    """Test the positive `values` against Benford's law or, if most are negative, those by size.

    The two signs are not mixed, because a refund repeats the digits of its payment.
    """
    values = max(values[values > 0], -values[values < 0], key=len)
    if np.count_nonzero(values < _SMALL) < _MOST_SMALL * len(values):
        values = values[values >= _SMALL]
    if len(values) < FEWEST:
        reason = f"{len(values):,} values of one sign are too few; about {FEWEST:,} are needed"
        return Benford(len(values), [], None, reason)
    counts = np.bincount(first_pairs(values), minlength=len(PAIRS))[: len(PAIRS)].astype(np.float64)
    lowest, highest = np.quantile(values, [0.01, 0.99])
    spike = find_spike(counts) if highest > 10 * lowest else None
    if highest < _NARROWEST * lowest:
        reason = f"the range is too narrow; the values must differ {_NARROWEST}-fold"
        return Benford(len(values), [], spike, reason)
    return Benford(len(values), [_test(name, counts) for name in _TESTS], spike, None)


def _test(name: str, pair_counts: Floats) -> DigitTest:
    digit_of_pair, limits = _TESTS[name]
    digits, n = np.unique(digit_of_pair), pair_counts.sum()
    has_digit = digits[:, None] == digit_of_pair
    observed, expected = has_digit @ (pair_counts / n), has_digit @ EXPECTED
    excess = observed - expected
    chi_square = float(n * (excess**2 / expected).sum())
    p_value, deviation = float(chdtrc(len(digits) - 1, chi_square)), float(np.abs(excess).mean())
    # The bands are made for large samples; chance alone takes a small one past the last.
    conformity = _BANDS[np.searchsorted(limits, deviation)]
    if p_value > _CHANCE and conformity in _BANDS[2:]:
        conformity = "within chance"
    significant = excess > -ndtri(_CHANCE / len(digits)) * np.sqrt(expected * (1 - expected) / n)
    in_excess = [int(digits[i]) for i in np.argsort(-excess) if significant[i]]
    return DigitTest(
        name, digits, observed, expected, chi_square, p_value, deviation, conformity, in_excess
    )


def find_spike(counts: Floats, history: Floats | None = None) -> Spike | None:
    """Find the run of digit pairs that most exceeds both Benford's law and the `history`.

    With no history it must exceed the pairs on both sides, so that a narrow range is no spike.
    """
    history = np.zeros(len(PAIRS)) if history is None else history
    first, width, expected, evidence = _spike(counts, history)
    if not width:
        return None
    observed = int(counts[first : first + width].sum())
    return Spike(first + 10, first + width + 9, observed, expected, evidence)


@njit(cache=True)
def _first_pairs(values: Floats, powers: Floats) -> NDArray[np.uint8]:
    pairs, bits = np.full(len(values), NO_DIGITS, np.uint8), values.view(np.int64)
    for i in range(len(values)):
        if powers[2] <= values[i] < powers[-1]:
            # The binary exponent gives the decimal one to within 1, far faster than a logarithm.
            exponent = ((bits[i] >> 52) - 1023) * 1233 >> 12
            scaled = values[i] * powers[32 - exponent] * (1 + 1e-12)  # 0.29 is stored as 0.28999…
            pairs[i] = int(scaled / 10 if scaled >= 100 else scaled) - 10
    return pairs


@njit(cache=True)
def _spike(counts: Floats, history: Floats) -> tuple[int, int, float, float]:
    n, known, pairs = counts.sum(), history.sum(), len(counts)
    found = 0, 0, 0.0, float(_LEAST_EVIDENCE)
    for width in _RUNS:
        for first in range(pairs - width + 1):
            observed = counts[first : first + width].sum()
            law = EXPECTED[first : first + width].sum()
            if observed < _LEAST_RATIO * n * law or observed < _LEAST_SURPLUS:
                continue
            if known:
                weight, others = known / n, history[first : first + width].sum()
            else:
                weight, others = 2.0, 0.0
                for side in (first - 2 * width, first + width):
                    beside = np.arange(side, side + 2 * width) % pairs
                    others = max(others, 2 * law * counts[beside].sum() / EXPECTED[beside].sum())
            expected = max(others / weight, n * law)
            if observed >= max(_LEAST_RATIO * expected, expected + _LEAST_SURPLUS):
                # The log-likelihood ratio of two Poisson rates against one.
                pooled = (observed + weight * expected) / (1 + weight)
                evidence = observed * np.log(observed / pooled)
                evidence += weight * expected * np.log(expected / pooled)
                if evidence > found[3]:
                    found = first, width, expected, evidence
    return found
