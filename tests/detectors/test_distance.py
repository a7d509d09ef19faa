import numpy as np
import pytest

from detectors.robust.distance import Ellipsoid


@pytest.mark.parametrize("seed", range(10))
def test_distance_is_that_of_the_observed_features_and_shares_sum_to_it(seed):
    random = np.random.default_rng(seed)
    p = random.integers(1, 9)
    mixing = random.normal(size=(p, p + 2))
    ellipsoid = Ellipsoid(random.normal(size=p), mixing @ mixing.T)
    features = random.normal(size=(p, 600))
    features[random.random(features.shape) < 0.3] = np.nan

    expected = []
    for event in features.T:
        seen = ~np.isnan(event)
        deviation = (event - ellipsoid.location)[seen]
        expected.append(
            deviation @ np.linalg.solve(ellipsoid.scatter[np.ix_(seen, seen)], deviation)
        )
    distances = ellipsoid.distances(features)
    np.testing.assert_allclose(distances, expected, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(
        ellipsoid.shares(features).sum(axis=0), expected, rtol=1e-7, atol=1e-9
    )
    assert distances.tolist() == [ellipsoid.distances(event[:, None])[0] for event in features.T]
