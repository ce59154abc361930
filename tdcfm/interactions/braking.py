"""A safety filter for agents that must brake in time: a second-order control barrier function.

With h the distance to a wall, less a margin, it enforces h + τ h' + τ² h'' / 4 ≥ 0 by the least
change of control. That is critical damping, so h never changes sign, whatever the speed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tdcfm.geometry.shape import dot, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.interactions.safety import FLOW_MARGIN, SafetyFilter, margin, replaced, within
from tdcfm.sde.clock import Clock
from tdcfm.support.times import Time

if TYPE_CHECKING:
    from tdcfm.problem import Problem

BRAKING_STEPS = 8  # in τ; with fewer, Euler's steps would not follow the damping
PASSES = 3  # a corner has a second face


@dataclass(frozen=True, eq=False)
class BrakingFilter(SafetyFilter):
    """For noise that is a matrix. `matrix` is the linear part of the drift."""

    matrix: Tensor

    @classmethod
    def wall_noise(cls, problem: Problem, clock: Clock) -> float:
        """The deviation of the distance of an agent that is held against a wall, at its largest."""
        push = cls((), clock, problem.affine_drift.matrix)._push[: problem.positions]
        return float(torch.linalg.matrix_norm(push, 2)) * max(clock.variance) ** 0.5 * _held(clock)

    def drift(self, t: Time, x: Tensor, drift: Tensor) -> Tensor:
        noise = self.clock.step_noise(t, x) * _held(self.clock)
        widest = self._push.to(x).norm()
        for wall in self.obstacles:
            reach = (
                length(self._move(wall, t, x, drift)) + margin(wall, self.clock.dt) * noise * widest
            )
            if (rows := within(wall, t, x, reach)) is not None:
                drift = replaced(drift, rows, self._braked(wall, t, x[rows], drift[rows], noise))
        return drift

    def _move(self, wall: Obstacle, t: Time, x: Tensor, drift: Tensor) -> Tensor:
        """τ h' + τ² h'' / 4 as a vector, beside a wall that may itself move."""
        carried = (wall.local(t + self.clock.dt, x) - wall.local(t, x)) / self.clock.dt
        return self._tau * (drift @ self._lookahead.T.to(x) + carried)

    def _braked(
        self, wall: Obstacle, t: Time, x: Tensor, drift: Tensor, noise: Tensor | float
    ) -> Tensor:
        start, push, mixing = wall.local(t, x), self._push.to(x), self._mixing.to(x)
        for look in range(PASSES):
            move = self._move(wall, t, x, drift)
            # The wall that is nearest now, and then those that are nearest on the way.
            probe = start + move * (look / (PASSES - 1))
            distance, normal = wall.shape.distance_and_normal(probe)
            if look:  # beyond a thin wall, the way out points onwards
                beyond = (dot(normal, move) > 0) & (distance < 0)
                normal = normal * ~beyond[:, None]
            way = normal @ push
            wanted = wall.clearance + margin(wall, self.clock.dt) * noise * length(way)
            lacking = (wanted - distance - dot(normal, start + move - probe)).clamp_min(0)
            gain = self._tau * dot(way, way).clamp_min(1e-12)
            drift = drift + (lacking / gain)[:, None] * way @ mixing.T
        return drift

    def velocity(self, t: Time, x: Tensor, velocity: Tensor, berth: float = FLOW_MARGIN) -> Tensor:
        return self.drift(t, x, velocity)

    def step(self, t: float, x: Tensor, velocity: Tensor) -> Tensor:
        return self.drift(t, x, velocity)

    @property
    def _mixing(self) -> Tensor:
        assert self.clock.mixing is not None
        return self.clock.mixing

    @property
    def _tau(self) -> float:
        return self.clock.dt * _steps(self.clock)

    @cached_property
    def _lookahead(self) -> Tensor:
        return torch.eye(len(self.matrix)).to(self.matrix) + self._tau / 4 * self.matrix

    @cached_property
    def _push(self) -> Tensor:
        return self._lookahead @ self._mixing


def _steps(clock: Clock) -> int:
    """Noise of full rank needs no braking: one step's control can stop an agent."""
    return 1 if clock.mixing is None or len(clock.mixing.T) == len(clock.mixing) else BRAKING_STEPS


def _held(clock: Clock) -> float:
    """A damped oscillator's stationary deviation, in units of one step's push."""
    return max(_steps(clock) / 2, 1) ** 0.5


def safety_filter(problem: Problem, clock: Clock, backward: bool = False) -> SafetyFilter:
    """The filter that suits a problem's noise; `backward`, on the clock s = horizon - t."""
    walls = [wall.reversed(problem.horizon) if backward else wall for wall in problem.walls]
    clock = clock.reversed() if backward else clock
    if problem.is_brownian or not walls:
        return SafetyFilter(walls, clock)
    return BrakingFilter(walls, clock, problem.affine_drift.matrix * (-1 if backward else 1))
