"""Phua's (2003) ten experiments: train on the claims of 1994 and 1995, and score those of 1996.

Usage: python -m benchmarks.phua DATA_FOLDER
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet

from dataflows.privacy.redactor import Redactor
from detectors.classifiers.config import ModelConfig, ModelName
from detectors.training.offline import Trainer, partitions
from oddwatch.backtest.kinds import kinds_of_fraud, map_of_fraud
from oddwatch.backtest.variables import Variables
from oddwatch.commands.backtest import recorded
from oddwatch.commands.replay import ReplayRequest
from oddwatch.console.terminal import console
from oddwatch.inputs.location import Location

CONFIGURATION = Path(__file__).parents[1] / "examples" / "phua.toml"
_SEEDS = 5


def _single(member: ModelName, fraud_share: float) -> ModelConfig:
    return ModelConfig(name="phua", members=(member,), fraud_shares=(fraud_share,), partitions=1)


EXPERIMENTS = {  # with the savings that he reports
    "naive Bayes, 50/50": (_single("naive_bayes", 0.5), None),
    "naive Bayes, 40/60": (_single("naive_bayes", 0.4), 94_734),
    "naive Bayes, 30/70": (_single("naive_bayes", 0.3), None),
    "network, 40/60": (_single("network", 0.4), -6_488),
    "tree, 40/60": (_single("hoeffding_tree", 0.4), 165_242),
    "bagging": (ModelConfig(name="phua", combine="vote"), 127_454),
    "stacking": (ModelConfig(name="phua", combine="stacking"), 104_887),
    "stacking and bagging": (ModelConfig(name="phua", combine="select"), 167_069),
    "network, 5/95": (_single("network", 0.05), 89_232),
}


def _print_row(name: str, *cells: str) -> None:
    print(f"{name:<22}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def main() -> None:
    console.quiet, source = True, Path(sys.argv[1], "carclaims.parquet")
    with tempfile.TemporaryDirectory() as out:
        request = ReplayRequest(str(source), Path(out), CONFIGURATION)
        settings, schema, log = recorded(Location.named(str(source), CONFIGURATION), request)
    years = pyarrow.parquet.read_table(source)["Year"].to_numpy()[log.sampled]
    past, tests = log.sample[years < 1996], log.sample[years == 1996]
    costs, fifths = settings.decisions.costs, partitions(past["fraud"], _SEEDS)
    gains = tests["fraud"] * costs.miss - costs.investigation

    _print_row("Experiment", "Median", "Lowest", "Highest", "At 0.5", "Phua")
    decisions = {}
    for name, (config, published) in EXPERIMENTS.items():
        savings, uncorrected = [], []
        for seed in range(_SEEDS):  # each calibrates on another fifth
            training, validation = past[fifths != seed], past[fifths == seed]
            trainer = Trainer(training, validation, 1, settings.decisions, schema.categorical)
            classifier, features = trainer(replace(config, seed=seed)), tests["features"].T
            decisions[name] = classifier.predict(features, tests["size"]).flagged
            savings.append(gains[decisions[name]].sum())
            offsets = np.array([member.offset for member in classifier.ensemble.members])
            votes = classifier.ensemble.member_log_odds(features) > offsets[:, None]
            majority = votes[classifier.stacker.active_members].mean(axis=0) > 0.5
            uncorrected.append(gains[majority].sum())
        figures = np.median(savings), min(savings), max(savings), np.median(uncorrected)
        theirs = "–" if published is None else f"{published:,}"
        _print_row(name, *(f"{figure:,.0f}" for figure in figures), theirs)

    print("\nA map of the frauds of 1996 with five clusters")
    nodes, best = map_of_fraud(tests, classifier.ensemble.encoder, 5), "stacking and bagging"
    variables = Variables(log, schema, Redactor(settings))
    for kind in kinds_of_fraud(tests, nodes, variables, {best: decisions[best]}):
        counts = "{frauds:>4} frauds, {expected:.0f} expected, z {z_score:+.1f}".format(**kind)
        print(f"{counts}, {kind['caught_by'][best]:.0%} caught: {kind['profile']}")
    print("\ndocs/benchmarks.md explains the differences.")


if __name__ == "__main__":
    main()
