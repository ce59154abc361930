"""The answer to a problem with waypoints or free ends: one solution for each leg, end to end."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.problem import Problem
from tdcfm.solution.policy import Policy, by_group
from tdcfm.support.randomness import seeded
from tdcfm.support.times import Time

if TYPE_CHECKING:
    from tdcfm.solution.solution import Solution

LEVELLING_POINTS = 1024


@dataclass(frozen=True, eq=False)
class Legs(Policy):
    """`solutions` solve `problem.legs`, once the laws that it leaves open are `pinned` to those
    that the solver found. At a waypoint's own time, the leg ahead answers.

    Y jumps at a waypoint by that constraint's Lagrange multiplier, a function of x. Each leg's
    free constant is chosen so that the jump is zero on average over the crowd.
    """

    problem: Problem
    solutions: tuple[Solution, ...]
    differentiable = True
    takes_times = True

    @property
    def dtype(self) -> torch.dtype:
        dtypes = {leg.policy.dtype for leg in self.solutions}
        return torch.float64 if torch.float64 in dtypes else torch.float32

    @property
    def device(self) -> torch.device:
        return self.solutions[0].policy.device

    def to(self, device: torch.device | str) -> Legs:
        moved = (replace(leg, policy=leg.policy.to(device)) for leg in self.solutions)
        return replace(self, solutions=tuple(moved))

    @cached_property
    def reversals(self) -> tuple[Solution, ...]:
        """Each leg's solution from its end to its start."""
        return tuple(leg.reversed() for leg in self.solutions)

    def check_starts(self, x: Tensor, backward: bool) -> None:
        self.solutions[-1 if backward else 0].policy.check_starts(x, backward)

    def drift(self, t: Time, x: Tensor, backward: bool) -> Tensor:
        legs = self.reversals if backward else self.solutions
        return self._ask(lambda k, s, x: legs[k].drift(s, x), t, x, backward)

    def velocity(self, t: Time, x: Tensor) -> Tensor:
        return self._ask(lambda k, s, x: self.solutions[k].velocity(s, x), t, x)

    def log_density(self, t: Time, x: Tensor) -> Tensor:
        return self._ask(lambda k, s, x: self.solutions[k].log_density(s, x), t, x)

    def value(self, t: Time, x: Tensor, backward: bool) -> Tensor:
        legs, sign = (self.reversals, -1) if backward else (self.solutions, 1)
        levels = self._levels
        return self._ask(lambda k, s, x: legs[k].value(s, x) + sign * levels[k], t, x, backward)

    def population(self, t: float) -> Population | None:
        k = bisect_right(self._times[1:-1], t)
        return self.solutions[k].population(t - self._times[k])

    def _ask(
        self, field: Callable[[int, Time, Tensor], Tensor], t: Time, x: Tensor, back: bool = False
    ) -> Tensor:
        """`field(leg, time on its own clock, x)`. Going `back`, the earlier leg is ahead."""
        times, slack = self._times, 1e-9 * self.problem.horizon
        joins = [time + (slack if back else -slack) for time in times[1:-1]]

        def on(k: int, t: Time, x: Tensor) -> Tensor:
            return field(k, times[k + 1] - t if back else t - times[k], x)

        if not isinstance(t, Tensor):
            return on(bisect_left(joins, t), t, x)
        legs = torch.bucketize(t, t.new_tensor(joins))
        return by_group(legs, lambda k, rows: on(k, t[rows], x[rows]))

    @cached_property
    def _times(self) -> list[float]:
        return [constraint.time for constraint in self.problem.constraints]

    @cached_property
    def _levels(self) -> list[float]:
        def jump(before: Solution, after: Solution) -> float:
            with seeded(0):
                x = after.problem.draw(after.problem.constraints[0], LEVELLING_POINTS)
            return float((before.value(before.problem.horizon, x) - after.value(0.0, x)).mean())

        return list(accumulate((jump(*pair) for pair in pairwise(self.solutions)), initial=0.0))
