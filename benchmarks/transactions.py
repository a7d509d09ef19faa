"""Detection on sets of transactions, without labels and with late ones.

Usage: python -m benchmarks.transactions DATA_FOLDER [PART]...
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score

from benchmarks.replays import replayed
from benchmarks.workload import CONFIGURATION
from oddwatch.console.terminal import console
from oddwatch.simulator.traffic import Scenario, traffic

FIRST_RANKED = 500
SPARKOV = """
[events]
id = "trans_num"
time = "trans_date_trans_time"
amount = "amt"
entities = ["cc_num", "merchant"]
categories = ["category"]
"""
SALES = """
[events]
amount = "price"
entities = ["Prod", "ID"]
numbers = ["Quant", "Val"]
[labels]
column = "fraud"
"""
_ROUNDS = 3
_IDS_IN_CLEAR = 'privacy.not_cards = ["data.object.id"]'
Results = Iterator[tuple[str, str]]


def public_sets(data: Path) -> Iterator[tuple[str, pd.DataFrame, str, str]]:
    """Yield each set's name, rows, configuration and label."""
    yield "Sparkov", pd.read_parquet(data / "sparkov.parquet"), SPARKOV, "is_fraud"
    start = pd.read_parquet(data / "handbook.parquet")[:700_000]
    yield "the handbook's start", start, CONFIGURATION, "TX_FRAUD"


def unlabelled(data: Path) -> Results:
    for name, table, configuration, label in public_sets(data):
        scores, fraud = replayed(table, configuration)[FIRST_RANKED:], table[label][FIRST_RANKED:]
        precision = average_precision_score(fraud, scores["score"])
        genuine, frauds = scores["flagged"].groupby(fraud).mean()
        flagged = f"{genuine:.3%} of genuine events and {frauds:.1%} of frauds flagged"
        yield name, f"average precision {precision:.3f}; {flagged}"


def charges(scenario: Scenario) -> pd.DataFrame:
    """Simulate a processor's events, and return those that are scored, with flat names."""
    days = [day.flatten().flatten().flatten().to_pandas() for day in traffic(scenario)]
    return pd.concat(days, ignore_index=True).query('type != "charge.updated"')


def simulated(_: Path, seeds: range = range(11, 14)) -> Results:
    """Replay the processor's form with no configuration. No default was chosen on these seeds."""
    tables = [charges(Scenario(200_000, seed=seed, form="payments")) for seed in seeds]
    runs = pd.concat(
        [table.assign(flagged=replayed(table, _IDS_IN_CLEAR)["flagged"]) for table in tables],
        keys=seeds,
    ).rename_axis(["seed", "row"])
    genuine = runs[runs["fraud"] == 0]
    for name, group in (
        ("currency", "data.object.currency"),
        ("day", genuine["created"] // 86_400),
    ):
        rates = genuine.groupby(["seed", group])["flagged"].mean()
        yield (
            f"genuine events flagged, by seed and {name}",
            f"{rates.min():.3%} to {rates.max():.3%}",
        )
    yield "genuine events flagged", f"{genuine['flagged'].mean():.3%}"
    episodes = runs.groupby(["fraud_kind", "seed", "fraud_episode"])["flagged"].any()
    for kind, caught in episodes.groupby("fraud_kind"):
        yield f"{kind} episodes flagged", f"{caught.mean():.0%} of {len(caught)}"


def labelled(data: Path) -> Results:
    for name, table, configuration, label in public_sets(data):
        scores = replayed(table, f'{configuration}[labels]\ncolumn = "{label}"\ndelay = "7d"\n')
        half = slice(len(table) // 2, None)
        precision = average_precision_score(table[label][half], scores["score"][half])
        yield f"{name}, labels 7 days late", f"average precision {precision:.3f}"


def selective(data: Path) -> Results:
    """Label what is flagged a day later, and half of the missed frauds after 30 days.

    The labels depend on the flags, so each replay takes them from the one before.
    """
    name, table, configuration, label = next(public_sets(data))
    fraud, times = table[label] == 1, table["trans_date_trans_time"]
    reported = fraud & (np.random.default_rng(0).random(len(table)) < 0.5)
    scores = replayed(table, configuration)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "labels.parquet"
        for _ in range(_ROUNDS):
            arrival = times + pd.to_timedelta(np.where(scores["flagged"], 1, 30), "D")
            labels = pd.DataFrame({"id": table["trans_num"], "label": table[label], "at": arrival})
            labels[scores["flagged"] | reported].to_parquet(path)
            feed = f"[labels]\nfile = '{path}'\ntime_field = 'at'\n"
            scores = replayed(table, configuration + feed)
    for quarter, rows in scores.dropna(subset="distance").groupby(times.dt.quarter):
        model, distance = (
            average_precision_score(fraud[rows.index], rows[x]) for x in ("score", "distance")
        )
        yield (
            f"{name}, selective labels, quarter {quarter}",
            f"{model:.3f}, against the distance's {distance:.3f}",
        )


def sales_reports(data: Path) -> Results:
    """Compare with batch LightGBM, on the inspected reports of the second half."""
    table = pd.read_parquet(data / "sales_reports.parquet").dropna(subset=["Quant", "Val"])
    table = table.assign(price=table["Val"] / table["Quant"]).reset_index(drop=True)
    known, later = table["fraud"].notna(), table.index >= len(table) // 2
    truth = table["fraud"][known & later].astype(int)
    scores = replayed(table, SALES)["score"][truth.index]
    inputs = table[["price", "Quant", "Val", "ID", "Prod"]].astype(
        dict.fromkeys(("ID", "Prod"), "category")
    )
    batch = LGBMClassifier(verbose=-1).fit(
        inputs[known & ~later], table["fraud"][known & ~later].astype(int)
    )
    for name, ranking in (
        ("Oddwatch", scores),
        ("batch LightGBM", batch.predict_proba(inputs[known & later])[:, 1]),
    ):
        yield (
            f"sales reports, {name}",
            f"average precision {average_precision_score(truth, ranking):.3f}",
        )


def main() -> None:
    console.quiet = True
    parts = {
        part.__name__: part for part in (unlabelled, simulated, labelled, selective, sales_reports)
    }
    for chosen in sys.argv[2:] or parts:
        for name, result in parts[chosen](Path(sys.argv[1])):
            print(f"{name:<46} {result}", flush=True)


if __name__ == "__main__":
    main()
