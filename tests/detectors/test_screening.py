import numpy as np
import pytest

from detectors.robust.screening import screen

N = 4000
CLEAN = {
    "zeros": lambda r: r.lognormal(3, 1.5, (3, N)) * (r.random((3, N)) < [[0.3], [0.1], [0.97]]),
    "prices": lambda r: [
        np.where(r.random(N) < 0.7, r.choice([9.99, 499], N), r.lognormal(4, 1, N))
    ],
    "codes": lambda r: [r.choice([2010, 2080, 2620, 4310, 6570], N, p=[0.4, 0.3, 0.15, 0.1, 0.05])],
    "heavy tails": lambda r: r.standard_t(3, (3, N)),
    "two kinds": lambda r: r.normal(size=(2, N)) + 10 * (r.random(N) < 0.2),
}


@pytest.mark.parametrize("shape", CLEAN)
def test_a_clean_table_gives_a_short_list_that_gross_rows_lead_in_order(shape):
    values = np.array(CLEAN[shape](np.random.default_rng(0)), float)
    assert screen(values).outliers.mean() <= 0.003
    values[0, :3] = 1e30, 1e20, 1e10
    found = screen(values)
    assert found.outliers[:3].all()
    assert found.distances[0] > found.distances[1] > found.distances[2] > found.distances[3:].max()


@pytest.mark.parametrize(("share", "shift"), [(0.01, 8), (0.05, 6), (0.1, 10)])
def test_calibration_does_not_make_a_far_group_ordinary(share, shift):
    values, planted = np.random.default_rng(0).normal(size=(4, N)), np.arange(N) < share * N
    values[0, planted] += shift
    outliers = screen(values).outliers
    assert (outliers[planted].mean() > 0.9, outliers[~planted].mean() < 0.003) == (True, True)


def test_a_broken_sum_of_skewed_columns_leads_and_rounding_does_not():
    random = np.random.default_rng(0)
    net = random.lognormal(4, 1, N) * random.choice([1, -1], N, p=[0.95, 0.05])
    shipping = 5.0 * (random.random(N) < 0.2)
    values = np.array([net, 0.19 * net, shipping, 1.19 * net + shipping]).round(2)
    values[3, :5] += [10, 5, 3, 2, 1]
    found = screen(values, signed=True)
    assert np.argsort(-found.distances)[:5].tolist() == [0, 1, 2, 3, 4]
    assert 5 <= found.outliers.sum() <= 8
