"""Gradient-boosted trees (Friedman 2001), fitted by LightGBM and compiled to a scorer."""

from collections.abc import Generator
from typing import Any

import lightgbm
import numpy as np

from detectors.arrays import Mask, Singles
from detectors.classifiers.scorers import NODE, Boosted

# Set by judgement, with the benchmark sets in view.
_TREES, _DEPTH = 80, 5
_OPTIONS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 16,
    "max_depth": _DEPTH,
    "max_bin": 63,
    "feature_fraction": 0.5,
    "lambda_l2": 15,
    "max_delta_step": 1.5,  # where fraud is rare, a full Newton step overshoots
    "min_data_in_leaf": 10,
    "bin_construct_sample_cnt": 5000,
    "enable_bundle": False,
    "is_enable_sparse": False,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def fit_boosted(encoded: Singles, fraud: Mask, seed: int) -> Generator[None, None, Boosted]:
    """Fit to `encoded` (p, n), yielding after each tree."""
    options = _OPTIONS | {"seed": seed}
    booster = lightgbm.Booster(options, lightgbm.Dataset(encoded.T, fraud, params=options))
    for _ in range(_TREES):
        yield
        if booster.update():  # nothing is left to split
            break
    yield
    nodes: list[tuple[float, float, int, tuple[int, int]]] = []
    trees = booster.dump_model()["tree_info"]
    roots = np.array([_flatten(tree["tree_structure"], nodes) for tree in trees], np.int64)
    return Boosted(np.array(nodes, NODE), roots, _DEPTH)


def _flatten(node: dict[str, Any], nodes: list[Any]) -> int:
    """Append a tree's nodes, the children first, and return the place of its root."""
    if "leaf_value" in node:
        nodes.append((0, node["leaf_value"], 0, (len(nodes), len(nodes))))
    else:
        children = _flatten(node["left_child"], nodes), _flatten(node["right_child"], nodes)
        nodes.append((node["threshold"], 0, node["split_feature"], children))
    return len(nodes) - 1
