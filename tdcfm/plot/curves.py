"""Plain curves."""

import math
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdcfm.plot.view import CROWD
from tdcfm.solution import Solution

MOST_PANELS = 16


def training(solution: Solution) -> Figure:
    """A curve for each figure in `solution.history`, against the round that recorded it."""
    history = solution.history
    names = list(dict.fromkeys(name for record in history for name in record))[:MOST_PANELS]
    columns = max(1, math.ceil(math.sqrt(len(names))))
    rows = max(1, math.ceil(len(names) / columns))
    figure = pyplot.figure(figsize=(3.3 * columns + 0.5, 2.4 * rows + 0.3), layout="constrained")
    if not names:
        figure.text(0.5, 0.5, "The solver recorded no history.", ha="center")
    for index, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, index + 1, xlabel="round")
        points = [(k, record[name]) for k, record in enumerate(history, 1) if name in record]
        rounds, values = np.array(points, dtype=float).T
        ax.plot(rounds, values, color=CROWD, marker="." if len(points) < 60 else "", linewidth=1)
        ax.set_title(name.replace("_", " "), fontsize="medium", parse_math=False)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        finite = values[np.isfinite(values)]
        if len(finite) and 0 < 30 * finite.min() < finite.max():
            ax.set_yscale("log")
    return figure


def line_panel(ax: Any, **labels: str) -> tuple[Figure, Any]:
    """A labelled panel for curves: `ax`, or a new one."""
    ax = ax or pyplot.figure(figsize=(7, 4), layout="constrained").add_subplot()
    ax.set(**labels)
    return ax.get_figure(), ax
