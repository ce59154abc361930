"""One run of fresh agents, and the estimate of its distance from the exact solution."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tdcfm.density.product import EndDensity, fit_density
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.crowd_gap import CrowdGap, crowd_gap
from tdcfm.measuring.mean_field import mean_field_residual
from tdcfm.measuring.path_gap import PathEnd, path_gap
from tdcfm.measuring.path_statistics import Mark, PathStatistics
from tdcfm.measuring.solved import Solved
from tdcfm.measuring.structure import DRAWN_NUMBERS, DRAWS, Structure, distinct_draws
from tdcfm.support.randomness import seeded

SINGULAR_STEPS = 8


class Gap(NamedTuple):
    """The path KL from the exact solution, in nats, by its four causes."""

    paths: float  # wasted effort or running cost, between the ends that the paths do join
    final_crowd: float
    clock: float
    mean_field: float


@dataclass(frozen=True, eq=False)
class Trial:
    """Positions `x` (times, n, d) from start to end, on the solution's device."""

    solution: Solved
    x: Tensor
    statistics: PathStatistics
    structure: Structure  # of the target
    seed: int

    @classmethod
    def run(
        cls, solution: Solved, starts: Tensor, structure: Structure, seed: int, times: Any = None
    ) -> "Trial":
        """Follow noisy agents from `starts`. Raises `RunawayPaths` if they diverge."""
        problem = solution.problem
        with seeded(seed, "limit"):
            extent = torch.cat([starts.cpu(), problem.target.sample(64)]).abs().max()
        limit = 1e6 * (float(extent) + math.sqrt(sum(solution.clock.variance)))
        # The exact drift is unbounded on leaving a wall and on reaching a point, and no steps of
        # fixed variance can follow it. The path's gap leaves those few steps to the other tests.
        steps = solution.clock.steps
        few = min(SINGULAR_STEPS, steps // 20)
        window = few * bool(problem.free_space.keep_out.walls), steps - few * structure.singular
        statistics = PathStatistics(solution, len(starts), limit, window)
        x = solution.sample(starts, True, seed, times or [0, problem.horizon], statistics).x
        return cls(solution, x, statistics, structure, seed)

    @property
    def step_noise(self) -> float:
        """The deviation of the last step, which no drift can undo."""
        return math.sqrt(self.solution.clock.variance[-1])

    @cached_property
    def ends(self) -> Tensor:
        """Where the agents end, (n, d) in float64 on the CPU."""
        return self.x[-1].to("cpu", torch.float64)

    @cached_property
    def target(self) -> Tensor:
        """Points of the target."""
        problem, n = self.solution.problem, self.x.shape[1]
        count = max(n, min(max(4 * n, DRAWS), DRAWN_NUMBERS // problem.dim))
        with seeded(self.seed, "target"):
            return distinct_draws(problem, problem.constraints[-1], count)

    @cached_property
    def reference(self) -> Tensor:
        """`target`, with one step's noise if it is singular: the best that noisy agents can do."""
        with seeded(self.seed, "reference"):
            blur = self.structure.singular * self.step_noise
            return self.target + blur * torch.randn_like(self.target)

    @cached_property
    def gap(self) -> Gap:
        (first, last), paths = self.statistics.marks, self._path_gap[0]
        clock = min(last.step_error - first.step_error, paths)
        # With no cost and no base drift, the exact solution is one of continuous time.
        counted = 0.0 if self.solution.problem.is_free else clock
        # Whoever misses a singular target is infinitely far from it, so that is priced as a touch.
        final_crowd = self.crowd_gap.bulk if self.structure.singular else self.crowd_gap.whole
        return Gap(paths - clock, final_crowd, counted, (self.mean_field_residual or 0.0) / 2)

    @cached_property
    def crowd_gap(self) -> CrowdGap:
        return crowd_gap(self.ends, self.reference, self._density)

    @property
    def residuals(self) -> Tensor:
        """Minus the log-weights (n,) that would make these paths those of a bridge."""
        return self._path_gap[1]

    @cached_property
    def mean_field_residual(self) -> float | None:
        snapshots = self.statistics.snapshots
        return mean_field_residual(self.solution, snapshots) if snapshots else None

    @cached_property
    def _density(self) -> EndDensity:
        if atoms := self.solution.problem.constraints[-1].atoms:
            return atoms.blurred(self.step_noise**2)
        if self.structure.singular or self.structure.density is None:
            with seeded(self.seed):
                return fit_density(self.reference)
        return self.structure.density

    @cached_property
    def _path_gap(self) -> tuple[float, Tensor]:
        marks, constraints = self.statistics.marks, self.solution.problem.constraints
        first, last = map(self._path_end, marks, constraints)
        density = self._density.log_prob(last.x)[:, None]
        last = last._replace(known=torch.cat([last.known, density], 1))
        return path_gap(marks[1].work - marks[0].work, [first, last])

    def _path_end(self, mark: Mark, end: Constraint) -> PathEnd:
        solution, (t, x, _, _) = self.solution, mark
        known = [torch.stack([solution.value(t, x), solution.log_density(t, x)], 1)]
        if end.atoms:
            known.append(one_hot(end.atoms.nearest(x)).to(x))

        def gradient(points: Tensor) -> Tensor:
            push = solution.drift(t, points.to(x)) - self.statistics.base_drift(t, points.to(x))
            return push.to(points)  # up to the factor σ², which the fit finds

        return PathEnd(x.cpu().double(), torch.cat(known, 1).cpu().double(), gradient)


def usual_paths(solution: Solved) -> int:
    """4,096, or down to 1,024 on a long clock or in many dimensions."""
    return min(4096, max(1024, 2**25 // (solution.clock.steps * max(solution.problem.dim, 40))))
