"""The results in a few lines."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table
from rich.text import Text

from oddwatch.console.terminal import printable

_FIGURES = {
    "average_precision": ("Average precision", "{:.4f}"),
    "roc_auc": ("ROC AUC", "{:.4f}"),
    "card_precision": ("Card precision", "{:.4f}"),
    "savings": ("Savings", "{:,.0f}"),
}


def sentences(results: dict[str, Any]) -> Iterator[str]:
    best, models, advice = results["best"], results["models"], results["advice"]
    own, caught = models[best], models[best]["confusion"]["caught"]
    key, figure = (
        ("savings", "saved most") if "savings" in own else ("average_precision", "ranked best")
    )
    yield (
        f"{best} {figure}: {_FIGURES[key][1].format(own[key].value)}. It caught {caught:,} of "
        f"{results['frauds']:,} frauds, with {own['confusion']['false_alarms']:,} false alarms."
    )
    level = [d["against"] for d in results["differences"] if key in d and not d[key].p_value < 0.05]
    if level:
        yield f"Its lead could be chance against: {', '.join(level)}."
    if advice:
        yield (
            f"On events that they were not chosen on, the recommended settings saved "
            f"{advice['savings'].value:,.0f}; {advice['model']} as configured saved "
            f"{advice['savings_unchanged'].value:,.0f}."
        )
    elif key != "savings":
        yield "Set [costs] to see savings, and to get a threshold and a budget recommended."
    if results["explanation"] is None:
        yield "There are too few early examples to explain the models by."


def table(results: dict[str, Any]) -> Table:
    shown = {key: own for key, own in _FIGURES.items() if key in results["models"][results["best"]]}
    rows = Table("Model", box=None, pad_edge=False)
    for title, _ in shown.values():
        rows.add_column(title, justify="right")
    for name, own in results["models"].items():
        figures = (
            form.format(own[key].value) if key in own else "" for key, (_, form) in shown.items()
        )
        rows.add_row(Text(printable(name)), *figures)
    return rows
