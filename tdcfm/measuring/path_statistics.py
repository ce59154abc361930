"""Running totals over the steps of a batch of paths, so that no path need be kept."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import dot, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.measuring.margin import MarginPrice
from tdcfm.measuring.solved import Solved
from tdcfm.sde.clock import Clock

SMOOTH_READINGS, ROUGH_READINGS = 50, 400  # times at which F is read, at least
SNAPSHOTS = 8  # parts of the horizon, between which a crowd that agents react to is kept
TOUCH = 15.0  # nats for a step that ends in a wall to keep out of, in place of infinity
MOST_PARTS = 64  # into which a step is cut to follow a moving wall
WAITING_NUMBERS = 2**20  # in segments near a wall, which are tested together


class RunawayPaths(ArithmeticError):
    """A path became NaN or ran off to infinity."""


class Mark(NamedTuple):
    """The agents (n, d) at time t, with their totals until then."""

    t: float
    x: Tensor
    work: Tensor  # (n,): ∫ (½|Z|² + F) dt + ∫ Z · dW
    step_error: float


class WallContacts:
    """What n paths did to one obstacle, between steps too, in `parts` pieces of each step."""

    def __init__(self, obstacle: Obstacle, clock: Clock, n: int, parts: int) -> None:
        self.obstacle, self.clock, self.parts = obstacle, clock, parts if obstacle.motion else 1
        self.steps_inside = torch.zeros(n, dtype=torch.float64, device="cpu")
        self.touched = torch.zeros(n, dtype=torch.bool, device="cpu")
        self.breached = torch.zeros_like(self.touched)  # went deep into it, or right through
        self._distance: Tensor | None = None
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._waiting_numbers = 0

    @property
    def cost(self) -> float:
        """Nats a path; nothing for a wall to keep out of."""
        return (self.obstacle.weight or 0) * self.clock.dt * float(self.steps_inside.mean())

    @property
    def price(self) -> float:
        """Nats for each step that ends inside."""
        return TOUCH if self.obstacle.weight is None else self.obstacle.weight * self.clock.dt

    def add(self, k: int, x: Tensor, x_next: Tensor) -> None:
        """Count step k."""
        shares = [part / self.parts for part in range(self.parts + 1)]
        seen = (self.obstacle.local((k + s) * self.clock.dt, x.lerp(x_next, s)) for s in shares)
        for start, end in pairwise(seen):
            distance = self._follow(k, start, end)
        self.steps_inside += (distance < self.obstacle.clearance).cpu()
        if self._waiting and (k + 1 == self.clock.steps or self._waiting_numbers > WAITING_NUMBERS):
            self._test_waiting()

    def _follow(self, k: int, start: Tensor, end: Tensor) -> Tensor:
        """Count one straight piece; a lower bound on its end's distance, exact near the shape."""
        obstacle = self.obstacle
        before = obstacle.shape.distance(start) if self._distance is None else self._distance
        # Distance shrinks no faster than an agent moves, so most agents need no new measurement.
        stride = length(end - start)
        distance = self._distance = before - stride
        if (unsure := distance < obstacle.clearance).any():
            distance[unsure] = obstacle.shape.distance(end[unsure]).to(distance)
        if obstacle.is_wall(self.clock.horizon):
            # Even exact paths enter a wall that has a weight, by about sigma / sqrt(2 weight).
            give = 3 / math.sqrt(2 * self.price) if obstacle.weight else 0
            self.breached |= (distance < -(2 + give) * math.sqrt(self.clock.variance[k])).cpu()
            agents = ((before.clamp_min(0) + distance < stride) | (before < 0)).nonzero()[:, 0]
            self._waiting.append((agents, start[agents], end[agents]))
            self._waiting_numbers += len(agents) * start.shape[1]
        return distance

    def _test_waiting(self) -> None:
        agents, start, end = (torch.cat(parts) for parts in zip(*self._waiting, strict=True))
        self._waiting, self._waiting_numbers = [], 0
        shape = self.obstacle.shape
        if len(agents) and (hit := shape.touches(start, end)).any():
            self.touched[agents[hit].cpu()] = True
            before, after = (shape.distance_and_normal(side[hit])[1] for side in (start, end))
            self.breached[agents[hit][dot(before, after) < -0.5].cpu()] = True


class PathContacts:
    """An observer for `Solution.sample`. It raises `RunawayPaths` for a coordinate past `limit`."""

    def __init__(self, solution: Solved, n: int, limit: float) -> None:
        self.solution, self.limit = solution, limit
        problem, clock = solution.problem, solution.clock
        parts = min(math.ceil(problem.steps_for_motion / clock.steps), MOST_PARTS)
        self.contacts = [WallContacts(each, clock, n, parts) for each in problem.obstacles]

    def __call__(self, k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        low, high = x_next.aminmax()
        if not -self.limit < float(low) <= float(high) < self.limit:
            raise RunawayPaths(f"they became NaN or ran off to infinity at step {k + 1}")
        for contacts in self.contacts:
            contacts.add(k, x, x_next)

    def touched(self) -> float:
        """The share of paths that touched any wall."""
        touched = [contacts.touched for contacts in self.contacts]
        return float(torch.stack(touched).any(0).double().mean()) if touched else 0.0


class PathStatistics(PathContacts):
    """Also adds up what each noisy path pays, and its odds against the uncontrolled motion.

    `marks` come to hold the totals so far at the two instants of `window`.
    """

    def __init__(self, solution: Solved, n: int, limit: float, window: tuple[int, int]) -> None:
        super().__init__(solution, n, limit)
        self.window, self.marks = window, list[Mark]()
        self.control_cost = 0.0
        #: ¼ Σ|ΔZ|² dt: the KL that steps of fixed variance leave, whatever their drift.
        self.step_error = 0.0
        self.log_ratio = torch.zeros(n, dtype=torch.float64, device="cpu")
        self.field_cost = torch.zeros_like(self.log_ratio)
        self.snapshots: dict[float, Tensor] = {}
        #: None with momentum, which keeps no such margin, and with no wall to keep out of.
        self.margin: MarginPrice | None = None
        if solution.problem.free_space.keep_out.walls and not solution.problem.dynamics.positions:
            self.margin = MarginPrice(solution)
        steps, self._control = solution.clock.steps, torch.zeros(())
        smooth = all(term.smooth for term in solution.problem.fields.parts)
        self._stride = max(1, steps // (SMOOTH_READINGS if smooth else ROUGH_READINGS))
        self._snapshot_steps = {round(i * steps / SNAPSHOTS) for i in range(1, SNAPSHOTS)}

    @property
    def running_cost(self) -> float:
        """E ∫ F dt."""
        return float(self.field_cost.mean()) + sum(contacts.cost for contacts in self.contacts)

    def __call__(self, k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        if k == self.window[0]:
            self._mark(k, x)
        super().__call__(k, x, drift, x_next)
        problem, clock = self.solution.problem, self.solution.clock
        t, dt, noise = k * clock.dt, clock.dt, math.sqrt(clock.variance[k])
        kick = clock.unmixed((x_next - x).sub_(drift, alpha=dt)).div_(noise)
        own = base = self.base_drift(t, x)
        if self.solution.backward:  # the exact steps go the other way, and start where these end
            base = self.base_drift(min(t + dt, problem.horizon), x_next)
        control, surplus = (clock.unmixed(drift - f) * (dt / noise) for f in (own, base))
        self.control_cost += float(control.square().sum()) / (2 * len(x))
        self.log_ratio += dot(surplus, kick.add_(surplus, alpha=0.5)).cpu()
        if k:
            change = control - self._control
            self.step_error += float(change.sub_(change.mean(0)).square_().sum()) / (4 * len(x))
        self._control = control
        if self.margin and self.window[0] <= k < self.window[1]:
            self.margin.add(k, x, control)
        if problem.uses_population and k in self._snapshot_steps:
            self.snapshots[t] = x
        if problem.fields.parts:
            self._read_fields(k, x)
            if k + 1 == clock.steps:
                self._read_fields(k + 1, x_next)
        if k + 1 == self.window[1]:
            self._mark(k + 1, x_next)

    def _mark(self, k: int, x: Tensor) -> None:
        tolls = (contacts.price * contacts.steps_inside for contacts in self.contacts)
        work, clock = sum(tolls, self.log_ratio + self.field_cost), self.solution.clock
        self.marks.append(Mark(clock.horizon * k / clock.steps, x, work, self.step_error))

    def base_drift(self, t: float, x: Tensor) -> Tensor | float:
        """f, in the crowd that the solution assumes."""
        problem = self.solution.problem
        return problem.base_drift(t, x, self._crowd(t, x)) if problem.dynamics.has_drift else 0.0

    def _read_fields(self, tick: int, x: Tensor) -> None:
        """The trapezium rule, on every few steps."""
        clock, stride = self.solution.clock, self._stride
        if tick % stride == 0 or tick == clock.steps:
            before, t = max(0, (tick - 1) // stride * stride), clock.horizon * tick / clock.steps
            span = (min(tick + stride, clock.steps) - before) * clock.dt / 2
            self.field_cost += (
                span * self.solution.problem.field_cost(t, x, self._crowd(t, x)).cpu()
            )

    def _crowd(self, t: float, x: Tensor) -> Population:
        return self.solution.population(t) or Population(x)
