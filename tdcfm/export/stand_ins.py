"""Parts that do a neural policy's work with tensors alone, so that a tracer can follow them.

What needs the time as a Python number is looked up in a table instead, and what searches an index
or calls shapely tries every edge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry import Map, Shape
from tdcfm.geometry.outline import offsets
from tdcfm.geometry.polygon import Outlined
from tdcfm.geometry.shape import Complement, Union
from tdcfm.interactions import Obstacle
from tdcfm.interactions.safety import SafetyFilter
from tdcfm.sde import Clock
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.storage.tree import arguments_of
from tdcfm.support.checks import as_point

_MOTION_SAMPLES = 8  # in each step


def traceable(policy: NeuralPolicy) -> NeuralPolicy:
    """The same policy, whose drift takes the time as a float64 tensor with no axes."""
    return _Policy(**arguments_of(policy))


class _Policy(NeuralPolicy):
    def population(self, t: Any) -> Population | None:
        if self.crowd is None or not self.problem.dynamics.uses_population:
            return None
        instant = (t / self.problem.horizon * (len(self.crowd) - 1)).round().long()
        return Population(self.crowd[instant[None]][0])

    @cached_property
    def _groups(self) -> list[list[Obstacle]]:
        return [[self._stand_in(obstacle) for obstacle in group] for group in super()._groups]

    @cached_property
    def _filters(self) -> tuple[SafetyFilter, SafetyFilter]:
        def stand_in(safety: SafetyFilter) -> SafetyFilter:
            variance = self.net.frame.center.new_tensor(safety.clock.variance)
            clock = _Clock(safety.clock.horizon, variance)  # type: ignore[arg-type]
            return SafetyFilter([self._stand_in(wall) for wall in safety.obstacles], clock)

        forward, backward = super()._filters
        return stand_in(forward), stand_in(backward)

    def _stand_in(self, obstacle: Obstacle) -> Obstacle:
        motion = obstacle.motion and _tabulated(obstacle.motion, self.problem.clock(self.steps))
        return _Obstacle(_plain(obstacle.shape), obstacle.weight, obstacle.clearance, motion)


class _Clock(Clock):
    def step_at(self, t: Any) -> Any:
        return (t / self.dt + 1e-3).long().clamp(0, self.steps - 1)[None]


class _Obstacle(Obstacle):
    def local(self, t: Any, x: Tensor) -> Tensor:
        return x if self.motion is None else x - self.motion(t).to(x)


def _tabulated(motion: Callable[[float], Any], clock: Clock) -> Callable[[Any], Tensor]:
    """`motion` by straight lines, to one step past the horizon, where the filter looks."""
    gap, count = clock.dt / _MOTION_SAMPLES, (clock.steps + 1) * _MOTION_SAMPLES
    table = torch.stack([as_point(motion(k * gap), "a motion") for k in range(count + 1)])

    def look_up(t: Tensor) -> Tensor:
        tick = t.cpu()[None] / gap
        row = tick.long().clamp(0, count - 1)
        return table[row].lerp(table[row + 1], tick - row)

    return look_up


def _plain(shape: Shape) -> Shape:
    if isinstance(shape, Union):
        return replace(shape, parts=tuple(map(_plain, shape.parts)))
    if isinstance(shape, Complement):
        return replace(shape, shape=_plain(shape.shape))
    return _Edges(shape.edges, isinstance(shape, Map)) if isinstance(shape, Outlined) else shape


@dataclass(frozen=True, eq=False)
class _Edges(Outlined):
    outline: Tensor
    fills_the_outside: bool

    @property
    def edges(self) -> Tensor:
        return self.outline

    def _locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        across, up = offsets(points[:, :1], points[:, 1:], self.outline)
        return (across.square() + up.square()).argmin(1), self._encloses(points)

    def _encloses(self, points: Tensor) -> Tensor:
        """By counting the edges that a ray to the right crosses."""
        x0, y0, dx, dy = self.outline.unbind(1)
        # A hair above the point, so that the ray passes through no corner.
        x, y = points[:, :1], points[:, 1:] + 1e-13 * self.outline.abs().max()
        level = (y0 > y) != (y0 + dy > y)
        crossings = (level & (x < x0 + (y - y0) * dx / dy)).sum(1)
        return crossings % 2 != int(self.fills_the_outside)
