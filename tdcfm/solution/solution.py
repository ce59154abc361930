"""A solved problem: its fields, its paths and its report."""

import math
import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import length
from tdcfm.interactions.braking import safety_filter
from tdcfm.interactions.safety import SafetyFilter
from tdcfm.marginals import Marginal, Samples
from tdcfm.measuring.trial import SINGULAR_STEPS
from tdcfm.problem import Problem
from tdcfm.sde.clock import Clock
from tdcfm.sde.integrate import Observer, integrate
from tdcfm.solution.cost import optimal_cost
from tdcfm.solution.evaluation import Field, evaluate
from tdcfm.solution.legs import Legs
from tdcfm.solution.paths import Paths
from tdcfm.solution.policy import Policy
from tdcfm.solution.report import Report, measure
from tdcfm.solution.saving import save
from tdcfm.support.checks import MAX_NUMBERS, as_array, as_count, as_point
from tdcfm.support.randomness import seeded
from tdcfm.support.times import Time

LANDING = 3.0  # step noises, beyond a step's usual length, from which the flow lands on a goal
SOURCE_DRAWS, NEIGHBOURS = 2**15, 8  # from which a start that has no velocity takes one
RESOLUTION = 0.1  # step noises, over which a policy's fields are nearly straight


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The answer to `problem`. Points are (n, d) tensors or arrays, and results carry gradients
    to them. Times are physical: one for all the points, or one (n,) for each.
    """

    problem: Problem
    policy: Policy
    steps: int
    solver: str
    history: list[dict[str, float]] = field(default_factory=list)
    diagnostics: dict[str, float] = field(default_factory=dict)
    backward: bool = False  # whether `problem` is the reversal of the one that `policy` solves

    def __repr__(self) -> str:
        return f"<Solution by {self.solver}: {self.problem.dim}-D, {self.steps} steps>"

    @property
    def legs(self) -> tuple[Solution, ...]:
        """The solutions between each waypoint and the next, each on a clock that starts at 0.

        Each joins two `marginals`. With no waypoints and no free end, this solution alone.
        """
        if not isinstance(self.policy, Legs):
            return (self,)
        return self.policy.reversals[::-1] if self.backward else self.policy.solutions

    @property
    def marginals(self) -> tuple[Marginal, ...]:
        """The law of the whole state at each constraint: as given, or as the solver found it."""
        return (*(leg.problem.source for leg in self.legs), self.legs[-1].problem.target)

    @cached_property
    def clock(self) -> Clock:
        """The steps for which the drift is meant. They are equal within each leg."""
        if not isinstance(self.policy, Legs):
            return self.problem.clock(self.steps)
        times = [constraint.time for constraint in self.problem.constraints]
        return Clock.joined([leg.clock for leg in self.legs], times)

    def drift(self, t: Any, x: Any) -> Tensor:
        """The whole drift f + sigma Z, (n, d)."""
        return self._drift(*self._place(t, x))

    def velocity(self, t: Any, x: Any) -> Tensor:
        """The probability flow: the noise-free velocity that has the same densities, (n, d)."""
        return self._velocity(*self._place(t, x))

    def log_density(self, t: Any, x: Any) -> Tensor:
        """log rho(t, x), (n,)."""
        return self._ask(self.policy.log_density, *self._place(t, x))

    def value(self, t: Any, x: Any) -> Tensor:
        """Y(t, x), (n,): minus the cost still to pay, up to a constant."""
        return self._ask(lambda t, x: self.policy.value(t, x, self.backward), *self._place(t, x))

    def population(self, t: float) -> Population | None:
        """The frozen crowd that agents react to at time t, if they do."""
        return self.policy.population(self.problem.horizon - t if self.backward else t)

    def reversed(self) -> Solution:
        """The solution from target to source, on its own clock s = T - t."""
        kept = (self.policy, self.steps, self.solver, self.history, self.diagnostics)
        if self.backward and isinstance(self.policy, Legs):
            return Solution(self.policy.problem, *kept)
        problem = self.problem
        if not problem.constraints[-1].is_hard:
            problem = problem.changed(target=self.marginals[-1])
        return Solution(problem.reversed(), *kept, backward=not self.backward)

    def sample(
        self,
        n_or_starts: Any,
        noise: bool = True,
        seed: int | None = None,
        times: Any = None,
        observe: Observer | None = None,
    ) -> Paths:
        """Paths of n new agents, or from given starts (n, d). Only `times` are kept, if given.

        Without noise, agents follow `velocity`. A flow cannot split a point, so new agents that
        stand on one of a few points leave it by one noisy step, or eight with momentum.
        `observe(k, x, drift, x_next)` sees every step.
        """
        kept = self.clock.times if times is None else self._times(times, "times").tolist()
        with seeded(seed):
            starts = self._starts(n_or_starts, len(kept))
            x = self._integrate(starts, noise, kept, observe, isinstance(n_or_starts, numbers.Real))
        t = torch.tensor(kept, dtype=torch.float64, device=x.device)
        return Paths(t, x, has_velocities=self.problem.positions < self.problem.dim)

    def follow(
        self, x: Tensor, seed: int, times: list[float], observe: Observer | None = None
    ) -> Tensor:
        """Noisy paths (times, n, d) of agents that are under way already, wherever they are."""
        with seeded(seed):
            return self._integrate(x, True, times, observe, drawn=False)

    def cost(self, n: int | None = None, seed: int = 0) -> Tensor:
        """The optimal cost in nats, from n fresh paths, with its gradient in F's and f's tensors.

        A crowd's costs count by their `potential`, which is what the equilibrium minimises: each
        pair pays `Congestion` once, where the report's cost has both agents pay.
        """
        return optimal_cost(self, n, seed)

    def report(self, **options: Any) -> Report:
        """Measure the solution on fresh paths."""
        return measure(self, **options)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the solution to a file that `tdcfm.load` reads."""
        save(self, path, overwrite)

    def _integrate(
        self, starts: Tensor, noise: bool, kept: list[float], observe: Observer | None, drawn: bool
    ) -> Tensor:
        own_steps = [(leg, t) for leg in self.legs for t in leg.clock.times[:-1]]
        steps = dict(zip(self.clock.times, own_steps, strict=False))

        def drift(t: float, x: Tensor) -> Tensor:
            leg, now = steps[t]
            if noise:
                return leg._drift(now, x)
            splits = drawn and leg.clock.step_at(now) < leg._splitting_steps
            return leg._split(now, x) if splits else leg._flow_step(now, x)

        starts = starts.to(self.policy.device, self.policy.dtype)
        return integrate(drift, starts, self.clock, noise, kept, observe)

    def _ask(self, field: Field, t: Time, x: Tensor) -> Tensor:
        now = self.problem.horizon - t if self.backward else t
        return evaluate(self.policy, field, now, x, self._resolution)

    @cached_property
    def _resolution(self) -> float:
        return RESOLUTION * math.sqrt(sum(self.clock.variance) / self.clock.steps)

    def _drift(self, t: Time, x: Tensor) -> Tensor:
        return self._ask(lambda t, x: self.policy.drift(t, x, self.backward), t, x)

    def _velocity(self, t: Time, x: Tensor) -> Tensor:
        velocity = self._ask(self.policy.velocity, t, x)
        return -velocity if self.backward else velocity

    @cached_property
    def _safety(self) -> SafetyFilter:
        return safety_filter(self.problem, self.clock)

    @cached_property
    def _splitting_steps(self) -> int:
        """How many noisy steps it takes to spread a source of points over the whole state."""
        problem, source = self.problem, self.problem.constraints[0]
        if problem.positions == problem.dim or not isinstance(source.marginal, Samples):
            return int(bool(source.atoms))
        places = replace(source.marginal, points=source.marginal.points[:, : problem.positions])
        return SINGULAR_STEPS * bool(places.atoms)

    def _split(self, t: float, x: Tensor) -> Tensor:
        """The velocity of a step with noise."""
        kick = self.clock.kicks(self.clock.step_at(t), x)
        return self._safety.step(t, x, self._drift(t, x) + kick / self.clock.dt)

    def _flow_step(self, t: float, x: Tensor) -> Tensor:
        """The midpoint rule's velocity for the step from t."""
        half, safety = self.clock.dt / 2, self._safety
        halfway = x + half * safety.velocity(t, x, self._velocity(t + half, x))
        velocity = safety.step(t, x, self._velocity(t + half, halfway))
        return self._land(t, x, velocity) if self.clock.step_at(t) == self.steps - 1 else velocity

    def _land(self, t: float, x: Tensor, velocity: Tensor) -> Tensor:
        """The last step's velocity. Into a point, the exact flow speeds up without bound, which no
        rule for a step can follow; so those who are near a goal, and can see it, step onto it.
        """
        end, dt = self.problem.constraints[-1], self.clock.dt
        if end.atoms is None:
            return velocity
        reached = x + velocity * dt
        goals = end.atoms.points.to(x)[end.atoms.nearest(reached.detach())]
        reach = (math.sqrt(self.problem.dim) + LANDING) * math.sqrt(self.clock.variance[-1])
        lands = length(goals - reached) < reach
        lands &= ~self.problem.free_space.touches(t, x.detach(), end.time, goals)
        return torch.where(lands[:, None], (goals - x) / dt, velocity)

    def _place(self, t: Any, x: Any) -> tuple[Time, Tensor]:
        points = self._points(x, "x")
        if type(t) is float and 0 <= t <= self.problem.horizon:
            return t, points
        times = self._times(t[:, 0] if getattr(t, "shape", ())[1:] == (1,) else t, "t")
        if len(times) not in (1, len(points)):
            raise ValueError(f"t must be one time, or one for each of the {len(points)} points")
        return float(times) if len(times) == 1 else times.to(self.policy.device), points

    def _times(self, values: Any, name: str) -> Tensor:
        times, horizon = as_point(values, name), self.problem.horizon
        if (outside := (times / horizon - 0.5).abs() > 0.5 + 1e-6).any():
            raise ValueError(
                f"t must lie between 0 and the horizon {horizon:g}, not at {times[outside][0]:g}"
            )
        return times.clamp(0, horizon)

    def _points(self, x: Any, name: str) -> Tensor:
        points = x if isinstance(x, Tensor) and x.is_floating_point() else as_array(x, name)
        if points.ndim != 2 or points.shape[1] != self.problem.dim:
            raise ValueError(
                f"{name} must have shape (n, {self.problem.dim}), not {tuple(points.shape)}"
            )
        return points

    def _with_velocities(self, starts: Any) -> Any:
        """Positions that are given alone get a velocity that the crowd has nearby."""
        from scipy.spatial import KDTree

        held, found = self.problem.positions, self.marginals[0]
        if held == self.problem.dim or (x := as_array(starts, "starts")).shape[1:] != (held,):
            return starts
        crowd = found.sample(SOURCE_DRAWS)
        near = torch.from_numpy(KDTree(crowd[:, :held].numpy()).query(x.numpy(), NEIGHBOURS)[1])
        chosen = near.gather(1, torch.randint(NEIGHBOURS, (len(x), 1)))[:, 0]
        return torch.cat([x, crowd[chosen, held:]], 1)

    def _starts(self, n_or_starts: Any, times: int) -> Tensor:
        given = None
        if not isinstance(n_or_starts, numbers.Real):
            given = self._points(self._with_velocities(n_or_starts), "starts")
            plain = as_array(given, "starts")
            self.problem.refuse_blocked(0.0, plain, "starts")
            self.policy.check_starts(plain, self.backward)
        n = as_count(n_or_starts if given is None else len(given), "the number of agents")
        if n * (times + 8) * self.problem.dim > MAX_NUMBERS:
            raise ValueError(
                f"{n:,} paths at {times:,} times are past the limit of {MAX_NUMBERS:,} numbers; "
                "ask for fewer agents, or keep fewer times with times=[...]"
            )
        first = self.legs[0].problem
        return first.draw(first.constraints[0], n) if given is None else given
