"""Alert rates and ranking quality without labels, through `oddwatch replay --scores`.

Usage: python -m benchmarks.detection DATA_FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.replays import replayed
from oddwatch.console.terminal import console
from oddwatch.simulator.traffic import Scenario, traffic

SEEDS = range(5)
FIRST_RANKED = 500


def with_scores(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    return table.join(replayed(table))


def false_alarms(scored: pd.DataFrame, label: str | None = None) -> float:
    normal = scored[scored[label] == 0] if label else scored
    return float(normal.dropna(subset="score")["flagged"].mean())


def spread(values: list[float], digits: int = 3) -> str:
    return f"{min(values):.{digits}%} to {max(values):.{digits}%}"


def synthetic() -> Iterator[tuple[str, str]]:
    shapes = {
        "Gaussian": lambda random: random.normal(size=(100_000, 8)),
        "lognormal": lambda random: random.lognormal(size=(100_000, 8)),
        "t₃": lambda random: random.standard_t(3, size=(100_000, 8)),
    }
    for name, draw in shapes.items():
        tables = (pd.DataFrame(draw(np.random.default_rng(s))).add_prefix("x") for s in SEEDS)
        yield f"{name}, flagged", spread([false_alarms(with_scores(table)) for table in tables])
    recalls = []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        values = random.normal(size=(70_000, 8))
        attack = (random.random(70_000) < 0.1) & (np.arange(70_000) >= 50_000)
        values[attack, :3] += 4
        recalls.append(with_scores(pd.DataFrame(values).add_prefix("x"))["flagged"][attack].mean())
    yield "10% attack, flagged", spread(recalls, 1)


def simulated() -> Iterator[tuple[str, str]]:
    runs = [
        with_scores(pd.concat(day.to_pandas() for day in traffic(Scenario(300_000, seed=seed))))
        for seed in SEEDS
    ]
    yield "simulator, normal rows flagged", spread([false_alarms(run, "fraud") for run in runs])
    episodes = pd.concat(run.groupby(["fraud_kind", "fraud_episode"]).alerted.any() for run in runs)
    for kind, caught in episodes.groupby("fraud_kind"):
        yield f"{kind} episodes alerted", f"{caught.mean():.1%} of {len(caught)}"


def public(data: Path) -> Iterator[tuple[str, str]]:
    labels = {"ulb": "Class", "handbook": "TX_FRAUD", "purchase_cards": None}
    paths = {path.stem: path for path in sorted((data / "outliers").glob("*.parquet"))}
    precisions = []
    for name, path in (paths | {name: data / f"{name}.parquet" for name in labels}).items():
        scored, label = with_scores(pd.read_parquet(path)), labels.get(name, "label")
        result = f"{false_alarms(scored, label):.3%} of normal rows flagged"
        if label:
            ranked = scored[FIRST_RANKED:]
            precision = average_precision_score(ranked[label], ranked["score"])
            result += f", average precision {precision:.3f}"
            precisions += [precision] if name != "handbook" else []
        yield name, result
    yield "mean average precision, all but the handbook", f"{np.mean(precisions):.3f}"


def main() -> None:
    console.quiet = True
    for results in (synthetic(), simulated(), public(Path(sys.argv[1]))):
        for name, result in results:
            print(f"{name:<46} {result}", flush=True)


if __name__ == "__main__":
    main()
