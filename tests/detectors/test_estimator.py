import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from river import anomaly, checks, compose, preprocessing

from oddwatch import RobustMahalanobis
from tests.replays import gaussian


def labelled_stream(rows):
    table = gaussian(rows, 8)
    odd = np.random.default_rng(1).random(rows) < 0.02
    table.loc[odd] += 3
    return list(zip(table.to_dict("records"), odd.tolist(), strict=True))


@pytest.mark.parametrize(
    "check", [*checks.yield_checks(RobustMahalanobis())], ids=lambda check: check.__name__
)
def test_rivers_estimator_checks(check):
    # River would download a data set for these; generated events take its place.
    replacement = {"dataset": labelled_stream(800)} if hasattr(check, "keywords") else {}
    check(RobustMahalanobis(), **replacement)


def test_it_composes_with_rivers_transformers_and_filters():
    detector = anomaly.QuantileFilter(RobustMahalanobis(), q=0.97, protect_anomaly_detector=False)
    model = compose.Discard("x7") | preprocessing.StandardScaler() | detector
    hits = []
    for x, odd in labelled_stream(3000):
        score = model.score_one(x)
        hits += [detector.classify(score)] if odd and detector.anomaly_detector.is_warm else []
        model.learn_one(x)
    assert np.mean(hits) > 0.9


@pytest.mark.parametrize("q", [0.95, 0.99])
def test_it_warms_up_inside_a_filter_that_protects_it(q):
    model, flagged = anomaly.QuantileFilter(RobustMahalanobis(), q=q), []
    for index, x in enumerate(gaussian(3000).to_dict("records")):
        x = x if index > 20 else {"x0": x["x0"]}
        flagged.append(model.classify(model.score_one(x)))
        model.learn_one(x)
    assert model.anomaly_detector.is_warm
    assert not any(flagged[:200])
    # The filter keeps the tail from the detector, whose scores then grow faster than its quantile.
    assert 1 - q < np.mean(flagged[1000:]) < 3 * (1 - q)
    assert model.classify(model.score_one(dict.fromkeys(x, 6)))


def test_many_at_once_equals_one_at_a_time():
    table = gaussian(3000)
    table.iloc[::7, 1] = np.nan
    table.index += 10
    singly, together = RobustMahalanobis(), RobustMahalanobis()
    for x in table.to_dict("records"):
        singly.learn_one(x)
    together.learn_many(table[:1234])
    together.learn_many(pa.table(table[1234:].reset_index(drop=True)))
    scores = together.score_many(table)
    assert scores.index.equals(table.index)
    assert scores.tolist() == [singly.score_one(x) for x in table.to_dict("records")]


def test_cutoff_holds_the_rate_on_skewed_data():
    detector, table = RobustMahalanobis(), np.exp(gaussian(130_000))
    flagged = 0
    for start in range(0, 130_000, 5000):
        batch = table[start : start + 5000]
        flagged += (detector.score_many(batch) > detector.cutoff(0.001)).sum()
        detector.learn_many(batch)
    assert 0.0005 < flagged / 125_000 < 0.002


def test_warm_up_is_visible_and_a_new_feature_comes_to_count():
    detector = RobustMahalanobis()
    detector.learn_many(gaussian(199, 2))
    assert not detector.is_warm
    assert detector.score_one({"x0": 1e6, "x1": 0}) == pytest.approx(detector.cutoff(0.5))
    detector.learn_one({"x0": 0, "x1": 0})
    assert detector.is_warm
    detector.learn_many(gaussian(300, 3, seed=1))
    assert detector.score_one({"x0": 0, "x1": 0, "x2": 50}) > detector.cutoff(0.001)


@pytest.mark.parametrize("bad", [np.inf, 1e308, "text", [1], 10**400])
def test_a_bad_value_is_refused_and_leaves_no_trace(bad):
    detector = RobustMahalanobis()
    with pytest.raises(ValueError, match="'other'"):
        detector.learn_one({"x0": 1, "other": bad})
    untouched = RobustMahalanobis()
    for model in (detector, untouched):
        model.learn_many(gaussian(300))
    assert detector.score_one({"x0": 2}) == untouched.score_one({"x0": 2})


def test_the_library_loads_neither_bytewax_nor_kafka():
    code = (
        "from oddwatch import *; import sys; print({'bytewax', 'confluent_kafka'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
