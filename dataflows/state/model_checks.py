"""Validates a loaded model before use, because the compiled kernels check no indexes."""

import numpy as np
from numpy.typing import NDArray

from detectors.classifiers.classifier import RATES, Classifier
from detectors.classifiers.scorers import Boosted, Dense, Forest, Scorer, Sum
from detectors.robust.tails import KNOTS
from detectors.stream.directed import Directed
from detectors.stream.model import Model

_DEEPEST = 512


def _require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("its parts do not fit together")


def _within(indexes: NDArray[np.generic], count: int) -> bool:
    return indexes.dtype.kind in "iu" and bool(np.isin(indexes, np.arange(count)).all())


def check_detector(model: Model, p: int) -> None:
    """Raise an error unless `model` can score `p` features."""
    standardiser, ellipsoid = model.standardiser, model.ellipsoid
    k = len(model.rows)
    vectors = model.rows, standardiser.centre, standardiser.scale, ellipsoid.location
    _require(all(vector.shape == (k,) for vector in vectors), ellipsoid.scatter.shape == (k, k))
    _require(model.missing.shape == (p,), _within(model.rows, p))
    _require(type(model.version) is int, type(model.sample_size) is int, model.sample_size > 0)
    np.linalg.cholesky(ellipsoid.scatter)
    if model.directed:
        _check_directed(model.directed)
    for segment in model.segments.models if model.segments else ():
        check_detector(segment, p)
    _require(np.isfinite(model.distances(np.full((p, 2), [0, 1e30]))).all())


def _check_directed(directed: Directed) -> None:
    tails, k, topics = directed.tails, len(directed.rows), len(directed.averaged)
    _require(
        tails.values.shape == tails.scores.shape == (k, KNOTS), _within(directed.topics, topics)
    )
    _require(tails.slopes.shape == tails.knees.shape == directed.topics.shape == (k,))
    _require(directed.ellipsoid.scatter.shape == (topics, topics))
    _require(directed.ellipsoid.location.shape == directed.averaged.shape == (topics,))


def check_classifier(classifier: Classifier, p: int) -> None:
    encoder, members = classifier.ensemble.encoder, classifier.ensemble.members
    rows = len(encoder.sources)
    _require(encoder.sources.ndim == 1, _within(encoder.sources, p), encoder.scores.start <= rows)
    _require(encoder.centre.shape == encoder.scale.shape == classifier.typical.shape == (p,))
    _require(encoder.cuts.ndim == 2, encoder.cuts.shape == encoder.rises.shape)
    _require(_within(classifier.stacker.active_members, len(members)))
    _require(classifier.thresholds.shape == RATES.shape)
    for member in members:
        _check_scorer(member.scorer, len(range(rows)[member.view]))
    features = classifier.typical[:, None]
    classifier.ensemble.member_log_odds(features)
    _require(np.isfinite(classifier.log_odds(features)).all())
    if classifier.loss:
        classifier.loss(np.ones(1), encoder(features))


def _check_scorer(scorer: Scorer, p: int) -> None:
    """Check the scorers that use kernels. The others are plain NumPy, which checks shapes."""
    match scorer:
        case Sum(first, second):
            _check_scorer(first, p)
            _check_scorer(second, p)
        case Dense(weights, biases, output):
            _require(weights.shape == (p, len(biases)), biases.shape == output.shape)
        case Forest(nodes, roots, depth) | Boosted(nodes, roots, depth):
            _require(_within(nodes["children"], len(nodes)), _within(roots, len(nodes)))
            _require(_within(nodes["feature"], p), 0 <= depth <= _DEEPEST)
