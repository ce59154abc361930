"""A solved problem: its fields, its paths and its report."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interactions.safety import SafetyFilter
from tdcfm.problem import Problem
from tdcfm.sde.clock import Clock
from tdcfm.sde.integrate import Observer, integrate
from tdcfm.solution.paths import Paths
from tdcfm.solution.policy import Policy
from tdcfm.solution.report import Report, measure
from tdcfm.support.checks import MAX_NUMBERS, as_array, as_count, as_number, as_point
from tdcfm.support.randomness import seeded

CHUNK = 16384  # points at a time, so that a net's activations stay in the cache
MANY_DIMS = 32  # above this, a quarter as many


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The answer to `problem`. Times are physical; points are (n, d) tensors or arrays."""

    problem: Problem
    policy: Policy
    steps: int
    solver: str
    history: list[dict[str, float]] = field(default_factory=list)
    diagnostics: dict[str, float] = field(default_factory=dict)
    backward: bool = False  # whether `problem` is the reversal of the one that `policy` solves

    def __repr__(self) -> str:
        return f"<Solution by {self.solver}: {self.problem.dim}-D, {self.steps} steps>"

    @cached_property
    def clock(self) -> Clock:
        """The steps for which the drift is meant."""
        return self.problem.clock(self.steps)

    def drift(self, t: float, x: Any) -> Tensor:
        """The whole drift f + sigma Z, (n, d)."""
        return self._evaluate(self._drift, t, x)

    def velocity(self, t: float, x: Any) -> Tensor:
        """The noise-free flow that has the same densities, (n, d)."""
        return self._evaluate(self._velocity, t, x)

    def log_density(self, t: float, x: Any) -> Tensor:
        """log rho(t, x), (n,)."""
        return self._evaluate(lambda t, x: self.policy.log_density(self._policy_time(t), x), t, x)

    def value(self, t: float, x: Any) -> Tensor:
        """Y(t, x), (n,): minus the cost still to pay, up to a constant."""
        return self._evaluate(
            lambda t, x: self.policy.value(self._policy_time(t), x, self.backward), t, x
        )

    def population(self, t: float) -> Population | None:
        """The frozen crowd that agents react to at time t, if they do."""
        return self.policy.population(self._policy_time(t))

    def reversed(self) -> "Solution":
        """The solution from target to source, on its own clock s = T - t."""
        kept = (self.policy, self.steps, self.solver, self.history, self.diagnostics)
        return Solution(self.problem.reversed(), *kept, backward=not self.backward)

    def sample(
        self,
        n_or_starts: Any,
        noise: bool = True,
        seed: int | None = None,
        times: Any = None,
        observe: Observer | None = None,
    ) -> Paths:
        """Paths of n new agents, or from given starts (n, d). Only `times` are kept, if given.

        Without noise, agents follow `velocity`. `observe(k, x, drift, x_next)` sees every step.
        """
        kept = self.clock.times
        if times is not None:
            kept = [self._time(t) for t in as_point(times, "times").tolist()]
        with seeded(seed):
            starts = self._starts(n_or_starts, len(kept)).to(self.policy.device, self.policy.dtype)
            field = self._drift if noise else self._flow_step
            x = integrate(
                lambda t, x: _in_chunks(field, t, x), starts, self.clock, noise, kept, observe
            )
        return Paths(torch.tensor(kept, dtype=torch.float64, device=x.device), x)

    def report(self, **options: Any) -> Report:
        """Measure the solution on fresh paths."""
        return measure(self, **options)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the solution to a file that `tdcfm.load` reads."""
        from tdcfm.solution.saving import save

        save(self, path, overwrite)

    def _drift(self, t: float, x: Tensor) -> Tensor:
        return self.policy.drift(self._policy_time(t), x, self.backward)

    def _velocity(self, t: float, x: Tensor) -> Tensor:
        velocity = self.policy.velocity(self._policy_time(t), x)
        return -velocity if self.backward else velocity

    def _flow_step(self, t: float, x: Tensor) -> Tensor:
        """The midpoint rule's velocity for the step from t."""
        half, safety = self.clock.dt / 2, SafetyFilter(self.problem.walls, self.clock)
        halfway = x + half * safety.velocity(t, x, self._velocity(t + half, x))
        return safety.step(t, x, self._velocity(t + half, halfway))

    def _policy_time(self, t: float) -> float:
        return self.problem.horizon - t if self.backward else t

    def _time(self, t: Any) -> float:
        now, horizon = t if type(t) is float else as_number(t, "t"), self.problem.horizon
        if not -1e-6 <= now / horizon <= 1 + 1e-6:
            raise ValueError(f"t must lie between 0 and the horizon {horizon:g}, not at {now:g}")
        return min(max(now, 0.0), horizon)

    def _points(self, x: Any, name: str) -> Tensor:
        points = x if isinstance(x, Tensor) and x.is_floating_point() else as_array(x, name)
        if points.ndim != 2 or points.shape[1] != self.problem.dim:
            raise ValueError(
                f"{name} must have shape (n, {self.problem.dim}), not {tuple(points.shape)}"
            )
        return points

    def _starts(self, n_or_starts: Any, times: int) -> Tensor:
        given = None
        if not isinstance(n_or_starts, numbers.Real):
            given = self._points(as_array(n_or_starts, "starts"), "starts")
        n = as_count(n_or_starts if given is None else len(given), "the number of agents")
        if n * (times + 8) * self.problem.dim > MAX_NUMBERS:
            raise ValueError(
                f"{n:,} paths at {times:,} times are past the limit of {MAX_NUMBERS:,} numbers; "
                "ask for fewer agents, or keep fewer times with times=[...]"
            )
        return self.problem.draw(self.problem.source, n) if given is None else given

    @torch.no_grad()
    def _evaluate(self, field: Callable[[float, Tensor], Tensor], t: Any, x: Any) -> Tensor:
        points = self._points(x, "x")
        own = points.to(self.policy.device, self.policy.dtype)
        return _in_chunks(field, self._time(t), own).to(points)


def _in_chunks(field: Callable[[float, Tensor], Tensor], t: float, x: Tensor) -> Tensor:
    most = CHUNK // 4 if x.shape[1] > MANY_DIMS else CHUNK
    if len(x) <= most or x.device.type != "cpu":
        return field(t, x)
    return torch.cat([field(t, chunk) for chunk in x.tensor_split(-(-len(x) // most))])
