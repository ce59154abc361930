"""Routes made of straight legs: what they cost, and when agents pass their corners."""

import math
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interactions.base import Sum
from tdcfm.problem import Problem

TRIES = 8  # random places for a corner that are priced at once
NODES = 16  # of the quadrature along a leg


class TravelCost:
    """The Jacobi-Maupertuis length of straight legs: the integral of sqrt(1 + F / K) ds.

    K is the kinetic energy of a direct journey from `x0` to `x1` (n, d). The least action takes
    the route that is shortest in this metric. Walls that move, and the crowd, are left out.
    """

    def __init__(self, problem: Problem, steps: int, x0: Tensor, x1: Tensor) -> None:
        self.problem, self.space = problem, problem.free_space.still
        self.noise = sum(problem.clock(1).variance)
        self.step_noise = math.sqrt(self.noise / steps)
        self.journey = math.sqrt(float(length(x1 - x0).square().mean()) + self.noise)
        shares = torch.linspace(0, 1, NODES, dtype=x0.dtype, device=x0.device)[:, None, None]
        self._probes = x0[:64].lerp(x1[:64], shares).flatten(0, 1)

    def __call__(self, a: Tensor, b: Tensor, margin: float = 0.0) -> Tensor:
        """Of the legs from `a` to `b` (..., d); infinite within `margin` of a wall's clearance."""
        cost, horizon = length(b - a), self.problem.horizon
        if self._running_cost.parts:
            shares = torch.linspace(0.03, 0.97, NODES, dtype=a.dtype, device=a.device)
            points = a.flatten(0, -2).lerp(b.flatten(0, -2), shares[:, None, None]).flatten(0, 1)
            times = self._times
            least = self._running_cost.cost(times, points.expand(len(times), -1, -1), None).amin(0)
            kinetic = self.journey**2 / (2 * self.noise * horizon)
            cost = cost * (1 + least.relu() / kinetic).sqrt().reshape(NODES, *cost.shape).mean(0)
        return cost.masked_fill(self.space.touches(0.0, a, 0.0, b, margin), math.inf)

    def of_routes(self, corners: Tensor, margin: float = 0.0) -> Tensor:
        """Of whole routes, from their corners (corners, ..., d)."""
        return self(corners[:-1], corners[1:], margin).sum(0)

    def to_distance(self, x: Tensor, distance: float) -> Tensor:
        """Points (..., d) moved along the nearest wall's normal, to about `distance` from it."""
        found, normal = self.space.distance_and_normal(0.0, x)
        return x + (distance - found)[..., None] * normal

    @cached_property
    def _times(self) -> Tensor:
        """Only what is dear at all times can be planned round without a clock."""
        times = self.problem.horizon * torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
        costs = self._running_cost.cost(times, self._probes.expand(len(times), -1, -1), None)
        return times[:1] if (costs == costs[0]).all() else times

    @cached_property
    def _running_cost(self) -> Sum:
        fields = [pair for pair in self.problem.fields.terms() if not pair[1].uses_population]
        return Sum.of([*((1.0, obstacle) for obstacle in self.problem.soft_obstacles), *fields])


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
