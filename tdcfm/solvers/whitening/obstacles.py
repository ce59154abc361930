"""Obstacles in coordinates z, where the user's own are x = M z. `back` is that map."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.geometry import Box, Polygon, Shape
from tdcfm.geometry.polygon import Outlined
from tdcfm.geometry.shape import Complement, Union, length
from tdcfm.interactions import Obstacle
from tdcfm.solvers.whitening.parts import LinearMap
from tdcfm.support.checks import as_point


def mapped_obstacle(obstacle: Obstacle, back: LinearMap) -> Obstacle:
    """The same obstacle, whose distances are measured in z."""
    shape = _mapped(obstacle.shape, back)
    if obstacle.clearance:
        shape = Widened(shape, back, obstacle.clearance)
    motion = obstacle.motion and MappedMotion(obstacle.motion, back)
    return Obstacle(shape, obstacle.weight, motion=motion)


def _mapped(shape: Shape, back: LinearMap) -> Shape:
    """Parts and edges are mapped one by one, since the map changes which of them is nearest."""
    if isinstance(shape, Union):
        return Union(tuple(_mapped(part, back) for part in shape.parts))
    if isinstance(shape, Complement):
        return ~_mapped(shape.shape, back)
    if type(shape) is Box and back.matrix.ndim == 1:
        return Box(back.inverse(shape.low), back.inverse(shape.high))
    if type(shape) is Box and shape.dim == 2:
        shape = Polygon(torch.cartesian_prod(*torch.stack(shape.bounds, 1))[[0, 1, 3, 2]])
    return MappedOutline(shape, back) if isinstance(shape, Outlined) else MappedShape(shape, back)


@dataclass(frozen=True, eq=False)
class MappedOutline(Outlined):
    """A planar `outline`, under a map that is no reflection."""

    outline: Outlined
    back: LinearMap

    @cached_property
    def edges(self) -> Tensor:
        return self.back.inverse(self.outline.edges.unflatten(1, (2, 2))).flatten(1)

    def _encloses(self, points: Tensor) -> Tensor:
        return self.outline._encloses(self.back(points))


@dataclass(frozen=True, eq=False)
class MappedShape(Shape):
    """Any `shape`. Its distance is that of the tangent plane at its nearest point in x."""

    shape: Shape
    back: LinearMap

    @property
    def dim(self) -> int:
        return len(self.back.matrix)

    @property
    def bounds(self) -> tuple[Tensor, Tensor] | None:
        if self.shape.bounds is None:
            return None
        (low, high), onto = self.shape.bounds, self.back.inverse
        middle, reach = onto((low + high) / 2), LinearMap(onto.matrix.abs())((high - low) / 2)
        return middle - reach, middle + reach

    def distance(self, x: Tensor) -> Tensor:
        return self.distance_and_normal(x)[0]

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance, normal = self.shape.distance_and_normal(self.back(x))
        slope = self.back.pull(normal)
        steepness = length(slope).where(length(normal) > 0.5, 1)  # a centre has no normal
        return distance / steepness, slope / steepness[..., None]

    def contains(self, x: Tensor) -> Tensor:
        return self.shape.contains(self.back(x))


@dataclass(frozen=True, eq=False)
class Widened(Shape):
    """A `shape` in z, whose distance is less a `clearance` that is round in x."""

    shape: Shape
    back: LinearMap
    clearance: float

    exact = property(lambda self: self.shape.exact)  # type: ignore
    dim = property(lambda self: self.shape.dim)  # type: ignore
    bounds = property(lambda self: self.shape.bounds)  # type: ignore

    def distance(self, x: Tensor) -> Tensor:
        return self.distance_and_normal(x)[0]

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance, normal = self.shape.distance_and_normal(x)
        return distance - self.clearance * length(self.back.inverse.pull(normal)), normal

    def contains(self, x: Tensor) -> Tensor:
        return self.shape.contains(x)

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        return super().touches(a, b, clearance) if clearance else self.shape.touches(a, b)


@dataclass(frozen=True, eq=False)
class MappedMotion:
    """M⁻¹ motion(t)."""

    motion: Callable[[float], Any]
    back: LinearMap

    def __call__(self, t: float) -> Tensor:
        return self.back.inverse(as_point(self.motion(t), "an Obstacle's motion"))
