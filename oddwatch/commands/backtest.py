"""`oddwatch backtest`: a replay with labels, and then a comparison of its models."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from dataflows.core.errors import OddwatchError
from dataflows.core.protocols import Writer
from dataflows.core.schema import FeatureSchema
from dataflows.privacy.redactor import Redactor
from dataflows.settings import Settings
from detectors.arrays import DAY
from detectors.classifiers.config import ModelConfig
from detectors.training.offline import TooFewExamplesError
from oddwatch.backtest import folds, plots, summary
from oddwatch.backtest.advice import advise, tune
from oddwatch.backtest.comparison import Comparison
from oddwatch.backtest.explanation import SVM, Explainer
from oddwatch.backtest.kinds import kinds_of_fraud, map_of_fraud
from oddwatch.backtest.record import BacktestLog, BacktestLogger
from oddwatch.backtest.variables import Variables
from oddwatch.console.terminal import console, say
from oddwatch.console.toml import as_toml
from oddwatch.inputs.fields import settle_fields
from oddwatch.inputs.location import Location
from oddwatch.replay.folder import replay_into, schema_for
from oddwatch.replay.request import ReplayRequest
from oddwatch.replay.warnings import conclude
from oddwatch.report.folder import write_json
from oddwatch.report.templates import render_template

_RIVALS = ModelConfig(name="logistic_regression"), ModelConfig(name="hoeffding_tree")


@dataclass(frozen=True)
class BacktestRequest:
    """The arguments of `oddwatch backtest`."""

    replay: ReplayRequest
    folds: int | None = None
    top: int | None = None
    clusters: int = 5
    tune: bool = False


def backtest(request: BacktestRequest) -> None:
    place, out = Location.named(request.replay.source, request.replay.config), request.replay.out
    settings, schema, log = recorded(place, request.replay)
    split_up = folds.forward_in_time if schema.timed else folds.rotating
    count = folds.FOLDS_IN_TIME if schema.timed else folds.ROTATIONS
    try:
        split = split_up(log, settings, schema, request.folds or count)
    except TooFewExamplesError:
        raise OddwatchError(
            "each rotation needs 10 frauds and 200 genuine events to train on"
        ) from None
    if not schema.timed:
        _rewrite_scores(out / "scores.parquet", log)

    comparison = Comparison(log, split, schema, settings.decisions.costs, request.top)
    results = comparison.results()
    results |= {"advice": advise(comparison, settings)}
    results |= {"explanation": None, "kinds": [], "tuning": []}
    with suppress(TooFewExamplesError):
        variables = Variables(log, schema, Redactor(settings))
        results["explanation"] = Explainer(split, schema, variables).results(results["best"])
        compared = np.isin(log.sampled, split.rows)
        examples, rows = log.sample[compared], log.sampled[compared]
        nodes = map_of_fraud(examples, split.trainer(SVM).ensemble.encoder, request.clusters)
        decisions = {name: log.decisions[name][rows] for name in log.probabilities}
        results["kinds"] = kinds_of_fraud(examples, nodes, variables, decisions)
        results["tuning"] = tune(split) if request.tune else []
    _report(str(place), results, out)


def recorded(
    place: Location, request: ReplayRequest
) -> tuple[Settings, FeatureSchema, BacktestLog]:
    """Replay the events once with every model, and return the log of their scores."""
    settings = settle_fields(place)
    if not settings.labels.has_source:
        raise OddwatchError('a backtest needs labels: set labels.column, as in column = "is_fraud"')
    if "shadows" not in settings.classifier.model_fields_set:
        rivals = (rival for rival in _RIVALS if rival.name != settings.classifier.model.shown_as)
        settings = settings.changed("classifier", shadows=tuple(rivals))
    schema = schema_for(place, settings)
    loggers: dict[str, BacktestLogger] = {}

    def observers() -> dict[str, Writer]:
        loggers["record"] = BacktestLogger(settings, schema)
        return dict(loggers)

    # Partitions mix early and late rows, so no label may have shaped another row's features.
    hidden = settings.changed("labels", delay=36_500 * DAY, time_field=None, maturity=None)
    totals, _ = replay_into(request, place, settings if schema.timed else hidden, observers)
    conclude(totals)
    if not totals.complete or not totals.counts["scored"]:
        raise OddwatchError("there is nothing to compare: the replay was interrupted, or too short")
    return settings, schema, loggers["record"].finish()


def _rewrite_scores(path: Path, log: BacktestLog) -> None:
    """Replace the file's probabilities by those that each row got while it was held out."""
    table = pyarrow.parquet.read_table(path)
    for index, (name, probabilities) in enumerate(log.probabilities.items()):
        column = f"shadows.{name}" if index else "fraud_probability"
        values = pa.array(probabilities, from_pandas=True)
        table = table.set_column(table.column_names.index(column), column, values)
    pyarrow.parquet.write_table(table, path)


def _report(source: str, results: dict[str, Any], out: Path) -> None:
    sentences = list(summary.sentences(results))
    content = {"source": source, "results": results, "sentences": sentences}
    page = render_template("backtest", **content, plots=plots, as_toml=as_toml)
    (out / "report.html").write_text(page, encoding="utf-8")
    write_json(out / "backtest.json", results)
    console.print(summary.table(results))
    say("\n".join(sentences))
    if results["advice"] and results["advice"]["change"]:
        say(f"\n{results['advice']['lines']}\n")
    for tuned in results["tuning"]:
        say(f"{tuned['line']}  # average precision {tuned['tested']:.3f} on the test events")
    say(f"Report: {out / 'report.html'}")
