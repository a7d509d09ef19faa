"""Draws figures with Matplotlib, as images that a page can hold."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from markupsafe import Markup
from matplotlib.figure import Figure

from dataflows.privacy.card_numbers import masked
from detectors.arrays import Ints

INK, ORDINARY, FLAGGED, WARNED, FIXED = "#1c2430", "#8fa3ba", "#c8321f", "#e39a1e", "#1f5fbf"
PALETTE = (FIXED, FLAGGED, "#2b8a5c", WARNED, "#7b4fb5", "#1a9aa8", "#b5568c", "#6b7a1f")
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a dollar sign in a name is text
    "svg.fonttype": "none",
    "svg.hashsalt": "oddwatch",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#5b6675",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.prop_cycle": cycler(color=PALETTE),
    "legend.frameon": False,
}
_LONGEST_LABEL = 32


@dataclass
class Drawing:
    """A figure and its flat array of axes. After the block, `image` is a data URL."""

    figure: Figure
    axes: Any
    image: str = ""


@contextmanager
def drawing(
    columns: int = 1, rows: int = 1, height: float = 3.4, width: float = 9.6
) -> Iterator[Drawing]:
    """Yield a figure to draw on. Sizes are in inches, and a page is 9.6 wide."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure((width, height), layout="constrained")
        yield (plot := Drawing(figure, figure.subplots(rows, columns, squeeze=False).ravel()))
        figure.savefig(file := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    plot.image = Markup(f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}")


def label(text: str) -> str:
    """Mask and shorten a user's text for drawing."""
    text = "".join(c if c.isprintable() else "�" for c in masked(text))
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def some(rows: Ints, most: int = 4000) -> Ints:
    """Return a random sample of at most `most` rows, the same on every run."""
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)
