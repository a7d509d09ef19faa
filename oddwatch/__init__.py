"""Streaming fraud and anomaly detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectors.estimator import RobustMahalanobis
    from detectors.robust.cutoff import adaptive_cutoff
    from detectors.robust.mcd import fit_mcd

__all__ = ["RobustMahalanobis", "adaptive_cutoff", "fit_mcd"]

_HOMES = {
    "RobustMahalanobis": "detectors.estimator",
    "adaptive_cutoff": "detectors.robust.cutoff",
    "fit_mcd": "detectors.robust.mcd",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts before NumPy and Numba do.
    if name not in _HOMES:
        raise AttributeError(f"module 'oddwatch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
