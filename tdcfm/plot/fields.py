"""Pictures of the density, the value function and the velocity over time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from tdcfm.plot.curves import line_panel
from tdcfm.plot.scenery import draw_obstacles
from tdcfm.plot.view import TIME_COLOURS, Axes, View, affordable, array, dots, sample
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_count, as_point

MOST_SNAPSHOTS = 36
CELLS = 200  # along the longer side of a density picture
ARROWS = 30  # along the longer side of a velocity picture


def density(
    solution: Solution, times: Any = 6, *, n: int | None = None, seed: int = 0, axes: Axes = None
) -> Figure:
    """The smoothed density of n fresh agents at several times.

    Here and in `value` and `velocity`, `times` is a count, a list, or `Paths` kept at a few times.
    """
    crowd = snapshots(solution, times, n or affordable(solution, 6000), seed)
    view = View.of(solution.problem, [crowd], axes, flat=True)
    shots = [_smoothed(view, points) for points in array(crowd.x) @ view.basis]
    if solution.problem.dim == 1:
        return _curves(view, crowd, "density", lambda k, line: shots[k])
    figure, panels = view.panels(len(shots))
    for ax, t, cells in zip(panels, crowd.t.tolist(), shots, strict=True):
        shades = PowerNorm(0.6, 0, 1)
        image = view.image(ax, cells / (cells.max() or 1), cmap="Blues", norm=shades)
        _finish_snapshot(ax, view, t)
    figure.colorbar(image, ax=panels, label="density over its peak", shrink=0.7)
    return figure


def value(solution: Solution, times: Any = 6, *, seed: int = 0, axes: Axes = None) -> Figure:
    """Contours of Y(t, x), which agents climb, with the crowd; away from it Y is extrapolated."""
    crowd = snapshots(solution, times, 200, seed)
    view = View.of(solution.problem, [crowd], axes, flat=True)
    instants = crowd.t.tolist()
    if solution.problem.dim == 1:
        return _curves(view, crowd, "Y", lambda k, line: array(solution.value(instants[k], line)))
    figure, panels = view.panels(len(instants))
    for ax, t, x in zip(panels, instants, crowd.x, strict=True):
        cells = view.raster(solution.value, t, 6000, array(x.nan_to_num(0, 0, 0).mean(0)))
        finite = cells[np.isfinite(cells)]
        if len(finite) and finite.min() < finite.max():
            low, high = np.quantile(finite, [0.02, 0.995])
            image = view.image(ax, cells, cmap="YlGnBu_r", vmin=low, vmax=high)
            image.set_interpolation("bilinear")
            ticks = (view.ticks(axis, count) for axis, count in enumerate(cells.shape))
            levels = np.unique(np.quantile(finite, np.linspace(0.03, 0.97, 14)))
            ax.contour(
                *ticks, cells.T, levels, colors="w", linewidths=0.4, linestyles="-", zorder=1
            )
            figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)))
        dots(ax, view.place(t, x[:200]), "#d62728", markersize=1.8)
        _finish_snapshot(ax, view, t, "Y at ")
    return figure


def velocity(
    solution: Solution, times: Any = 9, *, seed: int = 0, axes: Axes = None, ax: Any = None
) -> Figure:
    """Arrows of the noise-free flow, wherever the crowd is at each time, coloured by that time."""
    crowd = snapshots(solution, times, affordable(solution, 500), seed)
    view = View.of(solution.problem, [crowd], axes, flat=True)
    figure, (ax,) = view.panels(ax=ax)
    draw_obstacles(ax, view)
    span = view.high - view.low
    cell = (span if solution.problem.dim == 1 else span.max()) / ARROWS
    arrows = []
    for t, x in zip(crowd.t.tolist(), crowd.x, strict=True):
        x = x[x.isfinite().all(1)][:500]
        x = x[np.unique((view.place(t, x) - view.low) // cell, axis=0, return_index=True)[1]]
        if len(x):  # on a line, the first component is dt/dt
            flow = view.place(1.0, solution.velocity(t, x))
            arrows.append(np.column_stack([view.place(t, x), flow, np.full(len(x), t)]))
    table = np.vstack([np.empty((0, 5)), *arrows])
    table = table[np.isfinite(table).all(1)]
    if len(table):
        speed = float(np.quantile(np.hypot(*(table[:, 2:4] / cell).T), 0.8)) or 1.0
        field = ax.quiver(
            *table.T, angles="xy", scale_units="xy", scale=speed / 1.1, width=0.003, zorder=3,
            cmap=TIME_COLOURS, norm=Normalize(0, solution.problem.horizon),
        )  # fmt: skip
        ax.set_title(f"velocity: an arrow is the way covered in a time of {1.1 / speed:.2g}")
        figure.colorbar(field, ax=ax, label="t", shrink=0.7)
    return figure


def snapshots(solution: Solution, times: Any, n: int, seed: int) -> Paths:
    """n agents at the given times; a count becomes that many of the clock's own instants."""
    if isinstance(times, int):
        steps = np.linspace(0, solution.steps, _few(times)).round().astype(int)
        times = [solution.clock.times[k] for k in np.unique(steps)]
    _few(len(times.t if isinstance(times, Paths) else as_point(times, "times")))
    return times if isinstance(times, Paths) else sample(solution, n, seed, times)


def _few(count: int) -> int:
    return as_count(count, "the number of times", most=MOST_SNAPSHOTS)


def _smoothed(view: View, points: np.ndarray) -> np.ndarray:
    """A histogram of points (n, 1 or 2), blurred by about the width that its noise calls for."""
    dim = points.shape[1]
    low, high = view.low[-dim:], view.high[-dim:]
    counts = np.ceil(CELLS * (high - low) / (high - low).max()).astype(int)
    cells = np.histogramdd(points[np.isfinite(points).all(1)], counts, np.c_[low, high])[0]
    occupied = max(np.count_nonzero(cells), 1)  # measures each mode's width, not the gaps between
    width = max(0.7, 0.45 * occupied ** (1 / dim) * len(points) ** (-1 / (dim + 4)) / dim)
    return gaussian_filter(cells, width) / (len(points) * ((high - low) / counts).prod())


def _curves(view: View, crowd: Paths, label: str, curve: Callable[..., np.ndarray]) -> Figure:
    figure, ax = line_panel(None, xlabel="x", ylabel=label)
    line = torch.from_numpy(view.ticks(1, CELLS)[:, None])
    for k, t in enumerate(crowd.t.tolist()):
        colour = colormaps[TIME_COLOURS](0.95 * t / view.problem.horizon)
        ax.plot(line, curve(k, line), color=colour, label=f"t = {t:.3g}")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _finish_snapshot(ax: Any, view: View, t: float, title: str = "") -> None:
    draw_obstacles(ax, view, t)
    ax.set_title(f"{title}t = {t:.3g}")
    ax.label_outer()
