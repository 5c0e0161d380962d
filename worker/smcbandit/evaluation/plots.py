"""One look for every plot."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smcbandit.arrays import Floats, Ints


@contextmanager
def style() -> Iterator[None]:
    settings: dict[Any, Any] = {
        "text.parse_math": False,  # an arm may be named "$5 off $50"
        "svg.fonttype": "none",  # so that the reader's browser finds fonts for any script
        "svg.hashsalt": "smcbandit",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "legend.frameon": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


@contextmanager
def panels(title: str, rows: int = 1, columns: int = 1) -> Iterator[tuple[Figure, list[Axes]]]:
    with style():
        figure = Figure(figsize=(9, 1.6 + 2.4 * rows), layout="constrained")
        figure.suptitle(title, x=0.01, horizontalalignment="left", fontweight="bold")
        yield figure, list(figure.subplots(rows, columns, squeeze=False, sharex=True).flat)


def plot_means(axes: Axes, steps: Ints, curves: Mapping[str, Floats], colours: list[str]) -> None:
    """Each curve is (runs, steps). `colours` lists all names, so that each keeps its colour."""
    for name, runs in curves.items():
        mean, error, colour = runs.mean(axis=0), standard_error(runs), f"C{colours.index(name)}"
        axes.plot(steps, mean, label=name, color=colour)
        axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
    axes.legend()


def standard_error(runs: Floats) -> Floats:
    """Of the mean over the first axis."""
    error: Floats = runs.std(axis=0, ddof=1) / np.sqrt(len(runs))
    return error
