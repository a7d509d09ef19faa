import json

import numpy as np
import pytest

from oddwatch import adaptive_cutoff, fit_mcd

CLASSICS = ["hbk", "bushfire", "wood", "stars", "milk", "humus"]


@pytest.fixture(params=CLASSICS)
def classic(request, public_data):
    reference = json.loads((public_data / "robust" / "reference.json").read_text())[request.param]
    path = public_data / "robust" / f"{request.param}.csv"
    return np.loadtxt(path, delimiter=",", skiprows=1), reference


def test_subset_is_as_tight_as_the_one_r_finds(classic):
    X, reference = classic
    support = fit_mcd(X).support
    assert support.sum() == reference["h"]
    assert np.linalg.slogdet(np.cov(X[support].T))[1] <= reference["raw_logdet"] + 0.01


def test_adaptive_cutoff_equals_that_of_r(classic):
    X, reference = classic
    deviations = X - reference["center"]
    distances = (deviations @ np.linalg.inv(reference["cov"]) * deviations).sum(axis=1)
    assert adaptive_cutoff(distances, reference["p"]) == pytest.approx(reference["adaptive_cutoff"])


@pytest.mark.parametrize(("n", "p"), [(30, 1), (30, 2), (40, 4), (3000, 3)])
def test_scatter_is_unbiased_on_gaussian_data(n, p):
    random = np.random.default_rng(0)
    sizes = [
        np.linalg.det(fit_mcd(random.normal(size=(n, p))).scatter) ** (1 / p) for _ in range(60)
    ]
    assert np.mean(sizes) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("n", [200, 20_000])
@pytest.mark.parametrize("spread", [0.01, 1])
def test_a_fifth_of_outliers_does_not_move_it(n, spread):
    X = np.random.default_rng(1).normal(size=(n, 5))
    X[::5] = X[::5] * spread + 12
    fit = fit_mcd(X)
    assert not fit.support[::5].any()
    assert np.abs(fit.location).max() < 0.3


def test_it_is_deterministic_and_follows_a_change_of_units():
    X = np.random.default_rng(2).standard_t(4, size=(3000, 4))
    scale, shift = np.array([1e9, 1e-5, 1, 3]), np.array([0, 1, 1e6, -7])
    fit, moved = fit_mcd(X), fit_mcd(X * scale + shift)
    assert np.array_equal(fit.scatter, fit_mcd(X).scatter)
    assert np.array_equal(fit.support, moved.support)
    np.testing.assert_allclose(moved.scatter / np.outer(scale, scale), fit.scatter, rtol=1e-5)


@pytest.mark.parametrize("fraction", [0.5, 0.75, 0.9, 1])
def test_support_has_the_documented_size(fraction):
    n, p = 101, 4
    m = (n + p + 1) // 2
    fit = fit_mcd(np.random.default_rng(3).normal(size=(n, p)), support_fraction=fraction)
    assert fit.support.sum() == int(2 * m - n + 2 * (n - m) * fraction)


def test_constant_and_collinear_columns_give_an_invertible_scatter():
    x = np.random.default_rng(4).normal(size=300)
    fit = fit_mcd(np.column_stack([x, 2 * x + 1, np.full(300, 7.0)]))
    assert np.linalg.eigvalsh(fit.scatter).min() > 0
    off_the_line = np.array([1.0, 2.5, 7]) - fit.location
    assert off_the_line @ np.linalg.solve(fit.scatter, off_the_line) > 1000


@pytest.mark.parametrize(
    ("X", "complaint"),
    [(np.ones((3, 3)), "more rows"), (np.ones(9), "table"), (np.full((9, 2), np.nan), "NaN")],
)
def test_unusable_input_is_refused(X, complaint):
    with pytest.raises(ValueError, match=complaint):
        fit_mcd(X)


def test_adaptive_cutoff_cuts_off_the_excess_and_no_more():
    clean = np.random.default_rng(5).chisquare(4, 9000)
    assert adaptive_cutoff(clean[clean < 11], 4) == adaptive_cutoff([], 4) == np.inf
    mixed = np.append(clean, np.linspace(40, 60, 1000))
    assert (mixed > adaptive_cutoff(mixed, 4)).sum() == pytest.approx(1000, rel=0.03)
