"""Pictures of agents: the problem, the paths, and the crowd at the end."""

from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from tdcfm.plot.panels import colour_bar, dots, legend, line_panel, title
from tdcfm.plot.scenery import draw_cost, draw_obstacles, state_costs
from tdcfm.plot.view import (
    CROWD,
    SOURCE,
    TARGET,
    TIME_COLOURS,
    WAYPOINT,
    Axes,
    View,
    affordable,
    array,
    sample,
)
from tdcfm.problem import Problem
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_positive

PATHS = 150  # in a picture, by default
COLOUR_BANDS = 24  # along a path
FEW_POINTS = 256  # of an end, which are then drawn larger
MOST_CORNERS = 400_000  # of all drawn paths together


def setup(problem: Problem | Solution, *, axes: Axes = None, ax: Any = None) -> Figure:
    """The ends and waypoints, the obstacles and any state cost. It needs no solution.

    >>> import tdcfm
    >>> figure = setup(tdcfm.presets.vneck())
    """
    problem = problem.problem if isinstance(problem, Solution) else problem
    view = View.of(problem, axes=axes)
    figure, (ax,) = view.panels(ax=ax, bar=bool(state_costs(view)))
    if (shading := draw_cost(ax, view)) is not None:
        colour_bar([ax], shading, "state cost")
    draw_obstacles(ax, view)
    for index in range(len(view.ends)):
        draw_end(ax, view, index)
    legend(ax)
    return figure


def paths(
    solution: Solution,
    paths: Paths | None = None,
    *,
    radius: float | None = None,
    n: int = PATHS,
    noise: bool = True,
    seed: int = 0,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """n forward and n backward paths over the obstacles, coloured by time; on `ax`, forward only.

    Given `paths`, such as a swarm's, it draws those, with bodies of `radius` at both ends.
    """
    if paths is not None:
        return draw_paths(solution.problem, {"": paths}, radius, axes, ax)
    shown = {"forward": sample(solution, n, seed, noise=noise)}
    if ax is None:
        shown["backward"] = backward_paths(solution, n, seed, noise)
    return draw_paths(solution.problem, shown, radius, axes, ax)


def backward_paths(solution: Solution, n: int, seed: int, noise: bool = True) -> Paths:
    """Paths from the target to the source, on the forward clock."""
    back = sample(solution.reversed(), n, seed, noise=noise)
    return Paths(solution.problem.horizon - back.t, back.x)


def draw_paths(
    problem: Problem,
    shown: dict[str, Paths],
    radius: float | None = None,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """A titled panel for each set of paths."""
    view = View.of(problem, list(shown.values()), axes)
    figure, panels = view.panels(len(shown), ax, bar=True)
    for panel, (name, each) in zip(panels, shown.items(), strict=True):
        draw_cost(panel, view)
        draw_obstacles(panel, view)
        t, points = array(each.t), view.place(each.t, each.x)
        lines = _draw_lines(panel, t, points)
        for index in range(1, len(view.ends) - 1):
            draw_end(panel, view, index, alpha=0.3)
        for end in (0, -1):
            colour = SOURCE if t[end] == t.min() else TARGET
            draw_bodies(panel, view, points[end], colour, radius)
        title(panel, name)
    colour_bar(panels, lines, "t").solids.set_alpha(1)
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
        edges = np.histogram_bin_edges(np.append(ends, view.ends[-1]), 60)
        ax.hist(view.ends[-1][:, 0], edges, density=True, color=TARGET, alpha=0.5, label="target")
        if len(ends):
            ax.hist(ends, edges, density=True, color=CROWD, histtype="step", label="final crowd")
    else:
        view = view.around(array(paths.x[-1]))
        figure, (ax,) = view.panels(ax=ax)
        draw_obstacles(ax, view, horizon)
        draw_end(ax, view, len(view.ends) - 1, grow=2, alpha=0.3)
        dots(ax, view.place(horizon, paths.x[-1, : n or 2000]), CROWD, label="final crowd")
    legend(ax)
    return figure


def draw_end(ax: Any, view: View, index: int, grow: float = 1, alpha: float = 0.6) -> Any:
    """Draw one of the problem's constraints. Where it has few points, areas show their shares."""
    time, last = view.problem.constraints[index].time, len(view.ends) - 1
    name, colour = {0: ("source", SOURCE), last: ("target", TARGET)}.get(
        index, ("waypoints" if index == 1 else "", WAYPOINT)
    )
    points, counts = np.unique(view.place(time, view.ends[index]), axis=0, return_counts=True)
    size = 2.5 if len(points) > FEW_POINTS else np.clip(40 / len(points) ** 0.5, 3, 8)
    areas = (grow * size) ** 2 * (counts / counts.max() if len(points) <= FEW_POINTS else 1)
    style = {"depthshade": False} if view.solid else {}
    return ax.scatter(
        *points.T, s=areas, color=colour, label=name, alpha=alpha, linewidths=0, zorder=3.5, **style
    )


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
