"""A self-organising map (Kohonen 1990), trained in batches."""

import numpy as np

from detectors.arrays import Floats, Ints

_STEPS = 40
_FINAL_RADIUS = 0.2  # small enough that a node ignores its neighbours' points


def organise(points: Floats, nodes: int) -> Floats:
    """Fit a chain of `nodes` to `points` (n, p), so that neighbouring nodes are alike."""
    centred = points - points.mean(axis=0)
    along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    places = np.arange(nodes)
    ranks = ((places + 0.5) / nodes * len(points)).astype(int)
    chain: Floats = points[along.argsort(kind="stable")[ranks]]
    for radius in np.geomspace(nodes / 4, _FINAL_RADIUS, _STEPS):
        gaps = places[:, None] - nearest(chain, points)
        pull = np.exp(-0.5 * (gaps / radius) ** 2).clip(1e-300)
        chain = pull @ points / pull.sum(axis=1, keepdims=True)
    return chain


def nearest(chain: Floats, points: Floats) -> Ints:
    places: Ints = ((chain**2).sum(axis=1) - 2 * points @ chain.T).argmin(axis=1)
    return places
