"""Writes the parts of a model as plain JSON values, and reads them back without trusting them."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from detectors.classifiers import scorers
from detectors.classifiers.classifier import Classifier, CompiledEnsemble, CompiledMember
from detectors.classifiers.encoder import Encoder
from detectors.classifiers.evidence import CategoryEvidence
from detectors.classifiers.stacking import Stacker
from detectors.stream.features import Frequencies
from detectors.stream.model import PARTS, Model, Segments

# Files hold these names, so they stay whatever the classes come to be called.
_PARTS: dict[str, Any] = {
    "detector": Model,
    "frequencies": Frequencies,
    **PARTS,
    "segments": Segments,
    "classifier": Classifier,
    "panel": CompiledEnsemble,
    "voice": CompiledMember,
    "encoder": Encoder,
    "category": CategoryEvidence,
    "blend": Stacker,
    "loss": scorers.LossModel,
    "linear": scorers.Linear,
    "dense": scorers.Dense,
    "fourier": scorers.Fourier,
    "kernel": scorers.Kernel,
    "sum": scorers.Sum,
    "bayes": scorers.Bayes,
    "forest": scorers.Forest,
    "boosted": scorers.Boosted,
}
_NAMES = {kind: name for name, kind in _PARTS.items()}
# The keys of the attributes that have another name in files.
_KEYS = {"ensemble": "panel", "members": "voices", "stacker": "blend"}
_ATTRIBUTES = {key: name for name, key in _KEYS.items()}
_NUMBERS = ("float32", "float64", "int64", "uint32", "uint64")


def encode(part: Any) -> Any:
    if type(part) in _NAMES:
        names = [field.name for field in fields(part)] if is_dataclass(part) else part._fields
        content = {_KEYS.get(name, name): encode(getattr(part, name)) for name in names}
        return {"is": _NAMES[type(part)]} | content
    match part:
        case np.ndarray() if part.dtype == scorers.NODE:
            return {"is": "nodes"} | {name: encode(part[name]) for name in scorers.NODE.names or ()}
        case np.ndarray():
            values = part.ravel().tolist()
            values = values if np.isfinite(part).all() else encode(values)
            return {"is": part.dtype.name, "shape": part.shape, "values": values}
        case slice():
            return {"is": "slice", "start": part.start, "stop": part.stop}
        case dict():
            return {"is": "table", "entries": [[key, encode(value)] for key, value in part.items()]}
        case list():
            return list(map(encode, part))
        case float():
            return float(part) if math.isfinite(part) else str(part)
    return part


def decode(plain: Any) -> Any:
    """Reverse `encode`. Raise `LookupError`, `TypeError` or `ValueError` for anything else."""
    if isinstance(plain, list):
        return list(map(decode, plain))
    if not isinstance(plain, dict):
        return float(plain) if isinstance(plain, str) else plain
    if (kind := plain["is"]) in _NUMBERS:
        return np.fromiter(plain["values"], kind).reshape(plain["shape"])
    content = {_ATTRIBUTES.get(key, str(key)): decode(plain[key]) for key in plain if key != "is"}
    match kind:
        case "nodes":
            nodes = np.zeros(len(content["vote"]), scorers.NODE)
            for name, column in content.items():
                nodes[name] = column
            return nodes
        case "slice":
            return slice(content["start"], content["stop"])
        case "table":
            return dict(content["entries"])
        case "breadth":  # a second score, in format 1
            return None
        case "detector" if "rows" not in content:
            content.pop("breadth", None)
            content["rows"] = np.arange(len(content["missing"]))
    return _PARTS[kind](**content)
