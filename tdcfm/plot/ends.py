"""The marks of sources, waypoints and targets, and the legend that names them."""

from typing import Any

import numpy as np
import torch

from tdcfm.density.population import Population, Surrounded
from tdcfm.marginals import Relaxed, TerminalCost
from tdcfm.plot.agents import array
from tdcfm.plot.view import END_POINTS, NUMBERS_AT_ONCE, SOURCE, TARGET, WAYPOINT, Group, View

Mark = tuple[str, dict[str, Any]]  # a legend's text, and its style

FEW_POINTS = 256  # of an end, which are then drawn larger
SOLID_POINTS, HOLLOW_POINTS = 500, 100  # of a group's end, through which others must show
TRIED = 2**16  # points at which a terminal cost is read
KEY = "0.35"  # the colour in which a game's legend explains the marks


def draw_ends(
    ax: Any, view: View, chosen: slice, grow: float = 1, alpha: float = 0.6
) -> tuple[list[Any], list[Mark]]:
    """Draw each group's `chosen` constraints; return what was drawn, and its marks for a legend.

    Where an end has few points, areas show their shares. In a game, colours tell groups apart, and
    forms tell the ends apart.
    """
    drawn, marks = [], dict[str, dict[str, Any]]()
    for group in view.groups.values():
        for index in range(len(group.ends))[chosen]:
            name, colour, form = kind_of(group, index)
            points, counts = np.unique(end_points(view, group, index), axis=0, return_counts=True)
            many, hollow = len(points) > FEW_POINTS, view.is_game and index > 0
            size = 2.5 if many else np.clip(40 / (len(points) or 1) ** 0.5, 3, 8)
            areas = size**2 * (1 if many else counts / counts.max(initial=1))
            colour, key = (
                (group.colour, {"color": KEY}) if view.is_game else (colour, {"color": colour})
            )
            style: dict[str, Any] = {"s": grow**2 * areas, "color": colour, "lw": 0, "zorder": 3.5}
            if hollow:
                style = {"s": 4 * areas, "facecolors": "none", "edgecolors": colour, "zorder": 4.5}
                style |= {"marker": form, "lw": 0.8}
                key |= {"marker": form, "markerfacecolor": "none"}
            if many and view.is_game:
                points = points[:: 1 + len(points) // (HOLLOW_POINTS if hollow else SOLID_POINTS)]
            style |= {"depthshade": False} if view.solid else {}
            drawn.append(ax.scatter(*points.T, alpha=alpha, **style))
            marks |= {name: key} if len(points) else {}
    return drawn, list(marks.items())


def group_marks(view: View) -> list[Mark]:
    """A game's names and colours."""
    return [(name, {"color": g.colour, "marker": "s"}) for name, g in view.groups.items() if name]


def end_points(view: View, group: Group, index: int) -> np.ndarray:
    """Where a constraint is drawn. A terminal cost g is shown by points of the density exp(−g)."""
    end = group.problem.constraints[index]
    free = isinstance(end.end, TerminalCost)
    return view.place(end.time, _cheap_places(view, group) if free else group.ends[index])


def kind_of(group: Group, index: int) -> tuple[str, str, str]:
    """A constraint's name, colour and form."""
    end = group.problem.constraints[index].end
    if isinstance(end, TerminalCost):
        return "exp(−terminal cost)", TARGET, "o"
    relaxed = "relaxed " * isinstance(end, Relaxed)
    if index in (-1, len(group.ends) - 1):
        return f"{relaxed}target", TARGET, "o"
    return (f"{relaxed}waypoints", WAYPOINT, "D") if index else ("source", SOURCE, "o")


@torch.no_grad()
def _cheap_places(view: View, group: Group) -> np.ndarray:
    problem, rng, drawn = group.problem, np.random.default_rng(0), view.basis.shape[1]
    count = min(TRIED, NUMBERS_AT_ONCE // view.problem.dim)
    tried = rng.uniform(view.low[-drawn:], view.high[-drawn:], (count, drawn))
    x = view.lift(tried, group.ends[-1].mean(0))[:, : problem.dim]
    x = x[~problem.blocked(problem.horizon, x)]

    def crowd(name: str) -> Population:
        other = view.groups.get(name, group)
        return Population(torch.from_numpy(other.ends[-1][:, : other.problem.dim]).to(x))

    own = Surrounded(Population(torch.from_numpy(group.ends[-1][:, : problem.dim]).to(x)), crowd)
    cost = array(problem.target.cost(x, own).double())
    if not len(cost) or not np.ptp(cost):
        return array(x[:0])
    odds = np.exp(cost.min() - cost)
    return array(x)[rng.choice(len(x), END_POINTS, p=odds / odds.sum())]
