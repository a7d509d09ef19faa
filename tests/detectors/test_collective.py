import numpy as np
import pandas as pd
import pytest
from scipy import stats

from detectors.arrays import DAY, HOUR
from detectors.collective.benford import benford, first_pairs
from detectors.collective.extremes import find_extremes, grubbs, z_scores
from detectors.collective.links import CaseLinker, Flag
from detectors.collective.periods import review_periods
from detectors.collective.signals import Totals
from detectors.robust.screening import screen, screen_classically


def test_grubbs_equals_rs():
    values = np.array([199.31, 199.53, 200.19, 200.82, 201.92, 201.95, 202.18, 245.57])
    assert grubbs(values) == [
        (7, pytest.approx(2.46876, abs=1e-5), pytest.approx(3.003e-7, rel=1e-3))
    ]
    assert find_extremes(values).caveat == "too few values for a classic z-score to reach 3"


@pytest.mark.parametrize("seed", range(5))
def test_iterated_grubbs_is_the_single_test_again_and_again(seed):
    values = np.random.default_rng(seed).normal(1e9, 1, 500)
    values[:4] += [1e12, -40, 12, 9]
    found = grubbs(values, 0.01)
    assert [removal.row for removal in found][:4] == [0, 1, 2, 3]
    for done, removal in enumerate(found):
        left = np.delete(values, [earlier.row for earlier in found[:done]])
        assert removal.statistic == pytest.approx(np.abs(stats.zscore(left, ddof=1)).max())


def test_outliers_mask_each_other_from_the_classic_z_score_alone():
    values = np.append(np.random.default_rng(0).normal(size=40), [50] * 8)
    assert z_scores(values, robust=False) == pytest.approx(stats.zscore(values, ddof=1))
    found = find_extremes(np.append(values, np.nan))
    assert (found.count, len(found.classic)) == (48, 0)
    assert set(found.robust) >= set(range(40, 48))


@pytest.mark.parametrize(
    ("values", "caveat"),
    [
        (np.arange(5.0), "too few values"),
        (np.full(100, 3.0), "too far from normal"),
        (np.random.default_rng(0).lognormal(size=300), "too far from normal"),
    ],
)
def test_it_says_when_the_tests_do_not_apply(values, caveat):
    found = find_extremes(values)
    assert (found.caveat.startswith(caveat), found.grubbs) == (True, [])


def test_first_digits_are_those_that_a_person_would_read():
    random = np.random.default_rng(0)
    texts = [
        f"{m}e{e}"
        for m in [10, 99, 1000001, *random.integers(10, 10**6, 300)]
        for e in range(-20, 20)
    ]
    assert (first_pairs(np.array(texts, float)) + 10).tolist() == [int(text[:2]) for text in texts]


def test_benford_on_corporate_payments(public_data):
    found = benford(
        pd.read_parquet(public_data / "corporate_payments.parquet")["Amount"].to_numpy()
    )
    first, _, pairs = found.tests
    assert found.count == 177_763
    assert (round(first.deviation, 6), round(first.chi_square, 1)) == (0.014642, 4087.8)
    assert (round(pairs.deviation, 6), round(pairs.chi_square, 1)) == (0.002430, 32659.1)
    assert (first.conformity, pairs.conformity, pairs.in_excess[:3]) == (
        "marginal",
        "nonconforming",
        [50, 11, 10],
    )


@pytest.mark.parametrize("n", [1200, 100_000])
def test_benford_tells_invented_amounts_from_natural_ones(n):
    random = np.random.default_rng(0)
    amounts = 10 ** random.uniform(1, 5, n)
    natural = benford(amounts)
    assert {test.conformity for test in natural.tests} <= {"close", "acceptable", "within chance"}
    assert (natural.spike, natural.tests[2].in_excess) == (None, [])
    amounts[::12] = random.uniform(4800, 5000, len(amounts[::12]))
    invented = benford(amounts)
    assert (str(invented.spike), {*invented.tests[2].in_excess}) == ("48 to 49", {48, 49})


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.zeros(5000), "0 values of one sign"),
        (np.arange(1.0, 500), "too few"),
        (np.linspace(40, 60, 5000), "too narrow"),
    ],
)
def test_benford_says_why_it_is_not_applicable(values, reason):
    found = benford(values)
    assert (reason in found.not_applicable, found.tests, found.spike) == (True, [], None)


def counted(unit, counts):
    counts = np.column_stack([counts.sum(axis=1), counts]).astype(float)
    return Totals(
        unit, np.arange(len(counts)) + 500, counts, np.empty((*counts.shape, 0)), np.empty(0, bool)
    )


def test_a_night_as_busy_as_noon_stands_out_although_noon_does_not():
    hours = np.arange(24 * 28) + 500
    rhythm = (20 + 400 * np.sin(np.pi * hours / 24) ** 4) * np.where(
        (hours // 24 + 3) % 7 >= 5, 0.5, 1
    )
    counts = np.random.default_rng(0).poisson(rhythm[:, None] * [1, 2, 3])
    counts[night := 24 * 20 + 4, 1] = 400
    review = review_periods(counted("hour", counts), 0.05 / len(hours))
    assert (review.anomalous[0], len(review.anomalous) <= 2) == (night, True)
    assert (review.drivers(night)[0].group, review.seasons[0][:2]) == (2, ("hour", "weekday"))


def test_a_feast_that_moves_a_little_recurs_but_the_same_peak_at_another_time_does_not():
    counts = np.random.default_rng(0).poisson(1000, (52 * 5, 4))
    feasts = [14, 67, 118, 171, 222]
    counts[[*feasts, 90], 2] += 500
    review = review_periods(counted("week", counts), 0.05 / len(counts))
    assert review.anomalous.tolist() == [90]
    assert {(row, 3): "year" for row in feasts}.items() <= review.recurring.items()


def flags(linker, merchant, cards, share, time=0):
    ties = ([("card", str(card)), ("merchant", merchant)] for card in cards)
    shares = {"card": 1e-4, "merchant": share}
    flags = (Flag(f"{merchant}/{pair[0][1]}", time, pair, pair[0]) for pair in ties)
    return [linker.add(flag, shares) for flag in flags][-1]


def test_a_busy_merchant_links_nothing_and_the_rarer_overlap_ranks_higher():
    linker = CaseLinker(DAY)
    for number in range(30):
        assert flags(linker, f"other {number}", [number], 0.001) is None
    assert flags(linker, "giant", range(100, 125), 0.4) is None
    small, middling = (
        flags(linker, "small", range(200, 212), 0.0005),
        flags(linker, "mid", range(300, 312), 0.002),
    )
    assert (small.size, middling.size) == (12, 12)
    assert small.surprise > middling.surprise


def test_one_cards_repeats_are_no_case_but_a_shared_card_joins_two():
    linker = CaseLinker(DAY)
    assert flags(linker, "shop", [1] * 20, 0.001) is None
    first = flags(linker, "a", range(10, 20), 0.001)
    flags(linker, "b", [*range(30, 40)], 0.001)
    flags(linker, "a", [39], 0.001)
    whole = flags(linker, "b", [39], 0.001)
    assert set(whole.links) == {("merchant", "a"), ("merchant", "b"), ("card", "39")}
    assert (whole.size, whole.events.keys() >= first.events.keys()) == (21, True)
    assert flags(linker, "a", [50], 0.001, DAY + HOUR) is None
    assert linker.cases == {}


@pytest.mark.parametrize("shape", ["normal", "lognormal", "exponential"])
@pytest.mark.parametrize("n", [60, 3000])
def test_screening_copes_with_skew_and_few_rows(shape, n):
    random, false, caught = np.random.default_rng(0), [], []
    for _ in range(10):
        values = getattr(random, shape)(size=(4, n))
        false.append(screen(values).outliers.mean())
        values[:2, 0] = 30 * values.max()
        caught.append(screen(values).outliers[0])
    assert (np.mean(false) < 0.03, all(caught)) == (True, True)
    assert shape == "normal" or screen_classically(values).outliers.mean() > 0.1


def test_benford_tests_a_table_of_debits_by_size():
    amounts = 10 ** np.random.default_rng(0).uniform(1, 5, 2000)
    assert benford(-amounts).tests[0].chi_square == benford(amounts).tests[0].chi_square
