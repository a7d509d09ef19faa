import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar

from detectors.evaluation.operating import (
    THRESHOLDS,
    ranks_in_day,
    savings_by_budget,
    savings_by_threshold,
)
from detectors.evaluation.ranking import Ranking
from detectors.evaluation.significance import mcnemar, paired_t
from detectors.explanation.kohonen import nearest, organise
from detectors.explanation.regression import regress, select
from detectors.explanation.trees import grow, matches


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


def test_areas_equal_scikit_learns_in_spite_of_ties(random):
    fraud = random.random(5000) < 0.05
    scores = (2 * fraud + random.normal(size=5000)).round(1)
    precision, area = Ranking.of(scores, fraud).estimates(np.arange(5000) % 50)
    assert precision.value == pytest.approx(average_precision_score(fraud, scores))
    assert area.value == pytest.approx(roc_auc_score(fraud, scores))


def test_intervals_hold_the_truth_about_as_often_as_they_say():
    random, held = np.random.default_rng(0), 0
    for _ in range(100):
        fraud = random.random(3000) < 0.1
        _, area = Ranking.of(fraud + random.normal(size=3000), fraud).estimates(
            np.arange(3000) // 50
        )
        held += area.low < stats.norm.cdf(0.5**0.5) < area.high
    assert 88 <= held <= 99


def test_the_tests_equal_statsmodels_and_scipys(random):
    fraud = random.random(800) < 0.3
    first, second = (fraud ^ (random.random(800) < error) for error in (0.1, 0.13))
    table = np.bincount(2 * (first == fraud) + (second == fraud)).reshape(2, 2)
    assert mcnemar(first, second, fraud) == (
        table[1, 0],
        table[0, 1],
        pytest.approx(their_mcnemar(table).pvalue),
    )
    ours, theirs = random.normal(size=(2, 11))
    expected, found = stats.ttest_rel(ours, theirs), paired_t(ours, theirs)
    assert (*found.difference[1:], found.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_savings_curves_equal_a_plain_count(random):
    probabilities, gains, days = (
        random.random(300) ** 3,
        random.normal(size=300),
        random.integers(5, size=300),
    )
    assert savings_by_threshold(probabilities, gains) == pytest.approx(
        [gains[probabilities > t].sum() for t in THRESHOLDS]
    )
    best = sum(
        gains[days == day][np.argsort(-probabilities[days == day])[:7]].sum() for day in range(5)
    )
    assert savings_by_budget(ranks_in_day(probabilities, days), gains, 7)[-1] == pytest.approx(best)


def test_regression_equals_statsmodels(random):
    variables = random.normal(size=(2000, 4))
    fraud = random.random(2000) < expit(variables @ [1, -0.3, 0.05, 0] - 2)
    ours, theirs = (
        regress(variables, fraud),
        sm.Logit(fraud, sm.add_constant(variables)).fit(disp=0),
    )
    assert ours.coefficients == pytest.approx(theirs.params, abs=1e-5)
    assert ours.p_values == pytest.approx(theirs.pvalues, rel=1e-3, abs=1e-12)


def test_only_stepwise_selection_drops_a_proxy_that_entered_first():
    random = np.random.default_rng(1)
    variables = random.normal(size=(4000, 5))
    variables[:, 2] = variables[:, 0] + variables[:, 1] + 0.7 * variables[:, 2]
    fraud = random.random(4000) < expit(variables[:, 0] + variables[:, 1])
    chosen = [sorted(select(variables, fraud, way)) for way in ("forward", "backward", "stepwise")]
    assert chosen == [[0, 1, 2], [0, 1], [0, 1]]


def test_rules_say_what_their_tree_does_with_missing_values_too(random):
    variables = random.uniform(0, 400, (3000, 3)).round()
    variables[random.random(3000) < 0.2, 1] = np.nan
    fraud = (variables[:, 0] > 220) & ~(variables[:, 1] > 100)
    rules = grow(variables, fraud, np.ones(3000), 8).rules(0.5)
    assert np.array_equal(matches(rules, variables), fraud)
    assert len(rules) == 1


def test_the_map_finds_clusters_and_keeps_their_order(random):
    truth = random.choice(4, 1000, p=[0.4, 0.3, 0.15, 0.15])
    points = 10.0 * truth[:, None] + random.normal(size=(1000, 3))
    assert abs(np.corrcoef(nearest(organise(points, 4), points), truth)[0, 1]) == pytest.approx(1)
