"""Draws the figures about outlying rows."""

from typing import Any

import numpy as np
from matplotlib.patches import Ellipse
from matplotlib.ticker import FuncFormatter, NullFormatter
from scipy.special import chdtr, chdtri

from dataflows.alerts.wording import figure
from detectors.arrays import Floats, Ints
from detectors.robust.cutoff import TAIL, fixed_cutoff
from detectors.robust.screening import Screening
from detectors.robust.standardise import centre_and_scale
from oddwatch.report.drawing import FIXED, FLAGGED, ORDINARY, WARNED, drawing, label, some

MOST_STRIPS = 24
_PLAIN = FuncFormatter(lambda value, _: figure(value))


def _kinds(screening: Screening) -> list[tuple[Ints, str, str]]:
    beyond = (screening.distances > screening.fixed_cutoff) & ~screening.outliers
    return [
        (some(np.flatnonzero(~beyond & ~screening.outliers)), ORDINARY, "ordinary"),
        (some(np.flatnonzero(beyond), 1000), WARNED, "beyond the fixed cutoff only"),
        (some(np.flatnonzero(screening.outliers), 1000), FLAGGED, "flagged"),
    ]


def _dots(axes: Any, x: Floats, y: Floats, colour: str, **style: Any) -> None:
    size = style.pop("s", 16 if len(x) < 300 else 6)
    axes.scatter(x, y, size, colour, linewidths=0, alpha=0.75, rasterized=len(x) > 300, **style)


def _ranks(n: int) -> Ints:
    """Choose ranks to draw: evenly spaced, and more densely towards the largest."""
    return np.unique(np.append(np.linspace(0, n - 1, 600), n - np.geomspace(1, n, 600)).astype(int))


def chi_square_plots(screening: Screening) -> str:
    ordered, p, trimmed = np.sort(screening.distances), len(screening.values), screening.trimmed()
    rest = f"Without the {trimmed:,} farthest" if trimmed else "Nothing needs trimming"
    panels = (len(ordered), "All rows"), (len(ordered) - trimmed, rest)
    with drawing(2) as plot:
        for axes, (n, title) in zip(plot.axes, panels, strict=True):
            ranks = _ranks(n)
            expected, cut = chdtri(p, 1 - (ranks + 0.5) / n), ranks >= len(ordered) - trimmed
            axes.plot(expected[[0, -1]], expected[[0, -1]], color=FIXED, linewidth=1)
            _dots(axes, expected[~cut], ordered[ranks[~cut]], ORDINARY)
            _dots(axes, expected[cut], ordered[ranks[cut]], FLAGGED)
            axes.set(title=title, xlabel="chi-square quantile", ylabel="squared robust distance")
    return plot.image


def distribution(screening: Screening) -> str:
    ordered, p = np.sort(screening.distances), len(screening.values)
    cutoffs = [("fixed", screening.fixed_cutoff, FIXED, "--")]
    if np.isfinite(screening.adaptive_cutoff):
        cutoffs.append(("adaptive", screening.adaptive_cutoff, FLAGGED, ":"))
    reach = 1.6 * max(cutoff for _, cutoff, _, _ in cutoffs)
    grid = np.linspace(0, reach, 400)
    observed = ordered.searchsorted(grid, side="right") / len(ordered)
    with drawing(2) as plot:
        for axes in plot.axes:
            axes.plot(grid, chdtr(p, grid), color=ORDINARY, linewidth=3, label="chi-square")
            axes.step(grid, observed, color="black", linewidth=1, where="post", label="this table")
            for name, cutoff, colour, style in cutoffs:
                legend = f"{name} cutoff, {cutoff:.1f}"
                axes.axvline(cutoff, color=colour, linestyle=style, label=legend)
            axes.set(xlabel="squared robust distance", ylabel="share of rows within it")
        plot.axes[0].set(title="The whole distribution", xlim=(0, reach))
        plot.axes[0].legend(loc="lower right")
        start = fixed_cutoff(0.1, p)
        lowest = min(0.9, float(np.interp(start, grid, observed)))
        plot.axes[1].set(title="Its tail", xlim=(start, reach), ylim=(lowest - 0.01, 1.005))
    return plot.image


def distances_and_projection(screening: Screening) -> str:
    """Plot classical against robust distances, and the rows on the first two robust axes."""
    classical, robust = np.sqrt(screening.classical_distances()), np.sqrt(screening.distances)
    ellipsoid, cutoff = screening.ellipsoid, screening.fixed_cutoff**0.5
    scale = np.sqrt(np.diag(ellipsoid.scatter))
    variances, directions = np.linalg.eigh(ellipsoid.scatter / np.outer(scale, scale))
    with drawing(min(2, len(scale)), height=4.2) as plot:
        left, right = plot.axes[0], plot.axes[-1]
        for rows, colour, name in _kinds(screening):
            _dots(left, classical[rows], robust[rows], colour, label=name)
            if right is not left:
                standard = np.nan_to_num(screening.values[:, rows].T - ellipsoid.location) / scale
                _dots(right, standard @ directions[:, -1], standard @ directions[:, -2], colour)
        left.axhline(cutoff, color=FIXED, linestyle="--", linewidth=1)
        left.axvline(cutoff, color=FIXED, linestyle="--", linewidth=1)
        left.set(title="Classical against robust", xlim=0, ylim=0)
        left.set(xlabel="classical distance", ylabel="robust distance")
        if right is not left:
            width, height = 2 * np.sqrt(fixed_cutoff(TAIL, 2) * variances[:-3:-1])
            right.add_patch(Ellipse((0, 0), width, height, fill=False, color=FIXED, linestyle="--"))
            right.set(title="Robust projection", xlabel="first axis", ylabel="second axis")
            reach = 8 * width  # one absurd value must not shrink the rest to a dot
            right.set_xlim(np.clip(right.get_xlim(), -reach, reach))
            right.set_ylim(np.clip(right.get_ylim(), -reach, reach))
        plot.figure.legend(loc="outside lower center", ncols=3)
    return plot.image


def strips(screening: Screening, names: tuple[str, ...]) -> str:
    """Plot each column as robust z-scores. A row has the same offset in every strip."""
    values = screening.values[:MOST_STRIPS]
    across = 0.7 * np.random.default_rng(0).random(len(screening.distances)) - 0.35
    beyond = np.log(np.maximum(screening.distances / screening.fixed_cutoff, 1))
    sizes = 12 + 25 * np.minimum(beyond, 3)
    with drawing(height=4) as plot:
        (axes,) = plot.axes
        kinds = _kinds(screening)
        for index, column in enumerate(values):
            sample = column[some(np.flatnonzero(~np.isnan(column)), 20_000)]
            centre, scale, _ = centre_and_scale(sample)
            for rows, colour, _ in kinds:
                size = sizes[rows] * (1 if len(rows) < 100 else 0.3)
                style = {"s": size} if colour == FLAGGED else {}
                _dots(axes, index + across[rows], (column[rows] - centre) / scale, colour, **style)
        axes.set_yscale("symlog", linthresh=5, linscale=2)
        ticks = [tick for size in (0, 2, 5, 10, 100, 1e4, 1e6) for tick in {size, -size}]
        lowest, highest = axes.get_ylim()
        axes.set_yticks([tick for tick in ticks if lowest <= tick <= highest])
        axes.yaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
        slanted = {"rotation": 35, "ha": "right"} if len(values) > 6 else {}
        axes.set_xticks(range(len(values)), map(label, names[:MOST_STRIPS]), **slanted)
        axes.set(ylabel="robust z-score")
    return plot.image
