"""Obstacles and their safety filter in tensors alone, so that a tracer can follow them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.export.tracing import interpolate, update_rows
from tdcfm.geometry import Shape
from tdcfm.geometry.cylinder import Cylinder
from tdcfm.geometry.outline import EdgeIndex
from tdcfm.geometry.polygon import Outlined
from tdcfm.geometry.shape import Complement, Union, dot, length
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
    def of(cls, safety: SafetyFilter) -> "TraceableFilter":
        walls = [traceable_obstacle(wall, safety.clock) for wall in safety.obstacles]
        return cls(walls, safety.clock)

    def drift(self, t: Any, x: Tensor, drift: Tensor, distance: Tensor | None = None) -> Tensor:
        """`distance` (n,), if given, is a lower bound on that from the walls."""
        if not self.obstacles:
            return drift
        if distance is None:
            distance = FreeSpace(tuple(self.obstacles)).distance(t + self.clock.dt, x)
        reach = (KEEP_OUT_MARGIN + REACH) * self.clock.step_noise(t, x)
        near, plain = distance < reach + length(drift) * self.clock.dt, super().drift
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
    """The shape that lies to the left of `edges` (e, 4). Its nearest edge also gives the sign."""

    edges: Tensor
    exact = True

    def distance(self, x: Tensor) -> Tensor:
        return self.distance_and_normal(x)[0]

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        points = x.to("cpu", torch.float64)
        frame = self._frames[self._nearest(points)]
        across, beyond = _offsets(points, frame)
        size = torch.hypot(across, beyond)
        # On the outline itself the offset has no direction, so the edge's own normal serves.
        sideways = across.abs() + self._hair
        normal = (
            frame[:, 2:4] * (beyond * across.sign())[:, None] + frame[:, 4:6] * sideways[:, None]
        )
        return size.copysign(across).to(x), (normal / torch.hypot(sideways, beyond)[:, None]).to(x)

    def _nearest(self, points: Tensor) -> Tensor:
        if len(self.edges) <= _FEW_EDGES:
            return _rank(points[:, None], self._frames).argmin(1)
        low, width, cells, first, counts, listed = self._index
        i, j = ((points - low) / width).clamp(0, cells + 1).long().unbind(1)
        cell = i * (cells + 2) + j
        count = counts[cell].long()
        owner = torch.repeat_interleave(count)
        torch._check(owner.shape[0] > 0)
        skip = first[cell] + count - count.cumsum(0)
        edge = listed[skip[owner] + torch.arange(owner.shape[0], device="cpu")]
        rank = _rank(points[owner], self._frames.index_select(0, edge))
        least = points[:, 0].scatter_reduce(0, owner, rank, "amin", include_self=False)
        return torch.zeros_like(cell).scatter_reduce(
            0, owner, edge * (rank == least[owner]), "amax"
        )

    @cached_property
    def _frames(self) -> Tensor:
        """(e, 7): each edge's middle, tangent, outward normal and half its length."""
        start, span = self.edges.split(2, 1)
        size = length(span)[:, None]
        outward = torch.stack([span[:, 1], -span[:, 0]], 1)
        return torch.cat([start + span / 2, span / size, outward / size, size / 2], 1)

    @cached_property
    def _hair(self) -> float:
        return 1e-12 * float(self.edges.abs().max())

    @cached_property
    def _index(self) -> tuple[Tensor, float, int, Tensor, Tensor, Tensor]:
        """The library's lists of edges for each cell, in a rim of cells that list every edge."""
        index = EdgeIndex(self.edges.numpy())
        (low, side), (cells, *lists) = index._square, index._lists
        first, counts, listed = (torch.from_numpy(table).int() for table in lists)
        first, counts = (
            torch.nn.functional.pad(table.reshape(cells, cells), [1] * 4, value=rim).flatten()
            for table, rim in ((first, len(listed)), (counts, len(self.edges)))
        )
        listed = torch.cat([listed, torch.arange(len(self.edges), device="cpu")])
        return torch.from_numpy(low - side / cells), side / cells, cells, first, counts, listed


def _offsets(points: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """How far points lie outwards of edges' lines, and beyond their ends."""
    gap, half = points - frames[..., :2], frames[..., 6]
    along = dot(gap, frames[..., 2:4])
    return dot(gap, frames[..., 4:6]), along - along.clamp(-half, half)


def _rank(points: Tensor, frames: Tensor) -> Tensor:
    """The squared distance. At a shared corner, the edge that faces the point wins the tie."""
    across, beyond = _offsets(points, frames)
    return torch.addcmul(across.square(), beyond, beyond, value=1 + 1e-6)
