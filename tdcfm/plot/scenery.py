"""What lies behind the agents: obstacles, and costs that do not depend on the crowd."""

from typing import Any

import numpy as np
import torch
from contourpy import contour_generator
from matplotlib.colors import to_rgba
from mpl_toolkits.mplot3d.art3d import Line3DCollection
from scipy.ndimage import laplace, maximum_filter, minimum_filter, minimum_filter1d
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.plot.view import View
from tdcfm.support.groups import pooled

WALL = "#55595e"
OUTLINES = 5  # of a moving obstacle, in a picture of the whole journey


@torch.no_grad()
def draw_obstacles(ax: Any, view: View, t: float | None = None, only: str = "") -> list[Any]:
    """Draw the obstacles at time t, or throughout; `only` the "fixed" or the "moving" ones."""
    horizon, drawn = view.problem.horizon, []
    for obstacle in view.obstacles:
        moving = obstacle.motion is not None and not view.on_line
        if only == ("fixed" if moving else "moving"):
            continue
        opacity = 0.9 if obstacle.is_wall(horizon) else 0.3
        if moving and t is None:
            for share in np.linspace(0, 1, OUTLINES).tolist():
                cells = distances(view, obstacle, share * horizon)
                drawn.append(_draw_shape(ax, view, cells, opacity * (0.15 + 0.35 * share)))
        else:
            cells = distances(view, obstacle, min(t or 0.0, horizon) if moving else 0.0)
            drawn.append(_draw_shape(ax, view, cells, opacity))
    return drawn


def state_costs(view: View) -> list[tuple[float, Any]]:
    """The terms of F that can be shaded: those that the crowd does not change, on a plane."""
    problems = [group.problem for group in view.groups.values()]
    terms = pooled([each.fields.terms() for each in problems if each.dim == view.problem.dim])
    return [] if view.solid else [pair for pair in terms if not pair[1].uses_population]


@torch.no_grad()
def draw_cost(ax: Any, view: View, t: float | None = None) -> Any:
    """Shade the state costs at time t, by default halfway; return the image, if there are any."""
    if not (terms := state_costs(view)):
        return None

    def cost(t: float, x: Tensor) -> Tensor:
        costs = (weight * torch.as_tensor(term.cost(t, x, Population(x))) for weight, term in terms)
        return sum(costs, x.new_zeros(len(x)))

    horizon = view.problem.horizon
    cells = view.raster(cost, horizon / 2 if t is None else min(t, horizon), 20_000)
    return view.image(ax, cells, cmap="Reds", alpha=0.45, zorder=0, interpolation="bilinear")


def distances(view: View, obstacle: Obstacle, t: float) -> np.ndarray:
    """A raster of the signed distance to an obstacle."""

    def distance(t: float, x: Tensor) -> Tensor:
        return obstacle.shape.distance(obstacle.local(t, x[:, : view.problem.positions]))

    if (obstacle, t) not in view.rasters:
        cells = view.raster(distance, t, 30_000 if obstacle.motion else 120_000)
        view.rasters[obstacle, t] = _widened(cells, np.diff(view.ticks(1, cells.shape[1]))[0])
    return view.rasters[obstacle, t]


def _widened(cells: np.ndarray, width: float) -> np.ndarray:
    """A wall that slips between the cells' centres is widened to one cell, so that it shows."""
    valley = [minimum_filter1d(cells, 3, axis) == cells for axis in range(cells.ndim)]
    missed = np.any(valley, 0) & (cells > 0) & (cells < width / 2)
    missed &= laplace(cells) > width / 2
    apart = missed & (minimum_filter(cells, 3) > 0)  # unlike the corner of a wall that does show
    return np.where(missed & maximum_filter(apart, 3), -width, cells)


def _draw_shape(ax: Any, view: View, cells: np.ndarray, opacity: float) -> Any:
    ticks = [view.ticks(axis, count) for axis, count in enumerate(cells.shape)]
    if not view.solid:
        for axis, line in enumerate(ticks):
            line[[0, -1]] = view.low[axis], view.high[axis]
        colours = [to_rgba(WALL, opacity)]
        return ax.contourf(
            *ticks, cells.T.clip(min=-1e30), [-2e30, 0], colors=colours, antialiased=True, zorder=2
        )
    rings = wire_frame(view, cells)
    frame = Line3DCollection(rings, colors=WALL, linewidths=0.5, alpha=0.6 * opacity, zorder=2)
    return ax.add_collection(frame, autolim=False)


def wire_frame(view: View, cells: np.ndarray) -> list[np.ndarray]:
    """Lines (k, 3) on the surface where `cells` is zero, from slices across each axis."""
    ticks, rings = [view.ticks(axis, count) for axis, count in enumerate(cells.shape)], []
    for axis in range(3):
        first, second = (ticks[other] for other in range(3) if other != axis)
        for index in range(0, cells.shape[axis], 2):
            for ring in contour_generator(first, second, cells.take(index, axis).T).lines(0):
                rings.append(np.insert(np.asarray(ring), axis, ticks[axis][index], 1))
    return rings
