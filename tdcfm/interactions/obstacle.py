"""Shapes that cost something to be in, or that must not be entered at all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import Shape
from tdcfm.interactions.base import Interaction
from tdcfm.support.checks import as_number, as_point, as_positive, settle

WALL_COST = 500.0  # nats for a whole horizon inside, from which an obstacle counts as a wall


@dataclass(frozen=True, eq=False)
class Obstacle(Interaction):
    """F = weight inside `shape` or within `clearance` of it. Without a weight: keep out.

    `motion(t)` gives the shape's displacement at time t.

    >>> from tdcfm.geometry import Disc
    >>> cart = Obstacle(Disc([0, 0], 1.0), motion=lambda t: [0, 4 * t - 2])
    """

    shape: Shape
    weight: float | None = None
    clearance: float = 0.0
    motion: Callable[[float], Any] | None = None
    uses_population = False

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Shape):
            raise ValueError(
                f"an Obstacle needs a shape from tdcfm.geometry, not {type(self.shape).__name__}; "
                "wrap a distance function in SignedDistance"
            )
        settle(self, clearance=as_positive(self.clearance, "clearance", or_zero=True))
        if self.weight is not None:
            settle(self, weight=as_number(self.weight, "an Obstacle's weight"))

    def is_wall(self, horizon: float) -> bool:
        """Whether crossing costs so much that nobody should."""
        return self.weight is None or self.weight * horizon >= WALL_COST

    def reversed(self, horizon: float) -> "Obstacle":
        """This obstacle on the clock s = horizon - t."""
        return replace(self, motion=self.motion and ReversedMotion(self.motion, horizon))

    def local(self, t: float | Sequence[float], x: Tensor) -> Tensor:
        """Points as the shape at rest sees them: (n, d) at one time, or (k, n, d) at k times."""
        if self.motion is None:
            return x
        if isinstance(t, Sequence):
            return torch.stack([self.local(now, points) for now, points in zip(t, x, strict=True)])
        shift = as_point(self.motion(t), "an Obstacle's motion")
        if len(shift) != x.shape[-1]:
            raise ValueError(f"an Obstacle's motion must return {x.shape[-1]} coordinates")
        return x - shift.to(x)

    def distance(self, t: float | Sequence[float], x: Tensor) -> Tensor:
        """The room that is left beyond the clearance."""
        distance = self.shape.distance(self.local(t, x))
        return distance - self.clearance if self.clearance else distance

    def distance_and_normal(self, t: float | Sequence[float], x: Tensor) -> tuple[Tensor, Tensor]:
        """The room that is left, and the direction in which it grows."""
        distance, normal = self.shape.distance_and_normal(self.local(t, x))
        return distance - self.clearance if self.clearance else distance, normal

    def cost(self, t: float, x: Tensor, population: Population) -> Tensor:
        price = math.inf if self.weight is None else self.weight
        return torch.zeros_like(x[:, 0]).masked_fill(self.distance(t, x) < 0, price)


@dataclass(frozen=True, eq=False)
class ReversedMotion:
    """`forward` seen on the clock s = horizon - t."""

    forward: Callable[[float], Any]
    horizon: float

    def __call__(self, t: float) -> Any:
        return self.forward(self.horizon - t)
