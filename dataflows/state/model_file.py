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
from detectors.arrays import State, rows_from
from detectors.classifiers.classifier import Classifier
from detectors.stream.features import Frequencies, degrees_of_freedom
from detectors.stream.model import Model

MODEL_FILE = "model.json"
_FORMAT = 2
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


def _features(schema: FeatureSchema) -> list[str]:
    """Name the classifier's features by the roles of their fields, which may have other names."""
    fields = schema.fields
    roles = {fields.amount: "the amount", fields.currency: "the currency"}
    roles |= {name: f"entity {number}" for number, name in enumerate(fields.entities, 1)}
    names = []
    for source in schema.classifier_sources:
        other = source.other and roles.get(source.other, source.other)
        portable = replace(source, field=roles.get(source.field, source.field), other=other)
        definition = (
            source.expression.definition if source.kind == "feature" and source.expression else ""
        )
        names.append(f"{source.kind} {portable.name} {definition}".rstrip())
    return names


class ModelWriter(Writer):
    """Writes the latest models to a file at each snapshot, and at the end."""

    def __init__(self, path: Path, settings: Settings, schema: FeatureSchema) -> None:
        self._path, self._inputs = path, _inputs(settings, schema)
        self._features, self._base = _features(schema), schema.vocabulary.base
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
                "base_currency": self._base,
                "features": self._features,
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
        ours = _features(schema)
        theirs = content.get("features") or [ours[row] for row in schema.first_release]
        places = rows_from(ours, theirs)
        for row in np.flatnonzero(places < 0):
            raise OddwatchError(
                f"the model in {path} does not fit: this run lacks its {theirs[row]!r}"
            )
        if (base := content.get("base_currency")) and base != schema.vocabulary.base:
            raise OddwatchError(f"the model in {path} does not fit: its amounts are in {base!r}")
        model, classifier = decode(content["detector"]), decode(content["classifier"])
        dimensions = int(np.count_nonzero(places < len(schema.features)))
        check_detector(model, dimensions)
        if classifier is not None:
            check_classifier(classifier, len(theirs))
        if theirs != ours:
            own, p = places[:dimensions], len(schema.features)
            freedom = degrees_of_freedom(schema.features[row] for row in own), schema.freedom
            model = model.on_features(own, p, freedom)
            classifier = classifier and classifier.on_features(places, len(ours), p, freedom)
    except OddwatchError:
        raise
    except Exception:  # a file from elsewhere can be wrong in any way at all
        raise OddwatchError(
            f"{path} is not a model that Oddwatch exported, or is damaged"
        ) from None
    return model, classifier
