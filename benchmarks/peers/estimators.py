"""Times RobPy and PySAD on a saved matrix, and prints the figures as JSON.

Usage: python -m benchmarks.peers.estimators MATRIX.npy
"""

import json
import sys
import timeit
from functools import partial

import numpy as np
from pysad import models
from robpy.covariance import DetMCD

_EVENTS = 2000

X = np.load(sys.argv[1])
low, high = X.min(axis=0), X.max(axis=0)
detectors = [
    models.LODA(),
    models.RSHash(low, high),
    models.HalfSpaceTrees(low, high, max_depth=8),
    models.KitNet(grace_feature_mapping=100, grace_anomaly_detector=100),
]
speeds = {
    type(detector).__name__: _EVENTS
    / timeit.timeit(partial(detector.fit_score, X[:_EVENTS]), number=1)
    for detector in detectors
}
seconds = timeit.timeit(partial(DetMCD(alpha=0.75).fit, X), number=1)
print(json.dumps({"pysad": speeds, "robpy": seconds}))
