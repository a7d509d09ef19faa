"""Exports the models in use, and loads them to start another run from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from dataflows.core.batches import Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema
from dataflows.settings import Settings
from dataflows.state.folder import write_whole
from dataflows.state.model_checks import check_classifier, check_detector
from dataflows.state.model_codec import decode, encode
from detectors.arrays import State
from detectors.classifiers.classifier import Classifier
from detectors.stream.features import Frequencies
from detectors.stream.model import Model

MODEL_FILE = "model.json"
_FORMAT = 1
_LARGEST = 100 * 10**6  # bytes
_FEWEST_OF_A_CATEGORY = 5  # a rarer value might point to someone


def _inputs(settings: Settings, schema: FeatureSchema) -> dict[str, Any]:
    """Return the settings that a model must match. The amount and entities may be renamed."""
    events = settings.events
    return {
        "an amount": bool(events.amount),
        "times": schema.timed,
        "entity fields": len(events.entities),
        "events.numbers": list(events.numbers),
        "events.categories": list(events.categories),
        "detector.cutoff": settings.detector.cutoff,
    }


class ModelWriter(Writer):
    """Writes the latest models to a file at each snapshot, and at the end."""

    def __init__(self, path: Path, settings: Settings, schema: FeatureSchema) -> None:
        self._path, self._inputs = path, _inputs(settings, schema)
        self._model: Model | None = None
        self._classifier: Classifier | None = None
        self._written: object = None

    def write(self, outcome: Outcome) -> None:
        self._model = outcome.status.model
        if learning := outcome.status.learning:
            self._classifier = learning.deciding

    def snapshot(self) -> State:
        model, classifier = self._model, self._classifier
        versions = model and (model.version, classifier and classifier.version)
        if model and versions != self._written:
            content = {
                "oddwatch_model": _FORMAT,
                "inputs": self._inputs,
                "detector": encode(_without_rare_codes(model)),
                "classifier": encode(classifier and replace(classifier, costs=None)),
            }
            write_whole(self._path, orjson.dumps(content))
            self._written = versions
        return {}

    def close(self) -> None:
        self.snapshot()


def _without_rare_codes(model: Model) -> Model:
    if segments := model.segments:
        segments = replace(segments, models=list(map(_without_rare_codes, segments.models)))
    frequencies = {row: _common(table) for row, table in model.frequencies.items()}
    return replace(model, frequencies=frequencies, segments=segments)


def _common(table: Frequencies) -> Frequencies:
    """Drop the rare codes. Their count moves to the last place, which no code matches."""
    kept = table.counts[:-1] >= _FEWEST_OF_A_CATEGORY
    counts = table.counts[:-1][kept]
    codes = np.append(table.codes[:-1][kept], np.inf)
    return Frequencies(codes, np.append(counts, table.counts.sum() - counts.sum()))


def load_models(
    settings: Settings, schema: FeatureSchema
) -> tuple[Model | None, Classifier | None]:
    """Load and validate the models in the file that `detector.start_from` names, if any."""
    if (path := settings.detector.start_from) is None:
        return None, None
    if path.stat().st_size > _LARGEST:
        raise OddwatchError(f"{path} is no model: it is over {_LARGEST // 10**6} MB")
    try:
        content = orjson.loads(path.read_text(encoding="utf-8-sig"))
        if content["oddwatch_model"] > _FORMAT:
            raise OddwatchError(f"the model in {path} was written by a newer Oddwatch")
        for name, ours in _inputs(settings, schema).items():
            if (theirs := content["inputs"][name]) != ours:
                raise OddwatchError(
                    f"the model in {path} does not fit: for {name} it has "
                    f"{orjson.dumps(theirs).decode()}, and this run {orjson.dumps(ours).decode()}"
                )
        model, classifier = decode(content["detector"]), decode(content["classifier"])
        check_detector(model, len(schema.features))
        if classifier is not None:
            check_classifier(classifier, len(schema.classifier_sources))
    except OddwatchError:
        raise
    except Exception:  # a file from elsewhere can be wrong in any way at all
        raise OddwatchError(
            f"{path} is not a model that Oddwatch exported, or is damaged"
        ) from None
    return model, classifier
