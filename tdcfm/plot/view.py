"""Which part of space a picture shows, and the panels that show it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.colors import TABLEAU_COLORS, to_hex
from matplotlib.figure import Figure
from torch import Tensor

from tdcfm.geometry.shape import Shape
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.marginals import Relaxed, TerminalCost
from tdcfm.plot.agents import Subject, array
from tdcfm.plot.framing import Axes, choose_basis, frame
from tdcfm.plot.panels import new_panels
from tdcfm.problem import Problem
from tdcfm.solution import Paths, Solution
from tdcfm.support.groups import by_name, pooled, problems_of
from tdcfm.support.randomness import seeded

SOURCE, WAYPOINT, TARGET, CROWD = "#1f77b4", "#c2338b", "#e8710a", "#12355b"
PALETTE = (SOURCE, TARGET, "#1a9e62", WAYPOINT, "#7a52c7", "#8c564b", "#b5a300", "#17a9be")
TIME_COLOURS = "viridis"
END_POINTS = 2000
NUMBERS_AT_ONCE = 2**22


class Group(NamedTuple):
    """One group in a picture, with points of each of its problem's constraints."""

    problem: Problem
    ends: list[np.ndarray]
    colour: str


@dataclass(frozen=True, eq=False)
class View:
    """A state x is drawn at x @ `basis`, between `low` and `high`; on a line, at (t, x).

    `problem` is that of the group with the most coordinates, and `obstacles` are those of all.
    """

    problem: Problem
    groups: dict[str, Group]
    obstacles: list[Obstacle]
    basis: np.ndarray
    labels: list[str]
    low: np.ndarray
    high: np.ndarray
    rasters: dict[Any, np.ndarray] = field(default_factory=dict)  # shared by a figure's panels

    @classmethod
    def of(
        cls, subject: Subject, shown: Iterable[Paths] = (), axes: Axes = None, flat: bool = False
    ) -> View:
        """A view of the ends, the obstacles and `shown`. `flat` projects three dimensions too."""
        problems = problems_of(subject)
        problem, groups = max(problems.values(), key=lambda p: (p.positions, p.dim)), {}
        colours = colours_of(problems)
        for name, each in by_name(subject).items():
            with seeded(0):
                ends = [
                    np.pad(x, ((0, 0), (0, problem.dim - x.shape[1]))) for x in _end_points(each)
                ]
            groups[name] = Group(problems[name], ends, colours[name])
        ends = [end for group in groups.values() for end in group.ends]
        basis, labels = choose_basis(problem, np.vstack([end[:500] for end in ends]), axes, flat)
        ends += [x for each in problems.values() for x in _places(each)]
        clouds, last = [], problem.horizon
        for paths in shown:
            if not any(paths.x.shape[-1] in (p.positions, p.dim) for p in problems.values()):
                raise ValueError(f"the paths must have the problem's dimension, {problem.dim}")
            x = array(paths.x[:: 1 + len(paths.x) // 100, :END_POINTS])
            clouds.append(x.reshape(-1, x.shape[-1]) @ basis[: x.shape[-1]])
            last = max(last, float(paths.t[-1]))
        alike = [each for each in problems.values() if each.positions == problem.positions]
        obstacles = pooled([each.spatial_obstacles for each in alike])
        marks = [x @ basis[: x.shape[1]] for x in ends]
        low, high = frame(problem, marks, clouds, basis, obstacles)
        if len(labels) == 1:
            low, high = np.append(-0.03 * last, low), np.append(1.03 * last, high)
            labels = ["t", *labels]
        return cls(problem, groups, obstacles, basis, labels, low, high)

    def around(self, crowds: Iterable[Paths]) -> View:
        """A closer view, of the targets and of where these paths end."""
        targets = [group.ends[-1] @ self.basis for group in self.groups.values()]
        ends = [self.place(0.0, paths.x[-1]) for paths in crowds]
        low, high = frame(self.problem, targets, ends, self.basis)
        return replace(self, low=low, high=high, rasters={})

    def colour(self, name: str) -> str:
        """That of a group's agents."""
        return self.groups[name].colour if name in self.groups else CROWD

    @property
    def is_game(self) -> bool:
        """Whether colours tell groups apart."""
        return "" not in self.groups

    @property
    def on_line(self) -> bool:
        """Whether one coordinate is drawn against time."""
        return self.basis.shape[1] == 1

    @property
    def solid(self) -> bool:
        """Whether it is drawn in perspective."""
        return len(self.low) == 3

    def place(self, t: Any, x: Any) -> np.ndarray:
        """Where points (..., d) are drawn; `t` is one time, or one for each of the first axis."""
        points = array(x) @ self.basis[: x.shape[-1]]
        if not self.on_line:
            return points
        times = array(t).reshape(-1, *[1] * (points.ndim - 1))
        return np.concatenate([np.broadcast_to(times, points.shape), points], -1)

    def lift(self, drawn: np.ndarray, middle: Any = None) -> Tensor:
        """The states (n, d) that are `drawn` there, on the slice through `middle`."""
        if middle is None:
            middle = np.mean([x.mean(0) for group in self.groups.values() for x in group.ends], 0)
        states = middle + (drawn - middle @ self.basis) @ self.basis.T
        return torch.from_numpy(states).to(self.problem.dtype)

    def raster(
        self, function: Callable[[float, Tensor], Tensor], t: float, pixels: int, middle: Any = None
    ) -> np.ndarray:
        """`function(t, x)` on about so many cells, first axis first; on a line, at every time.

        In more dimensions than are drawn, it is read on the slice through `middle`.
        """
        problem = self.problem
        if self.on_line:
            line = self.lift(self.ticks(1, 300)[:, None], middle)
            times = self.ticks(0, 100).clip(0, problem.horizon).tolist()
            return np.stack([array(function(now, line)) for now in times])
        span, pixels = self.high - self.low, min(pixels, 2**25 // problem.dim)
        counts = np.ceil(span / (span.prod() / pixels) ** (1 / len(span))).astype(int).clip(2)
        mesh = np.meshgrid(*(self.ticks(i, n) for i, n in enumerate(counts)), indexing="ij")
        cells = np.stack(mesh, -1).reshape(-1, len(span))
        chunks = np.array_split(cells, 1 + len(cells) * problem.dim // NUMBERS_AT_ONCE)
        values = [array(function(t, self.lift(chunk, middle))) for chunk in chunks]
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
        tall = 0.75 if self.on_line else 1.0 if self.solid else span[1] / span[0]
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
        elif not self.on_line:
            ax.set_aspect("equal")
        return ax


def colours_of(groups: Collection[str]) -> dict[str, str]:
    """Each group's colour. Groups that are all named after colours, as teams are, get those."""
    named = {name: TABLEAU_COLORS.get(f"tab:{name.lower()}") for name in groups}
    if all(named.values()):
        return {name: to_hex(colour) for name, colour in named.items() if colour}
    return {name: PALETTE[k % len(PALETTE)] if name else CROWD for k, name in enumerate(groups)}


def _end_points(group: Problem | Solution) -> list[np.ndarray]:
    """Points of each constraint. Where that leaves something open, a solution fills it in."""
    problem, ends = group.problem if isinstance(group, Solution) else group, []
    for index, end in enumerate(problem.constraints):
        if (
            isinstance(group, Solution)
            and end.held < problem.dim
            and not isinstance(end.end, Relaxed)
        ):
            ends.append(array(group.marginals[index].sample(END_POINTS)))
        elif isinstance(end.end, TerminalCost):
            ends.append(ends[-1])
        else:
            x = problem.draw(end, END_POINTS) if end.is_hard else end.marginal.sample(END_POINTS)
            ends.append(array(x))
    return ends


def _places(problem: Problem) -> list[np.ndarray]:
    """Points that mark out where a built-in terminal cost is least."""
    to = getattr(getattr(problem.target, "fn", None), "to", None)
    corners = to.bounds if isinstance(to, Shape) else to if isinstance(to, Tensor) else None
    return [] if corners is None else [np.stack([array(corner) for corner in corners])]
