"""The last word on every step near a wall.

The exact bridge grazes walls without entering them, which Gaussian steps cannot copy. The safety
moves the mean of the next step out to where the risk is worth its price.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tdcfm.geometry.shape import dot, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.sde.clock import Clock

KEEP_OUT_MARGIN = 4.2  # step noises: about one touch in 100,000 steps spent against a wall
TIGHT = 0.75  # share of a weighted wall's margin that is kept where room is dear
ONSET = 0.33  # step noises over which the push sets in; twice that where room is cheap
OPEN = 12.0  # step noises of free ground that count as the open
REACH = 3.0  # step noises beyond the margin, where the push has died away


def margin(obstacle: Obstacle, dt: float) -> float:
    """How many step noises from a wall the mean of a step should stay."""
    if obstacle.weight is None:
        return KEEP_OUT_MARGIN
    # Here the slope of the expected price of a touch equals that of a typical detour.
    return min(math.sqrt(2 * math.log(max(obstacle.weight * dt / 4, 1))), KEEP_OUT_MARGIN)


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Bends drifts and velocities (n, d) away from those obstacles that are walls."""

    obstacles: Sequence[Obstacle]
    clock: Clock

    def drift(self, t: float, x: Tensor, drift: Tensor) -> Tensor:
        """The nearest drift whose next step is safe."""
        dt, noise = self.clock.dt, self.clock.variance[self.clock.step_at(t)] ** 0.5
        move = drift * dt
        for wall in self._walls():
            room = margin(wall, dt) * noise
            rows = _within(wall, t + dt, x, length(move) + room + REACH * noise)
            if rows is None:
                continue
            start, safe = x[rows], move[rows]
            # First of all, the step must not land beyond a thin wall.
            least = room / 2 if wall.weight is None else 0.0
            safe = _short_of(wall, t, dt, start, safe, least, share=1.0)
            for _ in range(3 if wall.weight is None else 1):  # a corner has a second face
                safe = safe + _push(wall, t + dt, start + safe, room, noise)
            move[rows] = safe
        return move / dt

    def velocity(self, t: float, x: Tensor, velocity: Tensor, berth: float = 0.3) -> Tensor:
        """The nearest velocity that cannot reach a wall within half a step.

        It also stops `berth` step noises short of walls that must be kept out of.
        """
        dt, noise = self.clock.dt, self.clock.variance[self.clock.step_at(t)] ** 0.5
        move = velocity * dt
        for wall in self._walls():
            least = (berth if wall.weight is None else 0.3) * noise
            rows = _within(wall, t + dt, x, length(move) + least + noise)
            if rows is not None:
                move[rows] = _short_of(wall, t, dt, x[rows], move[rows], least, share=2.0)
        return move / dt

    def step(self, t: float, x: Tensor, velocity: Tensor) -> Tensor:
        """The velocity for one straight, noise-free step, slowed until the step touches no wall."""
        dt = self.clock.dt
        velocity = self.velocity(t, x, velocity)
        for wall in self._walls():
            start = wall.local(t, x)
            for factor in (0.5, 0.5, 0.5, 0.0):
                end = wall.local(t + dt, x + velocity * dt)
                blocked = wall.shape.touches(start, end) & ~wall.shape.contains(start)
                if not blocked.any():
                    break
                with_wall = velocity - (end - start) / dt
                velocity = torch.where(blocked[:, None], with_wall.lerp(velocity, factor), velocity)
        return velocity

    def _walls(self) -> list[Obstacle]:
        return [obstacle for obstacle in self.obstacles if obstacle.is_wall(self.clock.horizon)]


def _within(wall: Obstacle, t: float, x: Tensor, reach: Tensor) -> Tensor | slice | None:
    """The rows of x that are within reach of a wall, if any are. Most agents usually are not."""
    if torch.compiler.is_exporting():
        return slice(None)
    rows = (wall.distance(t, x) < reach).nonzero()[:, 0]
    return rows if len(rows) else None


def _understated(
    wall: Obstacle, t: float, x: Tensor, distance: Tensor, normal: Tensor
) -> Tensor | float:
    """The room that is left where a wall to keep out of is said to begin.

    A shape that only bounds its distance would otherwise close a wide neck with that wide margin.
    """
    if wall.weight is not None or wall.shape.exact:
        return 0.0
    return wall.distance(t, x - distance[:, None] * normal).clamp_min(0) * (distance > 0)


def _short_of(
    wall: Obstacle, t: float, dt: float, x: Tensor, move: Tensor, least: float, share: float
) -> Tensor:
    """Cut the move towards the wall's tangent to `share` of the room beyond `least`."""
    distance, normal = wall.distance_and_normal(t, x)
    distance = distance + _understated(wall, t, x, distance, normal)
    seen_by_wall = wall.local(t + dt, x + move) - wall.local(t, x) if wall.motion else move
    spare = (distance - least).maximum(distance.clamp_max(0))
    excess = (-dot(seen_by_wall, normal) - share * spare).clamp_min(0)
    return move + excess[:, None] * normal


def _push(wall: Obstacle, t: float, x: Tensor, room: float, noise: float) -> Tensor:
    """The shift that gives a point `room`, or centres it where a passage is narrower."""
    distance, normal = wall.distance_and_normal(t, x)
    onset = torch.full_like(distance, ONSET)
    lacking = room - distance - _understated(wall, t, x, distance, normal)
    if wall.weight is not None:
        free = (wall.distance(t, x + OPEN * noise * normal) - distance) / (OPEN * noise)
        free = (free / 0.7).clamp(0, 1).square()  # a shape may understate its distance
        onset, lacking = onset * (1 + free), lacking - room * (1 - TIGHT) * (1 - free)
    wanted = softplus(lacking / (noise * onset)) - softplus(-REACH / onset)
    wanted = (noise * onset * wanted).clamp_min(0)
    gained = wall.distance(t, x + wanted[:, None] * normal) - distance
    return ((wanted + gained.minimum(wanted)) / 2).clamp_min(0)[:, None] * normal
