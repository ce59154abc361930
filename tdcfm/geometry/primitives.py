"""Shapes with a formula, in any dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.geometry.shape import Shape, dot, length, unit
from tdcfm.support.checks import (
    as_array,
    as_number,
    as_point,
    as_positive,
    checked_output,
    name_of,
    settle,
)
from tdcfm.support.gradients import live


@dataclass(frozen=True, eq=False)
class Disc(Shape):
    """The points within `radius` of `center`.

    >>> Disc([0, 0], 1.0).distance(torch.tensor([[3.0, 4.0]]))
    tensor([4.])
    """

    center: Any
    radius: float
    exact = True

    def __post_init__(self) -> None:
        center = as_point(self.center, "a Disc's center")
        settle(self, center=center, radius=as_positive(self.radius, "a Disc's radius"))

    @property
    def dim(self) -> int:
        return len(self.center)

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.center - self.radius, self.center + self.radius

    def distance(self, x: Tensor) -> Tensor:
        return length(x - live(self, "center").to(x)) - live(self, "radius")

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        offset = x - self.center.to(x)
        reach = length(offset)
        return reach - self.radius, offset / reach[..., None]

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        move, offset = b - a, a - self.center.to(a)
        nearest = (-dot(offset, move) / dot(move, move)).nan_to_num(0).clamp(0, 1)
        return length(offset.addcmul(nearest[..., None], move)) < self.radius + clearance


@dataclass(frozen=True, eq=False)
class Box(Shape):
    """The points between two corners.

    >>> Box([0, 0], [2, 1]).distance(torch.tensor([[1.0, 0.75]]))
    tensor([-0.2500])
    """

    low: Any
    high: Any
    exact = True

    def __post_init__(self) -> None:
        low, high = as_point(self.low, "a Box's low"), as_point(self.high, "a Box's high")
        if low.shape != high.shape or not (low < high).all():
            raise ValueError(
                f"a Box needs low below high on every axis, but got {low.tolist()} and "
                f"{high.tolist()}"
            )
        settle(self, low=low, high=high)

    @property
    def dim(self) -> int:
        return len(self.low)

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.low, self.high

    def distance(self, x: Tensor) -> Tensor:
        beyond = torch.maximum(live(self, "low").to(x) - x, x - live(self, "high").to(x))
        most = beyond.amax(-1)
        return torch.where(most > 0, length(beyond.clamp_min(0)), most)

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        below, above = self.low.to(x) - x, x - self.high.to(x)
        beyond = torch.maximum(below, above)
        most = beyond.amax(-1, keepdim=True)
        away = torch.where(most > 0, beyond.clamp_min(0), (beyond == most).to(x))
        reach = length(away)
        normal = torch.where(above > below, away, -away) / reach[..., None]
        return torch.where(most[..., 0] > 0, reach, most[..., 0]), normal


@dataclass(frozen=True, eq=False)
class Quadric(Shape):
    """The points where (x - center)' matrix (x - center) < level: an ellipse, a hyperbola, ...

    Its distance is a lower bound that is tight at the surface.

    >>> Quadric([[5, 0], [0, -1]], center=[0, 0], level=-0.36).distance(torch.zeros(1, 2))
    tensor([0.6000])
    """

    matrix: Any
    center: Any
    level: float = 1.0

    def __post_init__(self) -> None:
        matrix = as_array(self.matrix, "a Quadric's matrix")
        center = as_point(self.center, "a Quadric's center")
        if matrix.shape != (len(center), len(center)) or not matrix.any():
            raise ValueError(f"this Quadric needs a non-zero {len(center)} x {len(center)} matrix")
        level = as_number(self.level, "a Quadric's level")
        settle(self, matrix=(matrix + matrix.T) / 2, center=center, level=level)

    @property
    def dim(self) -> int:
        return len(self.center)

    @property
    def bounds(self) -> tuple[Tensor, Tensor] | None:
        if self._curvatures[0] <= 0 or self.level <= 0:
            return None
        reach = (self.level * self.matrix.inverse().diagonal()).sqrt()
        return self.center - reach, self.center + reach

    @cached_property
    def _is_upright(self) -> bool:
        return torch.equal(self.matrix, self.matrix.diagonal().diag())

    @cached_property
    def _curvatures(self) -> tuple[float, float]:
        values = torch.linalg.eigvalsh(self.matrix)
        return float(values[0]), float(values[-1])

    def distance(self, x: Tensor) -> Tensor:
        return self._distance_and_slope(x)[0]

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance, slope = self._distance_and_slope(x)
        return distance, unit(slope)

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        if clearance:
            return super().touches(a, b, clearance)
        # Along a segment the form is a parabola, which is least at an end or at its vertex.
        matrix, center = self.matrix.to(a), self.center.to(a)
        start, end, move = a - center, b - center, b - a
        bent = move @ matrix
        vertex = (-dot(start, bent) / dot(move, bent)).nan_to_num(0).clamp(0, 1)
        points = torch.stack([start, end, start.lerp(end, vertex[..., None])])
        return dot(points, points @ matrix).amin(0) < self.level

    def _distance_and_slope(self, x: Tensor) -> tuple[Tensor, Tensor]:
        offset, matrix = x - live(self, "center").to(x), live(self, "matrix").to(x)
        upright = self._is_upright and not matrix.requires_grad
        slope = offset * matrix.diagonal() if upright else offset @ matrix
        excess, steepness = dot(offset, slope) - live(self, "level"), length(slope)
        # The form cannot reach its level sooner than at its steepest slope and strongest bend.
        least, most = self._curvatures
        bend = torch.maximum(excess * max(-least, 0), excess * -max(most, 0))
        return excess / (steepness + bend.addcmul(steepness, steepness).sqrt()), slope


@dataclass(frozen=True, eq=False)
class SignedDistance(Shape):
    """A shape given by `fn(x)`, which maps points (n, d) to distances (n,), negative inside.

    Write `fn` in torch: its gradient is the wall's normal.

    >>> SignedDistance(lambda x: x[:, 1]).contains(torch.tensor([[0.0, -1.0]]))
    tensor([True])
    """

    fn: Callable[[Tensor], Tensor]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ValueError("SignedDistance takes a function from points (n, d) to distances (n,)")

    def distance(self, x: Tensor) -> Tensor:
        points, name = x.reshape(-1, x.shape[-1]), f"SignedDistance({name_of(self.fn)})"
        distance = checked_output(self.fn(points), (points.shape[0],), points, name)
        if torch.is_grad_enabled() and points.requires_grad and not distance.requires_grad:
            raise ValueError(f"{name} has no gradient; write it with torch operations on x")
        return distance.reshape(x.shape[:-1])
