"""Pictures of agents: the problem, the paths, and the crowd at the end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from tdcfm.plot.agents import (
    Crowds,
    Solved,
    Subject,
    affordable,
    array,
    crowds_of,
    finest,
    sample,
)
from tdcfm.plot.ends import KEY, SOLID_POINTS, draw_ends, end_points, group_marks, kind_of
from tdcfm.plot.framing import Axes
from tdcfm.plot.panels import colour_bar, dots, legend, line_panel, title
from tdcfm.plot.scenery import draw_cost, draw_obstacles, state_costs
from tdcfm.plot.view import CROWD, SOURCE, TARGET, TIME_COLOURS, View
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_positive

PATHS = 150  # of a group in a picture, by default
COLOUR_BANDS = 24  # along a path
MOST_CORNERS = 400_000  # of all drawn paths together


def setup(problem: Subject, *, axes: Axes = None, ax: Any = None) -> Figure:
    """The ends and waypoints, the obstacles and any state cost. It needs no solution.

    >>> import tdcfm
    >>> figure = setup(tdcfm.presets.vneck())
    """
    view = View.of(problem, axes=axes)
    figure, (ax,) = view.panels(ax=ax, bar=bool(state_costs(view)))
    if (shading := draw_cost(ax, view)) is not None:
        colour_bar([ax], shading, "state cost")
    draw_obstacles(ax, view)
    legend(ax, group_marks(view) + draw_ends(ax, view, slice(None))[1])
    return figure


def paths(
    solution: Subject,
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

    Of a game, n forward paths of each group, in its colour. Given `paths`, such as a swarm's, it
    draws those, with bodies of `radius` at both ends.
    """
    if paths is not None:
        return draw_paths(solution, {"": crowds_of(paths)}, radius, axes, ax)
    forward = sample(solution, n, seed, noise=noise)
    shown = {"forward": forward} if ax else both_ways(solution, forward, seed, noise)
    return draw_paths(solution, shown, radius, axes, ax)


def both_ways(solution: Subject, forward: Crowds, seed: int, noise: bool) -> dict[str, Crowds]:
    """With as many paths from the target to the source, on the forward clock; not for a game."""
    if not isinstance(solution, Solution):
        return {"": forward}
    back = sample(solution.reversed(), forward[""].x.shape[1], seed, noise=noise)[""]
    return {"forward": forward, "backward": {"": Paths(solution.problem.horizon - back.t, back.x)}}


def draw_paths(
    subject: Subject,
    shown: dict[str, Crowds],
    radius: float | None = None,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """A titled panel for each set of paths."""
    view = View.of(subject, [each for crowds in shown.values() for each in crowds.values()], axes)
    figure, panels = view.panels(len(shown), ax, bar=not view.is_game)
    for panel, (heading, crowds) in zip(panels, shown.items(), strict=True):
        draw_cost(panel, view)
        draw_obstacles(panel, view)
        if view.is_game:
            _draw_groups(panel, view, crowds, radius)
        for each in () if view.is_game else crowds.values():
            t, points = array(each.t), view.place(each.t, each.x)
            lines = _draw_by_time(panel, t, points)
            for end in (0, -1):
                draw_bodies(
                    panel, view, points[end], SOURCE if t[end] == t.min() else TARGET, radius
                )
        draw_ends(panel, view, slice(1, -1), alpha=0.3)
        title(panel, "" if view.is_game else heading)
    if view.is_game:
        legend(panels[0], group_marks(view))
    else:
        colour_bar(panels, lines, "t").solids.set_alpha(1)
    return figure


def final(
    solution: Solved,
    paths: Paths | Crowds | None = None,
    *,
    n: int | None = None,
    seed: int = 0,
    axes: Axes = None,
    ax: Any = None,
) -> Figure:
    """Where n fresh agents, or the given `paths`, end up, over samples of the target."""
    horizon = finest(solution).problem.horizon
    shown = paths or sample(solution, n or affordable(solution, 2000), seed, [horizon])
    crowds = {name: Paths(each.t[-1:], each.x[-1:]) for name, each in crowds_of(shown).items()}
    view = View.of(solution, crowds.values(), axes)
    if view.on_line:
        figure, ax = line_panel(ax, xlabel="x", ylabel="density")
        marks = _histograms(ax, view, crowds)
    else:
        view = view.around(crowds.values())
        figure, (ax,) = view.panels(ax=ax)
        draw_obstacles(ax, view, horizon)
        marks = draw_ends(ax, view, slice(-1, None), grow=2, alpha=0.6 if view.is_game else 0.3)[1]
        for name, each in crowds.items():
            dots(
                ax,
                view.place(horizon, each.x[-1, : n or (SOLID_POINTS if name else 2000)]),
                view.colour(name),
            )
    own = [] if view.is_game else [("final crowd", {"color": CROWD})]
    legend(ax, group_marks(view) + marks + own)
    return figure


def _histograms(ax: Any, view: View, crowds: Crowds) -> list[Any]:
    """The final crowds as outlines, over their targets."""
    targets = {name: end_points(view, group, -1)[:, 1] for name, group in view.groups.items()}
    ends = {name: array(each.x[-1, :, 0]) for name, each in crowds.items()}
    ends = {name: x[(view.low[1] <= x) & (x <= view.high[1])] for name, x in ends.items()}
    edges = np.histogram_bin_edges(np.hstack([*ends.values(), *targets.values()]), 60)
    for name, x in targets.items():
        if len(x):
            ax.hist(x, edges, density=True, color=view.colour(name) if name else TARGET, alpha=0.4)
    for name, x in ends.items():
        if len(x):
            ax.hist(x, edges, density=True, color=view.colour(name), histtype="step")
    names = {kind_of(group, -1)[0] for name, group in view.groups.items() if len(targets[name])}
    shade = {"color": KEY if view.is_game else TARGET, "alpha": 0.4, "marker": "s"}
    return [(name, shade) for name in sorted(names)]


def draw_bodies(ax: Any, view: View, points: np.ndarray, colour: str, radius: float | None) -> Any:
    """Discs of their true size where the picture is to scale, and dots otherwise."""
    if radius is None or view.solid or view.on_line:
        return dots(ax, points, colour, markersize=3 if radius is None else 5, alpha=0.8)
    width = 2 * as_positive(radius, "radius")
    discs = EllipseCollection(
        width, width, 0, units="xy", offsets=points, offset_transform=ax.transData,
        facecolors=colour, linewidths=0, zorder=4,
    )  # fmt: skip
    return ax.add_collection(discs, autolim=False)


def _draw_groups(ax: Any, view: View, crowds: Crowds, radius: float | None) -> None:
    """The paths in a random order, so that no group hides another, and the bodies at their ends."""
    drawn = []
    for name, each in crowds.items():
        points, colour = view.place(each.t, each.x), view.colour(name)
        drawn += [(path, colour) for path in _thinned(points).swapaxes(0, 1)]
        draw_bodies(ax, view, points[-1], colour, radius)
    lines, colours = zip(
        *(drawn[k] for k in np.random.default_rng(0).permutation(len(drawn))), strict=True
    )
    _draw_lines(ax, lines, len(lines), colors=colours)


def _draw_by_time(ax: Any, t: np.ndarray, points: np.ndarray) -> Any:
    """Each path in a few pieces of one colour, which draws far faster than a piece a step."""
    points = _thinned(points)
    cuts = np.unique(np.linspace(0, len(t) - 1, COLOUR_BANDS + 1).astype(int))
    bands = list(zip(cuts[:-1], cuts[1:] + 1, strict=True))
    pieces = [piece for first, last in bands for piece in points[first:last].swapaxes(0, 1)]
    times = np.repeat([t[first:last].mean() for first, last in bands], points.shape[1])
    shades = {"array": times, "cmap": TIME_COLOURS, "norm": Normalize(t.min(), t.max())}
    return _draw_lines(ax, pieces, points.shape[1], **shades)


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[:, :: 1 + points[..., 0].size // MOST_CORNERS]


def _draw_lines(ax: Any, pieces: Sequence[np.ndarray], agents: int, **style: Any) -> Any:
    kind = Line3DCollection if pieces[0].shape[-1] == 3 else LineCollection
    alpha = float(np.clip(60 / agents, 0.15, 0.9))
    return ax.add_collection(kind(pieces, lw=0.7, zorder=3, alpha=alpha, **style), autolim=False)
