"""The figures of a backtest, each drawn from its results."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from dataflows.alerts.wording import figure
from oddwatch.backtest.comparison import DISTANCE
from oddwatch.backtest.summary import FIGURES
from oddwatch.report.drawing import FIXED, FLAGGED, INK, ORDINARY, PALETTE, Drawing, drawing, label

Results = dict[str, Any]
_PLAIN = FuncFormatter(lambda value, _: figure(value))
_MOST_BARS, _MOST_PANELS = 12, 9


def _ranked(models: Results) -> Iterator[tuple[Results, dict[str, Any]]]:
    """Yield each model that gives scores, with the line style that it has throughout the page."""
    for i, name in enumerate(name for name in models if "curves" in models[name]):
        colour = ORDINARY if name == DISTANCE else PALETTE[i % len(PALETTE)]
        dashes = "-" if i < len(PALETTE) else "--"
        yield models[name], {"label": label(name), "color": colour, "linestyle": dashes}


def _legend(made: Drawing) -> None:
    handles, labels = made.axes[0].get_legend_handles_labels()
    made.figure.legend(handles, labels, loc="outside lower center", ncols=5)


def _colours(values: Iterable[float]) -> list[str]:
    return [FLAGGED if value > 0 else FIXED for value in values]


def curves(models: Results) -> str:
    with drawing(3, height=3.6) as made:
        precision, gain, calibration = made.axes
        for model, style in _ranked(models):
            precision.plot(model["curves"]["recall"], model["curves"]["precision"], **style)
            gain.plot(model["curves"]["share"], model["curves"]["recall"], **style)
            if "calibration" in model:
                calibration.plot(*model["calibration"].values(), marker=".", **style)
        precision.set(title="Precision and recall", xlabel="recall", ylabel="precision")
        precision.set(xlim=(0, 1), ylim=(0, 1.02))
        gain.set(title="Cumulative gain", xlabel="share of events reviewed", ylabel="fraud found")
        gain.set(xscale="log", xlim=(1e-4, 1), ylim=(0, 1.02))
        gain.plot(shares := np.geomspace(1e-4, 1), shares, color=INK, linewidth=0.6, linestyle=":")
        gain.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        calibration.plot([0, 1], [0, 1], color=INK, linewidth=0.6, linestyle=":")
        calibration.set(
            title="Calibration", xlabel="predicted probability", ylabel="share that was fraud"
        )
        _legend(made)
    return made.image


def over_folds(models: Results, folds: list[Results]) -> str:
    keys = [key for key in FIGURES if key != "roc_auc" and key in models[DISTANCE]["folds"]]
    names = [fold["start"][:10] if fold["start"] else str(i) for i, fold in enumerate(folds, 1)]
    with drawing(len(keys), height=3.2) as made:
        for axes, key in zip(made.axes, keys, strict=True):
            for model, style in _ranked(models):
                axes.plot(model["folds"][key], marker=".", **style)
            axes.set_xticks(range(len(folds)), names, rotation=30 if folds[0]["start"] else 0)
            axes.set(title=FIGURES[key][0])
            axes.yaxis.set_major_formatter(_PLAIN)
        _legend(made)
    return made.image


def operating(advice: Results) -> str:
    with drawing(1 + ("by_budget" in advice)) as made:
        for axes, key in zip(made.axes, ("threshold", "budget"), strict=False):
            curve = advice[f"by_{key}"]
            across = curve.get("thresholds", np.arange(len(curve["chosen_on"])) + 1)
            highest = 0
            for part, colour in (("chosen_on", ORDINARY), ("judged_on", FIXED)):
                savings, words = curve[part] / advice[part] * 1000, part.replace("_", " ")
                axes.plot(across, savings, color=colour, label=f"the events it was {words}")
                highest = max(highest, savings.max())
            if chosen := (advice["tried"] or advice)[key]:
                axes.axvline(chosen, color=FLAGGED, linestyle="--", linewidth=1)
            axes.set(title=f"Savings by {key}", ylabel="for each 1,000 events")
            if highest > 0:
                axes.set(ylim=(-0.2 * highest, 1.1 * highest))
        made.axes[0].set(xscale="log", xlabel="probability of fraud")
        made.axes[0].xaxis.set_major_formatter(_PLAIN)
        for axes in made.axes[1:]:
            axes.set(xlabel="reviews a day")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _legend(made)
    return made.image


def bars(panels: dict[str, dict[str, float]]) -> str:
    """Draw a bar chart of named values for each title, three to a row."""
    panels = dict([*panels.items()][:_MOST_PANELS])
    columns, longest = min(3, len(panels)), min(_MOST_BARS, max(map(len, panels.values())))
    rows = -(-len(panels) // columns)
    with drawing(columns, rows, height=rows * (0.7 + 0.2 * longest)) as made:
        for axes, (title, values) in zip(made.axes, panels.items(), strict=False):
            names, sizes = zip(*[*values.items()][:_MOST_BARS], strict=True)
            axes.barh(range(len(names)), sizes, color=_colours(sizes))
            axes.set_yticks(range(len(names)), map(label, names), fontsize=8)
            axes.set(title=label(title), ylim=(longest - 0.4, -0.6))
        for axes in made.axes[len(panels) :]:
            axes.remove()
    return made.image


def hinton(network: Results) -> str:
    """Draw a Hinton diagram: each weight is a square, with its size as area and sign as colour."""
    strongest = np.argsort(-np.abs(network["hidden"]).sum(axis=1))[:20]
    weights = np.vstack([network["hidden"][strongest], network["output"]])
    with drawing(height=0.8 + 0.24 * len(weights)) as made:
        (axes,) = made.axes
        rows, units = np.indices(weights.shape)
        sizes = 200 * np.abs(weights) / np.abs(weights).max()
        axes.scatter(units, rows, sizes, _colours(weights.ravel()), marker="s", linewidths=0)
        names = [label(network["inputs"][i]) for i in strongest]
        axes.set_yticks(range(len(weights)), [*names, "to the output"], fontsize=8)
        axes.set_xticks(range(weights.shape[1]), map(str, range(1, weights.shape[1] + 1)))
        axes.axhline(len(weights) - 1.5, color=INK, linewidth=0.6)
        axes.set(xlabel="hidden unit", ylim=(len(weights) - 0.4, -0.6))
    return made.image


def tree(root: Results) -> str:
    """Draw a decision tree from left to right, with "yes" above "no"."""
    boxes: list[tuple[int, float, Results]] = []
    branches: list[tuple[int, float, float, str]] = []

    def placed(node: Results, depth: int) -> float:
        if "test" in node:
            heights = {answer: placed(node[answer], depth + 1) for answer in ("yes", "no")}
            height = sum(heights.values()) / 2
            branches.extend((depth, height, end, answer) for answer, end in heights.items())
        else:
            height = sum("test" not in box for _, _, box in boxes)
        boxes.append((depth, height, node))
        return height

    placed(root, 0)
    deepest, leaves = max(box[0] for box in boxes), max(box[1] for box in boxes) + 1
    with drawing(height=0.6 + 0.55 * leaves, width=max(9.6, 1.7 * (deepest + 1))) as made:
        (axes,) = made.axes
        for depth, start, end, answer in branches:
            axes.plot([depth, depth, depth + 1], [start, end, end], color=ORDINARY, linewidth=1)
            at, shift = (depth, end), (3, 3 if answer == "no" else -9)
            axes.annotate(answer, at, shift, textcoords="offset points", fontsize=7, color=INK)
        for depth, height, node in boxes:
            text = f"{node['fraud_share']:.1%} fraud\nof {node['events']:,}"
            colour = "#f6c9c2" if node["flagged"] else "#eef1f5"
            if "test" in node:
                lines = re.split(r" (?=[>=]=? )", node["test"], maxsplit=1)
                text, colour = "\n".join(map(label, lines)), "white"
            frame = {"facecolor": colour, "edgecolor": ORDINARY}
            axes.text(depth, height, text, ha="center", va="center", fontsize=8, bbox=frame)
        axes.set(xlim=(-0.6, deepest + 0.5), ylim=(leaves - 0.4, -0.6))
        axes.set_axis_off()
    return made.image


def kinds(found: list[Results]) -> str:
    """Draw a bar for each trait of each kind of fraud."""
    columns = min(3, len(found))
    rows = -(-len(found) // columns)
    with drawing(columns, rows, height=3.1 * rows) as made:
        for number, (axes, kind) in enumerate(zip(made.axes, found, strict=False), 1):
            effects = [trait["effect"] for trait in kind["traits"]]
            axes.bar(range(len(effects)), effects, color=_colours(effects))
            names = [label(trait["variable"]) for trait in kind["traits"]]
            axes.set_xticks(range(len(names)), names, rotation=50, ha="right", fontsize=7)
            axes.set(title=f"Kind {number}", ylim=(-1, 1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        for axes in made.axes[len(found) :]:
            axes.remove()
    return made.image
