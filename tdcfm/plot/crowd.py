"""Pictures of agents: the problem, the paths, and the crowd at the end."""

from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from tdcfm.plot.curves import line_panel
from tdcfm.plot.scenery import draw_cost, draw_obstacles
from tdcfm.plot.view import (
    CROWD,
    SOURCE,
    TARGET,
    TIME_COLOURS,
    Axes,
    View,
    affordable,
    array,
    dots,
    legend,
    sample,
)
from tdcfm.problem import Problem
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_positive

COLOUR_BANDS = 24  # along a path
MOST_CORNERS = 400_000  # of all drawn paths together


def setup(problem: Problem | Solution, *, axes: Axes = None, ax: Any = None) -> Figure:
    """The source, the target, the obstacles and any state cost. It needs no solution.

    >>> import tdcfm
    >>> figure = setup(tdcfm.presets.vneck())
    """
    problem = problem.problem if isinstance(problem, Solution) else problem
    view = View.of(problem, axes=axes)
    figure, (ax,) = view.panels(ax=ax)
    if (shading := draw_cost(ax, view)) is not None:
        figure.colorbar(shading, ax=ax, label="state cost", shrink=0.8)
    draw_obstacles(ax, view)
    dots(ax, view.place(0.0, view.source), SOURCE, label="source")
    dots(ax, view.place(problem.horizon, view.target), TARGET, label="target")
    legend(ax)
    return figure


def paths(
    solution: Solution,
    paths: Paths | None = None,
    *,
    radius: float | None = None,
    n: int = 150,
    noise: bool = True,
    seed: int = 0,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """n forward and n backward paths over the obstacles, coloured by time; on `ax`, forward only.

    Given `paths`, such as a swarm's, it draws those, with bodies of `radius` at both ends.
    """
    if paths is not None:
        shown = {"": paths}
    else:
        shown = {"forward": sample(solution, n, seed, noise=noise)}
        if ax is None:
            back = sample(solution.reversed(), n, seed, noise=noise)
            shown["backward"] = Paths(solution.problem.horizon - back.t, back.x)
    view = View.of(solution.problem, list(shown.values()), axes)
    figure, panels = view.panels(len(shown), ax)
    for panel, (title, each) in zip(panels, shown.items(), strict=True):
        draw_cost(panel, view)
        draw_obstacles(panel, view)
        t, points = array(each.t), view.place(each.t, each.x)
        lines = _draw_lines(panel, t, points)
        for end in (0, -1):
            colour = SOURCE if t[end] == t.min() else TARGET
            draw_bodies(panel, view, points[end], colour, radius)
        panel.set_title(title)
    figure.colorbar(lines, ax=panels, label="t", shrink=0.7).solids.set_alpha(1)  # type: ignore
    return figure


def final(
    solution: Solution,
    paths: Paths | None = None,
    *,
    n: int | None = None,
    seed: int = 0,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """Where n fresh agents, or the given `paths`, end up, over samples of the target."""
    horizon = solution.problem.horizon
    paths = paths or sample(solution, n or affordable(solution, 2000), seed, [horizon])
    view = View.of(solution.problem, [Paths(paths.t[-1:], paths.x[-1:])], axes)
    if solution.problem.dim == 1:
        figure, ax = line_panel(ax, xlabel="x", ylabel="density")
        ends = array(paths.x[-1, :, 0])
        ends = ends[(view.low[1] <= ends) & (ends <= view.high[1])]
        edges = np.histogram_bin_edges(np.append(ends, view.target), 60)
        ax.hist(view.target[:, 0], edges, density=True, color=TARGET, alpha=0.5, label="target")
        if len(ends):
            ax.hist(ends, edges, density=True, color=CROWD, histtype="step", label="final crowd")
    else:
        view = view.around(array(paths.x[-1]))
        figure, (ax,) = view.panels(ax=ax)
        draw_obstacles(ax, view, horizon)
        dots(ax, view.place(horizon, view.target), TARGET, label="target", markersize=5, alpha=0.25)
        dots(ax, view.place(horizon, paths.x[-1, : n or 2000]), CROWD, label="final crowd")
    legend(ax)
    return figure


def draw_bodies(ax: Any, view: View, points: np.ndarray, colour: str, radius: float | None) -> Any:
    """Discs of their true size where the picture is to scale, and dots otherwise."""
    if radius is None or view.solid or view.problem.dim == 1:
        return dots(ax, points, colour, markersize=3 if radius is None else 5, alpha=0.8)
    width = 2 * as_positive(radius, "radius")
    discs = EllipseCollection(
        width, width, 0, units="xy", offsets=points, offset_transform=ax.transData,
        facecolors=colour, linewidths=0, zorder=4,
    )  # fmt: skip
    return ax.add_collection(discs, autolim=False)


def _draw_lines(ax: Any, t: np.ndarray, points: np.ndarray) -> Any:
    """Each path in a few pieces of one colour, which draws far faster than a piece a step."""
    points = points[:, :: 1 + points[..., 0].size // MOST_CORNERS]
    cuts = np.unique(np.linspace(0, len(t) - 1, COLOUR_BANDS + 1).astype(int))
    bands = list(zip(cuts[:-1], cuts[1:] + 1, strict=True))
    pieces = [piece for first, last in bands for piece in points[first:last].swapaxes(0, 1)]
    lines = (Line3DCollection if points.shape[-1] == 3 else LineCollection)(
        pieces, cmap=TIME_COLOURS, norm=Normalize(t.min(), t.max()), linewidths=0.7, zorder=3,
        alpha=float(np.clip(60 / points.shape[1], 0.15, 0.9)),
    )  # fmt: skip
    lines.set_array(np.repeat([t[first:last].mean() for first, last in bands], points.shape[1]))
    return ax.add_collection(lines, autolim=False)
