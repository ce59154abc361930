"""Obstacles and their safety filter in tensors alone, so that a tracer can follow them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad

from tdcfm.export.tracing import interpolate, update_rows
from tdcfm.geometry import Shape
from tdcfm.geometry.cylinder import Cylinder
from tdcfm.geometry.outline import EdgeIndex
from tdcfm.geometry.polygon import Outlined
from tdcfm.geometry.shape import Complement, Union, dot, unit
from tdcfm.interactions import Obstacle
from tdcfm.interactions.free_space import FreeSpace
from tdcfm.interactions.safety import KEEP_OUT_MARGIN, REACH, SafetyFilter
from tdcfm.sde import Clock
from tdcfm.solvers.whitening.obstacles import MappedShape, Widened

_MOTION_SAMPLES = 8  # in each step
_FEW_EDGES = 8  # up to here, trying every edge is quicker than looking the nearest one up


def traceable_obstacle(obstacle: Obstacle, clock: Clock) -> Obstacle:
    """The same obstacle, which takes the time as a tensor with no axes."""
    motion = obstacle.motion and _tabulated(obstacle, clock)
    return _TabulatedObstacle(
        _traceable(obstacle.shape), obstacle.weight, obstacle.clearance, motion
    )


@dataclass(frozen=True, eq=False)
class TraceableFilter(SafetyFilter):
    """The same safety filter, which spends nothing on agents that are far from every wall."""

    @classmethod
    def of(cls, safety: SafetyFilter) -> TraceableFilter:
        walls = [traceable_obstacle(wall, safety.clock) for wall in safety.obstacles]
        return cls(walls, safety.clock)

    def drift(self, t: Any, x: Tensor, drift: Tensor, distance: Tensor | None = None) -> Tensor:
        """`distance` (n,), if given, is a lower bound on that from the walls."""
        if not self.obstacles:
            return drift
        if distance is None:
            distance = FreeSpace(tuple(self.obstacles)).distance(t + self.clock.dt, x)
        reach = (KEEP_OUT_MARGIN + REACH) * max(self.clock.variance) ** 0.5
        near = distance.sub(vector_norm(drift, dim=1), alpha=self.clock.dt) < reach
        plain = super().drift
        return update_rows(near, lambda t, drift, x: plain(t, x, drift), t, drift, x)


class _TabulatedObstacle(Obstacle):
    def displacement(self, t: Any) -> Tensor:
        return self.motion(t)  # type: ignore[misc, no-any-return]


def _tabulated(obstacle: Obstacle, clock: Clock) -> Callable[[Any], Tensor]:
    """The motion by straight lines, to one step past the horizon, where the filter looks."""
    ticks = torch.arange((clock.steps + 1) * _MOTION_SAMPLES + 1, dtype=torch.float64, device="cpu")
    times = ticks * clock.dt / _MOTION_SAMPLES
    table = obstacle.displacement(times)
    return lambda t: interpolate(t.cpu(), times, table)


def _traceable(shape: Shape) -> Shape:
    if isinstance(shape, Union):
        return replace(shape, parts=tuple(map(_traceable, shape.parts)))
    if isinstance(shape, Cylinder):
        return replace(shape, base=_traceable(shape.base))
    if isinstance(shape, Complement | MappedShape | Widened):
        return replace(shape, shape=_traceable(shape.shape))
    return _IndexedOutline(shape.edges) if isinstance(shape, Outlined) else shape


@dataclass(frozen=True, eq=False)
class _IndexedOutline(Shape):
    """The shape that lies to the left of `edges` (e, 4). Its nearest edge also gives the sign.

    An edge is where four half-planes meet, so a point's distance from it is the length of the
    vector of its excesses over them. That takes few operations, each of which a program pays for.
    """

    edges: Tensor
    exact = True

    def distance(self, x: Tensor) -> Tensor:
        return _signed_length(self._measure(x)[1]).to(x)

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        planes, excess = self._measure(x)
        # On the outline itself the offset has no direction, so the edge's own normal serves.
        weights = excess.relu().copysign(excess[:, :1]) + self._hair
        normal = (weights * planes[..., :2]).sum(1)
        return _signed_length(excess).to(x), (normal / vector_norm(normal, 2, 1, True)).to(x)

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The half-planes (n, 4, 3) of each point's nearest edge, and its excesses (n, 4, 1)."""
        points = pad(x.to("cpu", torch.float64) - self._index.low, (0, 1), value=1.0)[..., None]
        planes = self._planes.index_select(0, self._nearest(points))
        return planes, planes.bmm(points)

    def _nearest(self, points: Tensor) -> Tensor:
        if len(self.edges) <= _FEW_EDGES:
            excess = points[..., 0] @ self._planes.flatten(0, 1).T
            return vector_norm(excess.relu().unflatten(1, (-1, 4)), dim=2).argmin(1)
        _, width, cells, ends, counts, listed = self._index
        i, j, _ = (points / width).clamp(0, cells - 1).long()[..., 0].unbind(1)
        cell = j.add(i, alpha=cells)
        count = counts.index_select(0, cell)
        owner = torch.repeat_interleave(count).long()
        torch._check(owner.shape[0] > 0)
        skip = (ends.index_select(0, cell) - count.cumsum(0)).index_select(0, owner)
        edge = listed.index_select(0, skip + torch.arange(owner.shape[0], device="cpu"))
        excess = self._planes.index_select(0, edge).bmm(points.index_select(0, owner))
        far = vector_norm(excess.relu(), dim=(1, 2))
        least = far.new_empty(cell.shape).scatter_reduce(0, owner, far, "amin", include_self=False)
        chosen = edge * (far == least.index_select(0, owner))
        return cell.scatter_reduce(0, owner, chosen, "amax", include_self=False)

    @cached_property
    def _planes(self) -> Tensor:
        """(e, 4, 3): the outer side, the inner side and both ends, about the index's corner."""
        start, span = self.edges.split(2, 1)
        along = unit(span)
        outward = torch.stack([along[:, 1], -along[:, 0]], 1)
        along = along * (1 + 5e-7)  # at a shared corner, the edge that faces the point wins the tie
        normals = torch.stack([outward, -outward, -along, along], 1)
        through = torch.stack([start, start, start, start + span], 1) - self._index.low
        return torch.cat([normals, -dot(normals, through)[..., None]], 2)

    @cached_property
    def _hair(self) -> Tensor:
        return 1e-12 * self.edges.abs().max() * torch.eye(4, 1, dtype=torch.float64, device="cpu")

    @cached_property
    def _index(self) -> _Cells:
        index = EdgeIndex(self.edges.numpy())
        (low, side), (cells, *lists) = index._square, index._lists
        first, counts, listed = (torch.from_numpy(table).int() for table in lists)
        first, counts = (
            pad(table.reshape(cells, cells), [1] * 4, value=rim).flatten()
            for table, rim in ((first, len(listed)), (counts, len(self.edges)))
        )
        listed = torch.cat([listed, torch.arange(len(self.edges), device="cpu")])
        corner = torch.from_numpy(low - side / cells)
        return _Cells(corner, side / cells, cells + 2, first + counts, counts, listed)


class _Cells(NamedTuple):
    """The library's lists of edges for each cell, in a rim of cells that list every edge."""

    low: Tensor
    width: float
    cells: int
    ends: Tensor
    counts: Tensor
    listed: Tensor


def _signed_length(excess: Tensor) -> Tensor:
    return vector_norm(excess.relu(), dim=1).copysign(excess[:, 0])[:, 0]
