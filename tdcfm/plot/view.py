"""Which part of space a picture shows, and the panels that show it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from tdcfm.geometry.shape import Union
from tdcfm.plot.panels import new_panels
from tdcfm.problem import Problem
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_count
from tdcfm.support.randomness import seeded

Axes = Sequence[int] | None

SOURCE, WAYPOINT, TARGET, CROWD = "#1f77b4", "#c2338b", "#e8710a", "#12355b"
TIME_COLOURS = "viridis"
MOST_AGENTS = 100_000
END_POINTS = 2000
NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class View:
    """A point x is drawn at x @ `basis`, between `low` and `high`; on a line, at (t, x)."""

    problem: Problem
    ends: list[np.ndarray]  # points of each of the problem's constraints
    basis: np.ndarray
    labels: list[str]
    low: np.ndarray
    high: np.ndarray
    rasters: dict[Any, np.ndarray] = field(default_factory=dict)  # shared by a figure's panels

    @classmethod
    def of(
        cls, problem: Problem, shown: Sequence[Paths] = (), axes: Axes = None, flat: bool = False
    ) -> "View":
        """A view of the ends, the obstacles and `shown`. `flat` projects three dimensions too."""
        with seeded(0):
            ends = [array(problem.draw(end, END_POINTS)) for end in problem.constraints]
        basis, labels = _choose_basis(problem, np.vstack([end[:500] for end in ends]), axes, flat)
        clouds = [end @ basis for end in ends]
        for paths in shown:
            if paths.x.shape[-1] != problem.dim:
                raise ValueError(f"the paths must have the problem's dimension, {problem.dim}")
            clouds.append(array(paths.x[:: 1 + len(paths.x) // 100, :END_POINTS]) @ basis)
        clouds = [cloud.reshape(-1, len(labels)) for cloud in clouds]
        low, high = _frame(problem, clouds[: len(ends)], clouds[len(ends) :], basis)
        if problem.dim == 1:
            end = max([problem.horizon, *(float(paths.t[-1]) for paths in shown)])
            low, high = np.append(-0.03 * end, low), np.append(1.03 * end, high)
            labels = ["t", *labels]
        return cls(problem, ends, basis, labels, low, high)

    def around(self, points: np.ndarray) -> "View":
        """A closer view, of the target and these points (n, d)."""
        low, high = _frame(self.problem, [self.ends[-1] @ self.basis], [points @ self.basis], None)
        return replace(self, low=low, high=high, rasters={})

    @property
    def solid(self) -> bool:
        """Whether it is drawn in perspective."""
        return len(self.low) == 3

    def place(self, t: Any, x: Any) -> np.ndarray:
        """Where points (..., d) are drawn; `t` is one time, or one for each of the first axis."""
        points = array(x) @ self.basis
        if self.problem.dim > 1:
            return points
        times = array(t).reshape(-1, *[1] * (points.ndim - 1))
        return np.concatenate([np.broadcast_to(times, points.shape), points], -1)

    def raster(
        self, function: Callable[[float, Tensor], Tensor], t: float, pixels: int, middle: Any = None
    ) -> np.ndarray:
        """`function(t, x)` on about so many cells, first axis first; on a line, at every time.

        In more dimensions than are drawn, it is read on the slice through `middle`.
        """
        problem = self.problem
        if problem.dim == 1:
            line = torch.from_numpy(self.ticks(1, 300)[:, None]).to(problem.dtype)
            times = self.ticks(0, 100).clip(0, problem.horizon).tolist()
            return np.stack([array(function(now, line)) for now in times])
        span, pixels = self.high - self.low, min(pixels, 2**25 // problem.dim)
        counts = np.ceil(span / (span.prod() / pixels) ** (1 / len(span))).astype(int).clip(2)
        mesh = np.meshgrid(*(self.ticks(i, n) for i, n in enumerate(counts)), indexing="ij")
        if middle is None:
            middle = np.mean([end.mean(0) for end in self.ends], 0)
        cells = np.stack(mesh, -1).reshape(-1, len(span)) - middle @ self.basis
        chunks = np.array_split(cells, 1 + len(cells) * problem.dim // NUMBERS_AT_ONCE)
        points = (torch.from_numpy(middle + chunk @ self.basis.T) for chunk in chunks)
        values = [array(function(t, x.to(problem.dtype))) for x in points]
        return np.concatenate(values).reshape(counts)

    def ticks(self, axis: int, count: int) -> np.ndarray:
        """The centres of `count` equal cells along one drawn axis."""
        return self.low[axis] + (np.arange(count) + 0.5) * (self.high - self.low)[axis] / count

    def image(self, ax: Any, cells: np.ndarray, **style: Any) -> Any:
        """Draw a raster."""
        extent = (self.low[0], self.high[0], self.low[1], self.high[1])
        aspect = ax.get_aspect()
        return ax.imshow(
            cells.swapaxes(0, 1), extent=extent, origin="lower", aspect=aspect, **style
        )

    def panels(self, count: int = 1, ax: Any = None, **layout: Any) -> tuple[Figure, list[Any]]:
        """A figure of `count` framed panels, or the caller's own `ax`, framed."""
        if ax is not None:
            if (ax.name == "3d") != self.solid:
                raise ValueError('ax needs projection="3d" just when three axes are drawn')
            return ax.get_figure(), [self._framed(ax)]
        span = self.high - self.low
        tall = 0.75 if self.problem.dim == 1 else 1.0 if self.solid else span[1] / span[0]
        if self.solid:
            layout |= {"projection": "3d", "computed_zorder": False}
        figure, made = new_panels(count, tall, labelled=self.solid, **layout)
        for index, panel in enumerate(made):
            self._framed(panel)
            columns = panel.get_gridspec().ncols
            if index % columns and not self.solid:
                panel.set(yticks=[], ylabel="")
            if index + columns < count and not self.solid:
                panel.set(xticks=[], xlabel="")
        return figure, made

    def _framed(self, ax: Any) -> Any:
        for name, label, low, high in zip("xyz", self.labels, self.low, self.high, strict=False):
            ax.set(**{f"{name}lim": (low, high), f"{name}label": label})
        if self.solid:
            ax.set_box_aspect(self.high - self.low, zoom=0.9)
            ax.locator_params(nbins=4)
        elif self.problem.dim > 1:
            ax.set_aspect("equal")
        return ax


def array(values: Any) -> np.ndarray:
    """Numbers as NumPy holds them."""
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def positions(paths: Paths, t: Any) -> np.ndarray:
    """Where agents are, (n, d) at a time or (k, n, d) at times, if they move straight."""
    clock, x = array(paths.t), array(paths.x)
    rows = np.interp(t, clock, np.arange(len(clock)))
    before, part = np.floor(rows).astype(int), np.asarray(rows % 1)[..., None, None]
    return (1 - part) * x[before] + part * x[np.minimum(before + 1, len(x) - 1)]


def sample(solution: Solution, n: int, seed: int, times: Any = None, noise: bool = True) -> Paths:
    """Paths to draw, by default at `path_times`."""
    n = as_count(n, "n, the number of agents to draw,", most=MOST_AGENTS)
    times = path_times(solution, n) if times is None else times
    return solution.sample(n, noise=noise, seed=seed, times=times)


def path_times(solution: Solution, n: int) -> list[float]:
    """Every instant of the clock, unless n paths would then be a great many numbers."""
    stride = 1 + n * solution.steps * solution.problem.dim // 2**23
    return [*solution.clock.times[:-1:stride], solution.problem.horizon]


def affordable(solution: Solution, usual: int) -> int:
    """`usual` agents, or fewer where following them would be slow."""
    return min(usual, max(200, 2**25 // (solution.steps * max(solution.problem.dim, 32))))


def _choose_basis(
    problem: Problem, points: np.ndarray, axes: Axes, flat: bool
) -> tuple[np.ndarray, list[str]]:
    dim = problem.dim
    if axes is None and dim <= (2 if flat else 3):
        axes = range(dim)
    elif axes is not None and (len(set(axes) & set(range(dim))), len(axes)) != (2, 2):
        raise ValueError(f"axes must be two different coordinates below {dim}, not {axes!r}")
    if axes is None:
        rows = [(points - points.mean(0)) / (points.std(0).max() or 1)]
        for obstacle in problem.obstacles if dim > 3 else ():
            # The plane in which walls turn agents aside counts for most.
            normals = obstacle.distance_and_normal(0.0, torch.from_numpy(points).to(problem.dtype))
            rows.append(30 * array(normals[1]))
        with seeded(0):
            basis = torch.svd_lowrank(torch.from_numpy(np.vstack(rows)), min(dim, 8))[2].numpy()
        basis = basis[:, :2]
        weights = np.square(basis).sum(1) if dim > 3 else points.var(0)
        axes = sorted(np.argsort(weights)[-2:])
        if dim > 3 and weights[axes].sum() < 1.9:
            return basis, ["principal direction 1", "principal direction 2"]
    basis = (np.arange(dim)[:, None] == np.array(axes)).astype(float)
    return basis, ["xyz"[axis] if dim <= 3 else f"x{axis}" for axis in axes]


def _frame(
    problem: Problem,
    marginals: list[np.ndarray],
    agents: list[np.ndarray],
    basis: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Corners round the points, but for outliers; with a `basis` round obstacles near them."""
    ends = np.vstack(marginals)
    size = float(np.ptp(ends, axis=0).max()) or math.sqrt(sum(problem.clock(2).variance))
    corners = []
    for cloud in marginals + agents:
        sane = cloud[(np.abs(cloud - ends[0]) < 100 * size).all(1)]
        corners += list(np.quantile(sane, [0.0005, 0.9995], axis=0)) if len(sane) else []
    size = max(size, float(np.ptp(corners, axis=0).max()))
    # A whole map is worth seeing, but in perspective a wide floor would dwarf all else.
    reach = {1: 2.5, 2: 2.5, 3: 0.8}.get(problem.dim, 0) * size
    middle = np.mean([np.min(corners, 0), np.max(corners, 0)], 0)
    shapes = Union(tuple(o.shape for o in problem.obstacles)).parts if problem.obstacles else ()
    for shape in shapes:
        if basis is not None and shape.bounds is not None:
            box = np.stack([array(corner) for corner in shape.bounds]) @ basis
            corners += list(box) if np.abs(box - middle).max() < reach else []
    low, high = np.min(corners, 0), np.max(corners, 0)
    size = max(size, float((high - low).max()))
    half = np.maximum((high - low) / 2 + 0.03 * size, 0.12 * size)
    return (low + high) / 2 - half, (low + high) / 2 + half
