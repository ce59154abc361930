"""Shapes that cost something to be in, or that must not be entered at all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tdcfm.density.population import Population
from tdcfm.geometry.cylinder import Cylinder
from tdcfm.geometry.shape import Shape
from tdcfm.interactions.base import Interaction
from tdcfm.support.checks import as_number, as_point, as_positive, settle
from tdcfm.support.gradients import is_tracking, live, stacked, tracked
from tdcfm.support.times import Time, batched, is_batch

WALL_COST = 500.0  # nats for a whole horizon inside, from which an obstacle counts as a wall
KEPT_TIMES = 100_000  # at which a motion's values are remembered

Times = Time | Sequence[float]


@dataclass(frozen=True, eq=False)
class Obstacle(Interaction):
    """F = weight inside `shape` or within `clearance` of it. Without a weight: keep out.

    `motion(t)` gives the shape's displacement at time t. A subclass with a `cost` of its own is an
    ordinary running cost, which must be finite.

    >>> from tdcfm.geometry import Disc
    >>> cart = Obstacle(Disc([0, 0], 1.0), motion=lambda t: [0, 4 * t - 2])
    """

    shape: Shape
    weight: float | None = None
    clearance: float = 0.0
    motion: Callable[[float], Any] | None = None
    uses_population = False
    sees_velocities = False

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Shape):
            raise ValueError(
                f"an Obstacle needs a shape from tdcfm.geometry, not {type(self.shape).__name__}; "
                "wrap a distance function in SignedDistance"
            )
        if self.motion is not None and not callable(self.motion):
            raise ValueError("an Obstacle's motion must be a function from t to a displacement")
        settle(self, clearance=as_positive(self.clearance, "clearance", or_zero=True))
        if self.weight is not None:
            settle(self, weight=as_number(self.weight, "an Obstacle's weight"))

    def is_wall(self, horizon: float) -> bool:
        """Whether crossing costs so much that nobody should."""
        return self.weight is None or self.weight * horizon >= WALL_COST

    def reversed(self, horizon: float) -> Obstacle:
        """This obstacle on the clock s = horizon - t."""
        motion = self.motion and ReversedMotion(self.motion, horizon)
        return replace(self, **tracked(self), motion=motion)

    def on_states(self, positions: int | None) -> Obstacle:
        """This obstacle for states that begin with so many `positions`; with None, as it is."""
        if positions is None:
            return self
        return replace(self, **tracked(self), shape=Cylinder(self.shape, positions))

    def displacement(self, t: Times) -> Tensor:
        """`motion` in float64 on the CPU: (d,) at one time, or (b, d) at b times."""
        motion: Any = self.motion
        if not is_batch(t) and not isinstance(t, Sequence):
            if is_tracking():
                return stacked(motion(t)).reshape(-1)
            return as_point(motion(t), "an Obstacle's motion")
        times = tuple(t.tolist() if isinstance(t, Tensor) else t)  # type: ignore[arg-type]
        known, middle = self._displacements, len(times) // 2
        # One fresh value shows whether the function has been changed since.
        if times not in known or not known[times][middle].equal(self.displacement(times[middle])):
            if sum(map(len, known)) > KEPT_TIMES:
                known.clear()
            values = {now: self.displacement(now) for now in set(times)}
            known[times] = torch.stack([values[now] for now in times])
        return known[times]

    def local(self, t: Times, x: Tensor) -> Tensor:
        """Points as the shape at rest sees them: (n, d) at one time, or (b, ..., d) at b times."""
        if self.motion is None:
            return x
        shift = self.displacement(t).to(x)
        dim = self.shape.positions if isinstance(self.shape, Cylinder) else x.shape[-1]
        if shift.shape[-1] != dim:
            raise ValueError(f"an Obstacle's motion must return {dim} coordinates")
        shift = pad(shift, (0, x.shape[-1] - dim))
        return x - shift.reshape(-1, *[1] * (x.ndim - 2), x.shape[-1])

    def distance(self, t: Times, x: Tensor) -> Tensor:
        """The signed distance from the shape, less the clearance."""
        distance = self.shape.distance(self.local(t, x))
        return distance - live(self, "clearance") if self.clearance or is_tracking() else distance

    def distance_and_normal(self, t: Times, x: Tensor) -> tuple[Tensor, Tensor]:
        """`distance`, and the unit vector along which it grows."""
        distance, normal = self.shape.distance_and_normal(self.local(t, x))
        return distance - self.clearance if self.clearance else distance, normal

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        price = math.inf if self.weight is None else self.weight
        return torch.zeros_like(x[..., 0]).masked_fill(self.distance(t, x) < 0, price)

    @cached_property
    def _displacements(self) -> dict[tuple[float, ...], Tensor]:
        return {}


def is_plain_obstacle(term: Interaction) -> bool:
    """Whether `term` is an obstacle whose shape and weight say all about its cost."""
    return type(term).cost is Obstacle.cost


@dataclass(frozen=True, eq=False)
class ReversedMotion:
    """`forward` seen on the clock s = horizon - t."""

    forward: Callable[[float], Any]
    horizon: float

    def __call__(self, t: float) -> Any:
        return self.forward(self.horizon - t)
