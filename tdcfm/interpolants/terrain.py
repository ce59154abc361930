"""Routes made of straight legs: what they cost, and when agents pass their corners."""

import math
from typing import Any

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interpolants.base import Scene

TRIES = 8  # random places for a corner that are priced at once


class Terrain:
    """The cost of straight legs, as the length of an equally dear leg in the open."""

    def __init__(self, scene: Scene, x0: Tensor, x1: Tensor) -> None:
        problem = scene.problem
        self.noise = sum(scene.clock.variance)
        self.step_noise = math.sqrt(self.noise / scene.steps)
        self.reach = float(length(x1 - x0).square().mean()) + self.noise
        self.horizon = problem.horizon
        self.walls = [wall for wall in problem.walls if wall.motion is None]
        self.tolls = [(1.0, o) for o in problem.obstacles if o not in problem.walls]
        self.tolls += [(w, term) for w, term in problem.fields.terms() if not term.uses_population]

    def room(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Distance and normal of the nearest wall."""
        distance, normal = torch.full_like(x[:, 0], math.inf), torch.zeros_like(x)
        for wall in self.walls:
            other, direction = wall.distance_and_normal(0.0, x)
            normal = torch.where((other < distance)[:, None], direction, normal)
            distance = distance.minimum(other)
        return distance, normal

    def cost(self, a: Tensor, b: Tensor, room: float = 0.0) -> Tensor:
        """Infinite through a wall. Elsewhere agents hurry where F is high (Maupertuis)."""
        cost = length(b - a)
        if self.tolls:
            shares = torch.linspace(0.03, 0.97, 16, dtype=a.dtype, device=a.device)[:, None, None]
            points = a.lerp(b, shares).flatten(0, 1)
            # Only what is dear at all times can be planned round without a clock.
            toll = torch.stack([self._toll(s * self.horizon, points) for s in (0.25, 0.5, 0.75)])
            haste = 2 * self.noise * self.horizon * toll.amin(0).clamp_min(0) / self.reach
            cost = cost * (1 + haste).sqrt().reshape(len(shares), -1).mean(0)
        for wall in self.walls:
            cost = cost.masked_fill(wall.shape.touches(a, b, wall.clearance + room), math.inf)
        return cost

    def _toll(self, t: float, x: Tensor) -> Tensor:
        nobody: Any = None  # these terms do not look at the crowd
        costs = [w * torch.as_tensor(term.cost(t, x, nobody)).to(x) for w, term in self.tolls]
        return torch.stack(costs).sum(0)


def on_clock(corners: Tensor, elapsed: Tensor) -> Tensor:
    """Paths (instants, n, d) along routes at a nearly even pace, each corner on an instant."""
    steps, legs = len(elapsed) - 1, length(corners.diff(dim=0))
    real = (legs > 0).long()
    covered = (legs.cumsum(0) / legs.sum(0).clamp_min(1e-30)).contiguous()
    nearest = torch.searchsorted((elapsed[1:] + elapsed[:-1]) / (2 * elapsed[-1]), covered)
    # Each leg has at least one step to itself.
    spare = (nearest - real.cumsum(0)).cummax(0).values.clamp_min(0).minimum(steps - real.sum(0))
    arrival = real.cumsum(0) + spare
    arrival = torch.cat([torch.zeros_like(arrival[:1]), arrival]).clamp(0, steps)
    arrival[-1] = steps
    instants = torch.arange(steps + 1, device=legs.device).repeat(legs.shape[1], 1)
    leg = torch.searchsorted(arrival.T.contiguous(), instants).clamp(1, len(legs)).T
    start, end = elapsed[arrival.gather(0, leg - 1)], elapsed[arrival.gather(0, leg)]
    share = ((elapsed[:, None] - start) / (end - start).clamp_min(1e-30))[..., None]
    leg = leg[..., None].expand(-1, -1, corners.shape[2])
    return corners.gather(0, leg - 1).lerp(corners.gather(0, leg), share)
