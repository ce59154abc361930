"""A safety filter: the least change to a drift that keeps its next step off the walls.

The exact bridge grazes walls without entering them, which Gaussian steps cannot copy. With h the
signed distance to a wall, the filter enforces the chance constraint h(x + drift dt) >= k sigma √dt
by projecting along the wall's normal, as a discrete-time control barrier function does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tdcfm.geometry.shape import dot, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.sde.clock import Clock
from tdcfm.support.times import Time

# Lengths are in step noises, sigma √dt.
KEEP_OUT_MARGIN = 4.2  # about one touch in 100,000 steps spent against a wall
FLOW_MARGIN = 0.3  # for steps with no noise, which need only allow for the wall's curvature
TIGHT = 0.75  # share of a weighted wall's margin that is kept in a narrow passage
ONSET = 0.33  # over which the projection is smoothed; twice that in the open
OPEN = 12.0  # free length beside a wall that counts as the open
REACH = 3.0  # beyond the margin, where the smoothed projection has died away


def margin(obstacle: Obstacle, dt: float) -> float:
    """k: how many step noises from a wall the mean of a step should stay."""
    if obstacle.weight is None:
        return KEEP_OUT_MARGIN
    # Here the slope of the expected price of a touch equals that of a typical detour.
    return min(math.sqrt(2 * math.log(max(obstacle.weight * dt / 4, 1))), KEEP_OUT_MARGIN)


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Keeps drifts (n, d) off `obstacles`, all walls, at one time or a time (n,) for each row."""

    obstacles: Sequence[Obstacle]
    clock: Clock

    def drift(self, t: Time, x: Tensor, drift: Tensor) -> Tensor:
        """The nearest drift whose next step keeps the `margin`."""
        if not self.obstacles:
            return drift
        dt, noise = self.clock.dt, self.clock.step_noise(t, x)
        move = drift * dt
        for wall in self.obstacles:
            wanted = margin(wall, dt) * noise
            rows = within(wall, t + dt, x, length(move) + wanted + REACH * noise)
            if rows is None:
                continue
            # First of all, the step must not land beyond a thin wall.
            start, least = x[rows], wanted / 2 if wall.weight is None else 0.0
            safe = _limit_approach(wall, t, dt, start, move[rows], least, rate=1.0)
            for _ in range(3 if wall.weight is None else 1):  # a corner has a second face
                safe = safe + _projection(wall, t + dt, start + safe, wanted, noise)
            move = replaced(move, rows, safe)
        return move / dt

    def velocity(self, t: Time, x: Tensor, velocity: Tensor, berth: float = FLOW_MARGIN) -> Tensor:
        """The nearest velocity that cannot reach a wall within half a step.

        It also stops `berth` step noises short of walls that must be kept out of.
        """
        if not self.obstacles:
            return velocity
        dt, noise = self.clock.dt, self.clock.step_noise(t, x)
        move = velocity * dt
        for wall in self.obstacles:
            least = (berth if wall.weight is None else FLOW_MARGIN) * noise
            rows = within(wall, t + dt, x, length(move) + least + noise)
            if rows is not None:
                safe = _limit_approach(wall, t, dt, x[rows], move[rows], least, rate=2.0)
                move = replaced(move, rows, safe)
        return move / dt

    def step(self, t: float, x: Tensor, velocity: Tensor) -> Tensor:
        """The velocity for one straight, noise-free step, halved until the step touches no wall."""
        dt = self.clock.dt
        velocity = self.velocity(t, x, velocity)
        for wall in self.obstacles:
            start = wall.local(t, x)
            for factor in (0.5, 0.5, 0.5, 0.0):
                end = wall.local(t + dt, x + velocity * dt)
                blocked = wall.shape.touches(start, end)
                if blocked.any():
                    blocked &= ~wall.shape.contains(start)
                if not blocked.any():
                    break
                with_wall = velocity - (end - start) / dt
                velocity = torch.where(blocked[:, None], with_wall.lerp(velocity, factor), velocity)
        return velocity


def within(wall: Obstacle, t: Time, x: Tensor, reach: Tensor) -> Tensor | slice | None:
    """The rows of x that are within reach of a wall, if any are. Most agents usually are not."""
    if isinstance(t, Tensor):  # a traced time, or one for each row
        return slice(None)
    rows = (wall.distance(t, x) < reach).nonzero()[:, 0]
    return rows if len(rows) else None


def replaced(move: Tensor, rows: Tensor | slice, safe: Tensor) -> Tensor:
    return safe if isinstance(rows, slice) else move.index_copy(0, rows, safe)


def _understatement(
    wall: Obstacle, t: Time, x: Tensor, distance: Tensor, normal: Tensor
) -> Tensor | float:
    """By how much an inexact shape understates its distance, from one step of sphere tracing.

    The wide margin of a wall to keep out of would otherwise close a neck that is wide enough.
    """
    if wall.weight is not None or wall.shape.exact:
        return 0.0
    return wall.distance(t, x - distance[:, None] * normal).clamp_min(0) * (distance > 0)


def _limit_approach(
    wall: Obstacle, t: Time, dt: float, x: Tensor, move: Tensor, least: Tensor | float, rate: float
) -> Tensor:
    """The barrier condition: a move may approach the wall by at most rate x (h(x) - least)."""
    distance, normal = wall.distance_and_normal(t, x)
    distance = distance + _understatement(wall, t, x, distance, normal)
    relative = wall.local(t + dt, x + move) - wall.local(t, x) if wall.motion else move
    spare = (distance - least).maximum(distance.clamp_max(0))
    excess = (-dot(relative, normal) - rate * spare).clamp_min(0)
    return move + excess[:, None] * normal


def openness(
    distance_of: Callable[[Tensor], Tensor],
    x: Tensor,
    distance: Tensor,
    normal: Tensor,
    noise: Tensor | float,
) -> Tensor:
    """For points (n, d) beside a wall: 1 in the open, falling to 0 in a narrow passage."""
    far = torch.full_like(distance, OPEN) * noise
    free = (distance_of(x + far[:, None] * normal) - distance) / far
    return (free / 0.7).clamp(0, 1).square()  # a shape may understate its distance


def _projection(
    wall: Obstacle, t: Time, x: Tensor, wanted: Tensor | float, noise: Tensor | float
) -> Tensor:
    """The shift that takes a point to the distance `wanted`, or to the middle of a narrower gap."""
    distance, normal = wall.distance_and_normal(t, x)
    onset = torch.full_like(distance, ONSET)
    lacking = wanted - distance - _understatement(wall, t, x, distance, normal)
    if wall.weight is not None:
        free = openness(partial(wall.distance, t), x, distance, normal, noise)
        onset, lacking = onset * (1 + free), lacking - wanted * (1 - TIGHT) * (1 - free)
    shift = softplus(lacking / (noise * onset)) - softplus(-REACH / onset)
    shift = (noise * onset * shift).clamp_min(0)
    gained = wall.distance(t, x + shift[:, None] * normal) - distance
    return ((shift + gained.minimum(shift)) / 2).clamp_min(0)[:, None] * normal
