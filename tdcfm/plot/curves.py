"""Curves: a solver's history, and the speed of bodies with momentum."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tdcfm.plot.agents import (
    Crowds,
    Solved,
    affordable,
    array,
    crowds_of,
    lone,
    sample,
    solutions_of,
)
from tdcfm.plot.panels import legend, line_panel, new_panels, title
from tdcfm.plot.view import CROWD, SOURCE, TARGET, colours_of
from tdcfm.solution import Paths, Solution

MOST_PANELS = 16
UNDRAWN = ("stage", "leg", "gap_")  # a record's place, and the parts of its gap
WHOLE = ("gap", "control_cost")  # of the solution, whichever direction was last trained
PHASES = {"warm-up": CROWD, "forward": TARGET, "backward": SOURCE}


def training(solution: Solution) -> Figure:
    """A curve for each figure in `solution.history`, against the round that recorded it."""
    history = lone(solution).history
    recorded = dict.fromkeys(
        name for record in history for name in record if not name.startswith(UNDRAWN)
    )
    names = sorted(recorded, key=lambda name: name != "gap")[:MOST_PANELS]
    figure, panels = new_panels(len(names) or 1, 0.7, largest=(3.2, 2.2))
    if not names:
        panels[0].set_axis_off()
        figure.text(0.5, 0.5, "The solver recorded no history.", ha="center")
    phases, curves = _phases(history), {}
    legs = np.array([record.get("leg", 1) for record in history])
    for ax, name in zip(panels, names, strict=False):
        values = np.array([record.get(name, math.nan) for record in history], dtype=float)
        for phase, colour in PHASES.items():
            chosen = phase == "warm-up" if name in WHOLE else phases == phase
            (rounds,) = np.nonzero(chosen & ~np.isnan(values))
            if len(rounds):
                style = ".-" if len(rounds) < 60 else "-"
                breaks = np.flatnonzero(np.diff(legs[rounds])) + 1
                points = np.insert([rounds + 1, values[rounds]], breaks, np.nan, axis=1)
                (line,) = ax.plot(*points, style, color="0.3" if name in WHOLE else colour)
                if name not in WHOLE:
                    curves[phase], keyed = line, ax
        text = "gap (nats)" if name == "gap" else name.replace("_", " ")
        title(ax, text, fontsize="medium", parse_math=False)
        for start in np.flatnonzero(np.diff(legs)):
            ax.axvline(start + 1.5, color="0.8", linewidth=0.8, zorder=0)  # a new leg
        ax.set(xlabel="round", xlim=(0.5, len(history) + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        finite = values[np.isfinite(values)]
        if len(finite) and 0 < 30 * finite.min() < finite.max():
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
    if len(curves) > 1:
        keyed.legend([*curves.values()], [*curves], fontsize="small")
    return figure


def speed(
    solution: Solved, paths: Paths | Crowds | None = None, *, seed: int = 0, ax: Any = None
) -> Figure:
    """The speed of bodies with momentum against time: the median, and the middle 90% of them."""
    solutions = solutions_of(solution)
    if not any(each.problem.dynamics.positions for each in solutions.values()):
        raise ValueError("only SecondOrder agents have a speed; plot.velocity draws the flow")
    crowds = crowds_of(paths or sample(solution, affordable(solution, 500), seed))
    figure, ax = line_panel(ax, xlabel="t", ylabel="speed")
    marks = []
    for name, each in solutions.items():
        if positions := each.problem.dynamics.positions:
            t, speeds = array(crowds[name].t), array(crowds[name].x[..., positions:].norm(dim=-1))
            low, median, high = np.quantile(speeds, [0.05, 0.5, 0.95], 1)
            colour = colours_of(solutions)[name]
            ax.fill_between(t, low, high, color=colour, alpha=0.2, linewidth=0)
            ax.plot(t, median, color=colour)
            marks.append((name or "median", {"color": colour, "marker": "", "linestyle": "-"}))
    ax.set_ylim(bottom=0)
    legend(ax, [*marks, ("middle 90%", {"color": "0.8", "marker": "s"})])
    return figure


def _phases(history: list[dict[str, float]]) -> np.ndarray:
    """A stage of IPF trains forward in its first half and backward in its second."""
    stages = np.array([record.get("stage", 0) for record in history])
    halves = np.diff(stages, prepend=0) == 0.5
    return np.select([~halves, stages % 1 > 0], ["warm-up", "forward"], "backward")
