"""The equations of Newton's method for penalised logistic regression."""

import numpy as np
from scipy.special import expit

from detectors.arrays import Floats, Mask


def gradient_and_hessian(
    design: Floats,
    fraud: Mask,
    coefficients: Floats,
    penalty: Floats,
    prior: Floats | float = 0,
    weights: Floats | float = 1,
) -> tuple[Floats, Floats]:
    """Differentiate the log loss on `design` (k, n) plus ½ Σ penalty · (coefficients − prior)²."""
    probability = expit(coefficients @ design)
    gradient = design @ (weights * (probability - fraud)) + penalty * (coefficients - prior)
    hessian = (design * (weights * probability * (1 - probability))) @ design.T + np.diag(penalty)
    return gradient, hessian
