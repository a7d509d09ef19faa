"""The Python names beside their usual alternatives, on one thread."""

import json
import tempfile
import timeit
from functools import partial

import numpy as np
import pandas as pd
from river import anomaly, preprocessing
from river.base import Estimator
from sklearn.covariance import MinCovDet
from threadpoolctl import threadpool_limits

from benchmarks.throughput import PEERS, on_one_core
from oddwatch import RobustMahalanobis, fit_mcd


def _contaminated(rows: int) -> np.ndarray:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 10)) @ random.normal(size=(10, 10))
    X[random.random(rows) < 0.1] += 8
    return X


def _one_at_a_time(model: Estimator, events: list[dict[str, float]]) -> None:
    for event in events:
        model.score_one(event)
        model.learn_one(event)


def _many_at_a_time(frame: pd.DataFrame) -> None:
    model = RobustMahalanobis()
    for start in range(0, len(frame), 10_000):
        model.score_many(batch := frame[start : start + 10_000])
        model.learn_many(batch)


def _peers(X: np.ndarray) -> None:
    with tempfile.NamedTemporaryFile(suffix=".npy") as saved:
        np.save(saved.name, X)
        _, words = on_one_core("benchmarks.peers.estimators", saved.name, python=PEERS)
    printed = "".join(words[:-1])
    figures = json.loads(printed[printed.index('{"pysad"') :])  # KitNet prints its progress
    ours = np.median(timeit.repeat(partial(fit_mcd, X), number=1, repeat=5))
    print(f"fit_mcd {len(X):,} × 10: {figures['robpy'] / ours:.0f}× RobPy's DetMCD")
    print("PySAD, events/s:", {name: round(speed) for name, speed in figures["pysad"].items()})


def measure() -> None:
    with threadpool_limits(1):
        _peers(_contaminated(10_000))
        for rows in (10_000, 100_000):
            X = _contaminated(rows)
            ours = np.median(timeit.repeat(partial(fit_mcd, X), number=1, repeat=5))
            peer = MinCovDet(support_fraction=0.75, random_state=0)
            theirs = timeit.timeit(partial(peer.fit, X), number=1)
            print(f"fit_mcd {rows:,} × 10: {ours * 1000:.1f} ms, {theirs / ours:.0f}× MinCovDet")

        frame = pd.DataFrame(_contaminated(100_000)).add_prefix("x")
        events = frame.to_dict("records")
        _one_at_a_time(RobustMahalanobis(), events[:1000])  # loads the compiled kernels
        trees = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
        theirs = timeit.timeit(partial(_one_at_a_time, trees, events), number=1)
        for name, run in {
            "score_one + learn_one": partial(_one_at_a_time, RobustMahalanobis(), events),
            "score_many + learn_many": partial(_many_at_a_time, frame),
        }.items():
            ours = timeit.timeit(run, number=1)
            print(
                f"{name}: {len(events) / ours:,.0f} events/s, {theirs / ours:.1f}× HalfSpaceTrees"
            )
