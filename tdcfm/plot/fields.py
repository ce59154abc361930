"""Pictures of the density, the value function and the velocity over time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Normalize, PowerNorm, to_rgb
from matplotlib.figure import Figure
from scipy.ndimage import distance_transform_edt, gaussian_filter
from torch import Tensor

from tdcfm.plot.agents import Crowds, Solved, affordable, array, crowds_of, finest, lone, sample
from tdcfm.plot.ends import group_marks
from tdcfm.plot.framing import Axes
from tdcfm.plot.panels import colour_bar, dots, legend, line_panel, new_panels, title
from tdcfm.plot.scenery import draw_obstacles
from tdcfm.plot.view import TIME_COLOURS, View
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_count, as_point

MOST_SNAPSHOTS = 36
CELLS = 200  # along the longer side of a density picture
ARROWS = 25  # along the side of a square velocity picture
LONGEST_ARROW = 2.0  # in cells


def density(
    solution: Solved, times: Any = 6, *, n: int | None = None, seed: int = 0, axes: Axes = None
) -> Figure:
    """The smoothed density of n fresh agents at several times, with each group in its colour.

    Here and in `value` and `velocity`, `times` is a count, a list, or `Paths` kept at a few times.
    """
    crowds = snapshots(solution, times, n or affordable(solution, 6000), seed)
    view, shown = View.of(solution, crowds.values(), axes, flat=True), next(iter(crowds.values())).t
    drawn = view.basis.shape[1]
    shots = {
        name: [_smoothed(view, points[:, -drawn:]) for points in view.place(each.t, each.x)]
        for name, each in crowds.items()
    }
    if view.on_line and not view.is_game:
        return _curves(view, crowds[""], "density", lambda k, line: shots[""][k])
    if view.on_line:
        figure, panels = new_panels(len(shown), 0.6, largest=(3.4, 2.2))
    else:
        figure, panels = view.panels(len(shown), bar=not view.is_game)
    for k, (ax, t) in enumerate(zip(panels, shown.tolist(), strict=True)):
        for name, each in shots.items():
            image = _draw_density(ax, view, each[k], name)
        _finish_snapshot(ax, view, t)
    if view.is_game:
        legend(panels[0], group_marks(view), over_all=True)
    else:
        colour_bar(panels, image, "density over its peak")
    return figure


def _draw_density(ax: Any, view: View, cells: np.ndarray, name: str) -> Any:
    """In a game, so that other groups show through."""
    if view.on_line:
        ax.set(xlabel="x", ylabel="density")
        return ax.plot(view.ticks(1, len(cells)), cells, color=view.colour(name))
    shares, shades = cells / (cells.max() or 1), PowerNorm(0.6, 0, 1)
    if not view.is_game:
        return view.image(ax, shares, cmap="Blues", norm=shades)
    colour = np.broadcast_to(to_rgb(view.colour(name)), (*cells.shape, 3))
    return view.image(ax, np.dstack([colour, 0.8 * shades(shares)]))


def value(solution: Solution, times: Any = 6, *, seed: int = 0, axes: Axes = None) -> Figure:
    """Contours of Y(t, x), which agents climb, with the crowd; away from it Y is extrapolated.

    What is not drawn, such as the velocity, is held at the crowd's mean.
    """
    (crowd,) = snapshots(lone(solution), times, 200, seed).values()
    view = View.of(solution, [crowd], axes, flat=True)
    shown, middles = crowd.t.tolist(), array(crowd.x.nan_to_num(0, 0, 0).mean(1))

    def along(k: int, line: np.ndarray) -> np.ndarray:
        return array(solution.value(shown[k], view.lift(line, middles[k])))

    if view.on_line:
        return _curves(view, crowd, "Y", along)
    figure, panels = view.panels(len(shown), bar=True)
    shots = [_below_peak(view, solution, *shot) for shot in zip(shown, middles, strict=True)]
    depths = [np.quantile(cells.compressed(), 0.02) for cells in shots if cells.count()]
    shades = Normalize(float(np.median(depths or 0)) or -1, 0)
    for ax, t, x, cells in zip(panels, shown, crowd.x, shots, strict=True):
        # The colours run on under the walls, whose edges are finer than the cells.
        _, nearest = distance_transform_edt(np.ma.getmaskarray(cells), return_indices=True)
        filled = cells[tuple(nearest)]
        image = view.image(ax, filled, cmap="YlGnBu_r", norm=shades, interpolation="bilinear")
        if cells.count() and cells.min() < cells.max():
            ticks = (view.ticks(axis, count) for axis, count in enumerate(cells.shape))
            levels = np.unique(np.quantile(cells.compressed(), np.linspace(0.03, 0.97, 14)))
            style = {"colors": "0.3", "linewidths": 0.3, "linestyles": "-", "zorder": 1}
            ax.contour(*ticks, cells.T, levels, **style)
        dots(ax, view.place(t, x[:200]), "#d62728", markersize=1.8)
        _finish_snapshot(ax, view, t)
    colour_bar(panels, image, "Y below its peak", extend="min")
    return figure


def _below_peak(view: View, solution: Solution, t: float, middle: np.ndarray) -> np.ma.MaskedArray:
    """A raster of Y, less its greatest value outside the walls."""

    def outside_walls(t: float, x: Tensor) -> Tensor:
        return solution.value(t, x).masked_fill(solution.problem.blocked(t, x), torch.nan)

    cells = np.ma.masked_invalid(view.raster(outside_walls, t, 8000, middle))
    return cells - np.quantile(cells.compressed(), 0.995) if cells.count() else cells


def velocity(
    solution: Solution, times: Any = 9, *, seed: int = 0, axes: Axes = None, ax: Any = None
) -> Figure:
    """Arrows of the noise-free flow, wherever the crowd is at each time, coloured by that time.

    An arrow is cut short if it is far longer than most, or if it would reach into a wall.
    """
    (crowd,) = snapshots(lone(solution), times, affordable(solution, 500), seed).values()
    view = View.of(solution, [crowd], axes, flat=True)
    figure, (ax,) = view.panels(ax=ax, bar=True)
    draw_obstacles(ax, view)
    span = view.high - view.low
    cell = (span if view.on_line else span.prod() ** 0.5) / ARROWS
    arrows, flows = [], []
    for t, x in zip(crowd.t.tolist(), crowd.x, strict=True):
        x = x[x.isfinite().all(1)][:500]
        x = x[np.unique((view.place(t, x) - view.low) // cell, axis=0, return_index=True)[1]]
        if len(x):
            flow = solution.velocity(t, x).nan_to_num(0, 0, 0)
            # On a line, the first component is dt/dt.
            arrows.append(np.column_stack([view.place(t, x), view.place(1.0, flow), [t] * len(x)]))
            flows.append((t, x, flow))
    if arrows:
        table = np.vstack(arrows)
        speeds = np.hypot(*(table[:, 2:4] / cell).T)  # in cells
        lasting = 1 / (float(np.quantile(speeds, 0.8)) or 1.0)
        shares = [_share_before_a_wall(solution, t, x, lasting * flow) for t, x, flow in flows]
        longest = LONGEST_ARROW / (lasting * speeds).clip(LONGEST_ARROW)
        table[:, 2:4] *= np.minimum(np.concatenate(shares), longest)[:, None]
        field = ax.quiver(
            *table.T, angles="xy", scale_units="xy", scale=1 / lasting, units="inches", width=0.02,
            zorder=3, cmap=TIME_COLOURS, norm=Normalize(0, solution.problem.horizon),
        )  # fmt: skip
        title(ax, f"velocity × {lasting:.2g}")
        colour_bar([ax], field, "t")
    return figure


def _share_before_a_wall(solution: Solution, t: float, x: Tensor, move: Tensor) -> np.ndarray:
    """How much (n,) of each move from x meets no wall: 1, 1/2, 1/4 and so on."""
    share = torch.ones_like(x[:, :1])
    for _ in range(8):
        met = solution.problem.free_space.touches(t, x, t, x + share * move)
        if not met.any():
            break
        share[met] /= 2
    return array(share[:, 0])


def snapshots(solution: Solved, times: Any, n: int, seed: int) -> Crowds:
    """n agents at the given times; a count becomes that many of the clock's own instants."""
    if isinstance(times, int):
        times = instants(finest(solution), _few(times))
    given = crowds_of(times) if isinstance(times, Paths | dict) else {}
    _few(len(next(iter(given.values())).t if given else as_point(times, "times")))
    return given or sample(solution, n, seed, times)


def instants(solution: Solution, count: int) -> list[float]:
    """About evenly spaced instants of the clock, of which the nearest give way to waypoints."""
    steps = np.unique(np.linspace(0, solution.steps, count).round().astype(int))
    times, moved = np.array(solution.clock.times)[steps], [0, len(steps) - 1]
    for waypoint in solution.problem.constraints[1:-1][: max(0, len(steps) - 2)]:
        distances = np.abs(times - waypoint.time)
        distances[moved] = np.inf
        moved.append(int(distances.argmin()))
        times[moved[-1]] = waypoint.time
    return np.unique(times).tolist()


def _few(count: int) -> int:
    return as_count(count, "the number of times", most=MOST_SNAPSHOTS)


def _smoothed(view: View, points: np.ndarray) -> np.ndarray:
    """A histogram of points (n, 1 or 2), blurred by about the width that its noise calls for."""
    dim = points.shape[1]
    low, high = view.low[-dim:], view.high[-dim:]
    counts = np.ceil(CELLS * (high - low) / (high - low).max()).astype(int)
    ranges = list(zip(low, high, strict=True))
    cells = np.histogramdd(points[np.isfinite(points).all(1)], counts, ranges)[0]
    occupied = max(np.count_nonzero(cells), 1)  # measures each mode's width, not the gaps between
    width = max(0.7, 0.22 * occupied ** (1 / dim) * len(points) ** (-1 / (dim + 4)))
    return gaussian_filter(cells, width) / (len(points) * ((high - low) / counts).prod())


def _curves(view: View, crowd: Paths, label: str, curve: Callable[..., np.ndarray]) -> Figure:
    figure, ax = line_panel(None, bar=True, xlabel="x", ylabel=label)
    line = view.ticks(1, CELLS)[:, None]
    for k, t in enumerate(crowd.t.tolist()):
        colour = colormaps[TIME_COLOURS](0.95 * t / view.problem.horizon)
        ax.plot(line, curve(k, line), color=colour, label=f"t = {t:.3g}")
    ax.legend(
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize="small",
        handlelength=0.8,
        handletextpad=0.4,
        borderpad=0,
        ncols=1 + len(crowd.t) // 19,
    )
    return figure


def _finish_snapshot(ax: Any, view: View, t: float) -> None:
    if not view.on_line:
        draw_obstacles(ax, view, t)
    title(ax, f"t = {t:.3g}")
