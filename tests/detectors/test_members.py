"""Compiled copies against River's own predictions."""

import typing

import numpy as np
import pytest
from river import checks
from scipy.special import expit
from sklearn.metrics import average_precision_score

from detectors.classifiers import members
from detectors.classifiers.catalogue import build_members
from detectors.classifiers.config import ModelConfig, ModelName
from detectors.classifiers.encoder import fit_encoder
from detectors.classifiers.network import NeuralNetwork
from detectors.classifiers.stacking import Stacker
from detectors.training.examples import example_type
from detectors.training.quality import average_precision, thresholds_for_rates

CONFIGS = [
    *(ModelConfig(name=name) for name in typing.get_args(ModelName) if name != "phua"),
    ModelConfig(name="hoeffding_tree", criterion="gini"),
    ModelConfig(name="two_stage", corrector="kernel_svm"),
    ModelConfig(name="phua", partitions=1, fraud_shares=(0.5,)),
]


def finished(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


@pytest.fixture(scope="module")
def training():
    random = np.random.default_rng(0)
    features = random.normal(size=(6, 2500)).astype(np.float32)
    features[5] = random.integers(4, size=2500)
    fraud = features[0] + features[1] + (features[5] == 2) + random.normal(0, 0.5, 2500) > 1.5
    encoder = finished(fit_encoder(features, fraud, np.arange(6) == 5))
    return encoder, encoder(features), fraud


def by_river(member, encoded):
    """The probability of fraud, asked of the River model one event at a time."""
    if isinstance(member, members.TwoStage):
        first, second = (by_river(stage, encoded) for stage in (member.first, member.second))
        return expit(np.log(first / (1 - first)) + np.log(second / (1 - second)))
    if isinstance(member, members.KernelSVM):
        encoded = member.expand(encoded)
    models = member.trees if isinstance(member, members.SubspaceTrees) else [member.model]
    events = [dict(enumerate(row)) for row in encoded.T.tolist()]
    if isinstance(member, members.NaiveBayes):
        events = member.counts(encoded.T)
    return np.mean([[m.predict_proba_one(x).get(True, 0) for x in events] for m in models], axis=0)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)
def test_a_compiled_copy_predicts_as_river_does_in_any_batch(training, config):
    encoder, encoded, fraud = training
    for slot in build_members(config, encoder, fraud.sum(), (~fraud).sum()):
        learned, tested = (
            np.ascontiguousarray(encoded[slot.view, rows]) for rows in np.s_[:2000, 2000:]
        )
        for start in range(0, 2000, 100):
            slot.member.learn(
                np.ascontiguousarray(learned.T[start : start + 100]), fraud[start : start + 100]
            )
        scorer = slot.member.scorer()
        log_odds = scorer(tested)
        np.testing.assert_allclose(expit(log_odds), by_river(slot.member, tested), atol=2e-6)
        assert log_odds[:20].tolist() == [scorer(tested[:, [i]].copy())[0] for i in range(20)]
        assert average_precision_score(fraud[2000:], log_odds) > 2 * fraud.mean()


def test_phuas_partitions_hold_the_ratio_and_split_the_genuine(training):
    config = ModelConfig(name="phua", members=("naive_bayes",), fraud_shares=(0.5, 0.4, 0.3))
    partitions = build_members(config, training[0], 100, 1000)
    shares = [100 / (100 + 1000 * slot.genuine_share) for slot in partitions]
    assert shares == pytest.approx([0.5] * 3 + [0.4] * 3 + [0.3] * 3)
    assert [slot.genuine_from for slot in partitions[:3]] == pytest.approx([0, 0.1, 0.2])


@pytest.mark.parametrize("check", [*checks.yield_checks(NeuralNetwork())], ids=lambda c: c.__name__)
def test_the_network_passes_rivers_estimator_checks(check):
    check(NeuralNetwork())


def test_weight_decay_shrinks_the_network(training):
    _, encoded, fraud = training
    sizes = []
    for decay in (0, 0.05):
        network = NeuralNetwork(weight_decay=decay, seed=0)
        network.learn_rows(np.ascontiguousarray(encoded.T), fraud.astype(float))
        sizes.append(np.abs(network.scorer().weights).mean())
    assert sizes[1] < sizes[0] / 2


@pytest.mark.parametrize("how", ["stacking", "vote", "select"])
def test_a_stacker_is_calibrated_on_a_weighted_sample(how):
    random = np.random.default_rng(0)
    truth = random.normal(-4, 2, 200_000)
    fraud = random.random(200_000) < expit(truth)
    log_odds = np.vstack(
        [3 * (truth + 3 + random.normal(0, 0.3, (5, 200_000))), random.normal(size=(3, 200_000))]
    )
    drawn = fraud | (random.random(200_000) < 0.1)
    stacker = Stacker.fit(log_odds[:, drawn], fraud[drawn], np.where(fraud, 1.0, 10)[drawn], how, 0)
    assert expit(stacker(log_odds)).mean() == pytest.approx(fraud.mean(), rel=0.05)
    if how == "select":
        assert sorted(stacker.voters) == [0, 1, 2, 3, 4]
    if how == "stacking":
        assert np.abs(expit(stacker(log_odds)) - expit(truth)).mean() < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_weighted_measures_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    examples = np.zeros(3000, example_type(1))
    examples["fraud"], examples["weight"] = random.random(3000) < 0.1, random.integers(1, 30, 3000)
    scores = (examples["fraud"] + random.normal(size=3000)).round(1)
    expected = average_precision_score(examples["fraud"], scores, sample_weight=examples["weight"])
    assert average_precision(examples, scores) == pytest.approx(expected)
    genuine = ~examples["fraud"]
    (threshold,) = thresholds_for_rates(examples, scores, np.array([0.05]))
    above, at = (
        np.average(s[genuine], weights=examples["weight"][genuine])
        for s in (scores > threshold, scores >= threshold)
    )
    assert above <= 0.05 < at
