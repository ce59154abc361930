"""Running totals over the steps of a batch of paths, so that no path need be kept."""

import math

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import dot, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.measuring.solved import Solved
from tdcfm.sde.clock import Clock

COST_READINGS = 50  # times at which the smooth terms of F are read, at least
COST_READERS = 1024  # agents at which they are read
WAITING_NUMBERS = 2**20  # in segments near a wall, which are tested together


class Diverged(ArithmeticError):
    """A path became NaN or ran off to infinity."""


class Contacts:
    """What n paths did to one obstacle, segments between steps included."""

    def __init__(self, obstacle: Obstacle, clock: Clock, n: int) -> None:
        self.obstacle, self.clock = obstacle, clock
        self.cost = 0.0  # nats a path; nothing for a wall to keep out of
        self.touched = torch.zeros(n, dtype=torch.bool, device="cpu")
        self.breached = torch.zeros_like(self.touched)  # went deep into it, or right through
        self._room: Tensor | None = None
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._waiting_numbers = 0

    def add(self, k: int, x: Tensor, x_next: Tensor) -> None:
        """Count step k."""
        obstacle, dt = self.obstacle, self.clock.dt
        start, end = obstacle.local(k * dt, x), obstacle.local((k + 1) * dt, x_next)
        room_start = obstacle.shape.distance(start) if self._room is None else self._room
        # Room shrinks no faster than an agent moves, so most agents need no new measurement.
        stride = length(end - start)
        room = self._room = room_start - stride
        if (unsure := room < obstacle.clearance).any():
            room[unsure] = obstacle.shape.distance(end[unsure]).to(room)
        if obstacle.weight is not None:
            self.cost += obstacle.weight * dt * float((room < obstacle.clearance).sum()) / len(x)
        if not obstacle.is_wall(self.clock.horizon):
            return
        # Even exact paths enter a wall that has a weight, by about sigma / sqrt(2 weight).
        give = 3 / math.sqrt(2 * obstacle.weight * dt) if obstacle.weight else 0
        self.breached |= (room < -(2 + give) * math.sqrt(self.clock.variance[k])).cpu()
        near = (room_start.clamp_min(0) + room < stride) | (room_start < 0)
        agents = near.nonzero()[:, 0]
        self._waiting.append((agents, start[agents], end[agents]))
        self._waiting_numbers += len(agents) * x.shape[1]
        if k + 1 == self.clock.steps or self._waiting_numbers > WAITING_NUMBERS:
            self._test_waiting()

    def _test_waiting(self) -> None:
        agents, start, end = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
        self._waiting, self._waiting_numbers = [], 0
        shape = self.obstacle.shape
        if len(agents) and (hit := shape.touches(start, end)).any():
            self.touched[agents[hit].cpu()] = True
            before, after = (shape.distance_and_normal(side[hit])[1] for side in (start, end))
            self.breached[agents[hit][dot(before, after) < -0.5].cpu()] = True


class PathStatistics:
    """An observer for `Solution.sample`. It raises `Diverged` when a coordinate passes `limit`."""

    def __init__(self, solution: Solved, n: int, limit: float, costs: bool) -> None:
        self.solution, self.limit, self.costs = solution, limit, costs
        self.contacts = [Contacts(each, solution.clock, n) for each in solution.problem.obstacles]
        self.control_cost = 0.0
        self.field_cost = 0.0

    def __call__(self, k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        low, high = x_next.aminmax()
        if not -self.limit < float(low) <= float(high) < self.limit:
            raise Diverged(f"the paths became NaN or ran off to infinity at step {k + 1}")
        for contacts in self.contacts:
            contacts.add(k, x, x_next)
        if self.costs:
            self._add_costs(k, x, drift, x_next)

    def touched(self) -> float:
        """The share of paths that touched any wall."""
        touched = [contacts.touched for contacts in self.contacts]
        return float(torch.stack(touched).any(0).double().mean()) if touched else 0.0

    def _add_costs(self, k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        problem, clock = self.solution.problem, self.solution.clock
        t = k * clock.dt
        if problem.dynamics.has_drift:
            drift = drift - problem.base_drift(t, x, self._crowd(t, x))
        effort = (drift * (clock.dt / math.sqrt(clock.variance[k]))).square_().sum()
        self.control_cost += float(effort) / (2 * len(x))

        # The trapezium rule, on every few steps.
        stride = max(1, clock.steps // COST_READINGS)
        for tick, points in [(k, x), (k + 1, x_next)][: 1 + (k + 1 == clock.steps)]:
            if problem.fields.parts and (tick % stride == 0 or tick == clock.steps):
                before = max(0, (tick - 1) // stride * stride)
                span, t = (min(tick + stride, clock.steps) - before) * clock.dt / 2, tick * clock.dt
                cost = problem.field_cost(t, points[:COST_READERS], self._crowd(t, points))
                self.field_cost += span * float(cost.mean())

    def _crowd(self, t: float, x: Tensor) -> Population:
        return self.solution.population(t) or Population(x)
