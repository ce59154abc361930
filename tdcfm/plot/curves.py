"""Plain curves."""

import math
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdcfm.plot.view import CROWD, SOURCE, TARGET
from tdcfm.solution import Solution

MOST_PANELS = 16
PHASES = {"start": CROWD, "forward": TARGET, "backward": SOURCE}


def training(solution: Solution) -> Figure:
    """A curve for each figure in `solution.history`, against the round that recorded it."""
    history = solution.history
    names = list(dict.fromkeys(name for record in history for name in record))
    names = [name for name in names if name != "stage"][:MOST_PANELS]
    phases = np.array([_phase(record.get("stage")) for record in history])
    curves: dict[str, Any] = {}
    columns = max(1, math.ceil(math.sqrt(len(names))))
    rows = max(1, math.ceil(len(names) / columns))
    figure = pyplot.figure(figsize=(3.3 * columns + 0.5, 2.4 * rows + 0.3), layout="constrained")
    if not names:
        figure.text(0.5, 0.5, "The solver recorded no history.", ha="center")
    for index, name in enumerate(names):
        ax = figure.add_subplot(rows, columns, index + 1, xlabel="round")
        values = np.array([record.get(name, math.nan) for record in history], dtype=float)
        for phase, colour in PHASES.items():
            (rounds,) = np.nonzero((phases == phase) & ~np.isnan(values))
            if len(rounds):
                style = ".-" if len(rounds) < 60 else "-"
                (curves[phase],) = ax.plot(rounds + 1, values[rounds], style, color=colour)
        ax.set_title(name.replace("_", " "), fontsize="medium", parse_math=False)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        finite = values[np.isfinite(values)]
        if len(finite) and 0 < 30 * finite.min() < finite.max():
            ax.set_yscale("log")
    if len(curves) > 1:
        figure.legend(
            [*curves.values()], [*curves], loc="outside upper center", ncols=3, frameon=False
        )
    return figure


def _phase(stage: float | None) -> str:
    """Each stage trains forward in its first half and backward in its second."""
    return "start" if not stage else "forward" if stage % 1 else "backward"


def line_panel(ax: Any, **labels: str) -> tuple[Figure, Any]:
    """A labelled panel for curves: `ax`, or a new one."""
    ax = ax or pyplot.figure(figsize=(7, 4), layout="constrained").add_subplot()
    ax.set(**labels)
    return ax.get_figure(), ax
