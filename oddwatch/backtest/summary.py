"""Summarises a backtest in a few sentences and a table."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table
from rich.text import Text

from oddwatch.console.terminal import printable

FIGURES = {
    "average_precision": ("Average precision", "{:.4f}"),
    "roc_auc": ("ROC AUC", "{:.4f}"),
    "card_precision": ("Card precision", "{:.4f}"),
    "savings": ("Savings", "{:,.0f}"),
}


def sentences(results: dict[str, Any]) -> Iterator[str]:
    best, models, advice = results["best"], results["models"], results["advice"]
    model, confusion = models[best], models[best]["confusion"]
    key = "savings" if "savings" in model else "average_precision"
    verb = "saved most" if key == "savings" else "ranked best"
    yield (
        f"{best} {verb}: {FIGURES[key][1].format(model[key].value)}. "
        f"It caught {confusion['caught']:,} of {results['frauds']:,} frauds, "
        f"with {confusion['false_alarms']:,} false alarms."
    )
    level = [d["against"] for d in results["differences"] if key in d and not d[key].p_value < 0.05]
    if level:
        yield f"Its lead could be chance against: {', '.join(level)}."
    if advice and advice["change"]:
        yield (
            f"On events that they were not chosen on, the recommended settings saved "
            f"{advice['savings'].value:,.0f}, and the configured ones "
            f"{advice['savings_unchanged'].value:,.0f}."
        )
    elif advice:
        yield (
            f"No change is recommended. On held-out events, the configured settings saved "
            f"{advice['savings_unchanged'].value:,.0f}, and the best ones found on the others "
            f"{advice['tried']['savings'].value:,.0f}."
        )
    elif key != "savings":
        yield "Set [costs] to see savings, and to get a threshold and a budget recommended."
    if results["explanation"] is None:
        yield "There are too few early examples to explain the models by."


def table(results: dict[str, Any]) -> Table:
    keys = [key for key in FIGURES if key in results["models"][results["best"]]]
    rows = Table("Model", box=None, pad_edge=False)
    for key in keys:
        cutoff = f"@{results['top']}" if key == "card_precision" else ""
        rows.add_column(FIGURES[key][0] + cutoff, justify="right")
    for name, model in results["models"].items():
        figures = (FIGURES[key][1].format(model[key].value) if key in model else "" for key in keys)
        rows.add_row(Text(printable(name)), *figures)
    return rows
