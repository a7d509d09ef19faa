"""Detection with late labels, through `oddwatch replay --scores`.

Usage: python -m benchmarks.learning DATA_FOLDER [handbook|ulb|claims|models]...
"""

import sys
import typing
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.replays import replayed
from benchmarks.workload import LEARNING
from detectors.classifiers.config import ModelName
from oddwatch.console.terminal import console

ULB = '[labels]\ncolumn = "Class"\ndelay = "1h"\n'
CLAIMS_EXAMPLE = Path(__file__).parents[1] / "examples" / "claims.toml"
MISS, INVESTIGATION = 2640, 203
_FOLD_STARTS = ("2018-07-25", "2018-08-01", "2018-08-08", "2018-08-15")


def handbook_folds(table: pd.DataFrame, scores: pd.Series) -> tuple[float, float]:
    """Average precision and card precision@100, by the protocol of the handbook."""
    events = table.assign(card=table["CUSTOMER_ID"], fraud=table["TX_FRAUD"], score=scores)
    events = events[["card", "fraud", "score"]]
    results = []
    for start in _FOLD_STARTS:
        day = (table["TX_DATETIME"] - pd.Timestamp(start)).dt.days
        days, caught, card_precisions = [], set(), []
        for test_day in range(14, 21):
            known = events["card"][(events["fraud"] == 1) & day.between(0, test_day - 8)]
            days.append(today := events[(day == test_day) & ~events["card"].isin(known)])
            cards = today[~today["card"].isin(caught)].groupby("card").max().nlargest(100, "score")
            card_precisions.append(cards["fraud"].mean())
            caught |= set(cards.index[cards["fraud"] == 1])
        fold = pd.concat(days)
        precision = average_precision_score(fold["fraud"], fold["score"])
        results.append((precision, np.mean(card_precisions)))
    precision, card_precision = np.mean(results, axis=0)
    return float(precision), float(card_precision)


def handbook(data: Path, extra: str = "") -> dict[str, tuple[float, float]]:
    table = pd.read_parquet(data / "handbook.parquet")
    scores = replayed(table, LEARNING + extra)
    columns = ["score", "distance", *scores.filter(like="shadows.")]
    return {column: handbook_folds(table, scores[column]) for column in columns}


def ulb(data: Path, extra: str = "") -> float:
    table = pd.read_parquet(data / "ulb.parquet")
    second_day = table["Time"] >= 86_400
    scores = replayed(table, ULB + extra)["score"]
    return float(average_precision_score(table["Class"][second_day], scores[second_day]))


def claims(data: Path, configuration: str, year: int = 1996) -> int:
    """Return the savings in `year`, with its labels withheld."""
    table = pd.read_parquet(data / "carclaims.parquet").query("Year <= @year")
    tested, fraud = table["Year"] == year, table["FraudFound"] == "Yes"
    withheld = table.assign(FraudFound=table["FraudFound"].mask(tested))
    flagged = replayed(withheld, configuration)["flagged"] & tested
    return int((flagged & fraud).sum() * MISS - flagged.sum() * INVESTIGATION)


def all_claim_fields(data: Path) -> str:
    """Return a configuration of the default model on every field but the id and the year."""
    table = pd.read_parquet(data / "carclaims.parquet")
    table = table.drop(columns=["PolicyNumber", "Year", "FraudFound"])
    numbers = [name for name in table.select_dtypes("number") if name != "RepNumber"]
    events = f"numbers = {numbers}\ncategories = {list(table.columns.drop(numbers))}\n"
    costs = f"miss = {MISS}\ninvestigation = {INVESTIGATION}\n"
    return f'[events]\n{events}[labels]\ncolumn = "FraudFound"\n[costs]\n{costs}'


def main() -> None:
    console.quiet = True
    data, chosen = Path(sys.argv[1]), sys.argv[2:] or ["handbook", "ulb", "claims", "models"]
    if "ulb" in chosen:
        print(f"ULB, second day: average precision {ulb(data):.3f}")
    if "claims" in chosen:
        texts = {"all fields": all_claim_fields(data), "example": CLAIMS_EXAMPLE.read_text()}
        for name, text in texts.items():
            savings = ", ".join(f"{year} ${claims(data, text, year):,}" for year in (1995, 1996))
            print(f"claims, {name}: {savings}", flush=True)
    if {"handbook", "models"} & set(chosen):
        others = [name for name in typing.get_args(ModelName) if name != "ensemble"]
        extra = f"[classifier]\nshadows = {others}" if "models" in chosen else ""
        for name, (precision, cards) in handbook(data, extra).items():
            print(f"handbook, {name:<32} average precision {precision:.3f}, cards {cards:.3f}")


if __name__ == "__main__":
    main()
