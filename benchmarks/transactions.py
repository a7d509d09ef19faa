"""Detection on sets of transactions, without labels and with late ones.

Usage: python -m benchmarks.transactions DATA_FOLDER [unlabelled|simulated|labelled|selective]...
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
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


def simulated(_: Path, seeds: range = range(1, 4)) -> Results:
    """Replay the processor's form with no configuration."""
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


def main() -> None:
    console.quiet = True
    parts = {part.__name__: part for part in (unlabelled, simulated, labelled)}
    for chosen in sys.argv[2:] or parts:
        for name, result in parts[chosen](Path(sys.argv[1])):
            print(f"{name:<46} {result}", flush=True)


if __name__ == "__main__":
    main()
