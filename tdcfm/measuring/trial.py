"""One run of fresh agents, and the estimate of its distance from the exact solution."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tdcfm.density.product import EndDensity, fit_density
from tdcfm.marginals import TerminalCost
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.crowd_gap import CrowdGap, crowd_gap
from tdcfm.measuring.leverage import levered_miss
from tdcfm.measuring.mean_field import mean_field_residual
from tdcfm.measuring.path_gap import PathEnd, path_gap
from tdcfm.measuring.path_statistics import Mark, PathStatistics
from tdcfm.measuring.solved import Solved
from tdcfm.measuring.structure import DRAWN_NUMBERS, DRAWS, Structure, distinct_draws
from tdcfm.support.devices import moved
from tdcfm.support.randomness import seeded

SINGULAR_STEPS = 8
LEVER_NUMBERS = 2**18  # in the points of an end whose moments are compared


class Gap(NamedTuple):
    """The path KL from the exact solution, in nats, by its four causes."""

    paths: float  # wasted effort or running cost, between the ends that the paths do join
    final_crowd: float
    clock: float
    mean_field: float

    @classmethod
    def of(cls, trials: list[Trial], paths: float, final_crowd: float) -> Gap:
        """From the paths' divergence over all these legs, of which the clock explains a part."""
        marks = (trial.statistics.marks for trial in trials)
        clock = min(sum(last.step_error - first.step_error for first, last in marks), paths)
        residual = sum(trial.mean_field_residual or 0.0 for trial in trials)
        # With no cost, and no drift that needs a clock, the exact solution is of continuous time.
        problem = trials[0].solution.problem
        counted = 0.0 if problem.is_free or problem.is_gaussian else clock
        return cls(paths - clock, final_crowd, counted, residual / 2)


@dataclass(frozen=True, eq=False)
class Trial:
    """Positions `x` (times, n, d) from start to end, on the solution's device."""

    solution: Solved
    x: Tensor
    statistics: PathStatistics
    structure: Structure  # of the target
    seed: int
    end: Constraint  # by which the final crowd is judged

    @classmethod
    def run(
        cls,
        solution: Solved,
        starts: Tensor,
        structure: Structure,
        seed: int,
        times: Any = None,
        end: Constraint | None = None,
        underway: bool = False,
    ) -> Trial:
        """Follow noisy agents from `starts`, or on from there if they are `underway` already.

        Raises `RunawayPaths` if they diverge.
        """
        problem = solution.problem
        with seeded(seed, "limit"):
            extent = torch.cat([starts.cpu(), problem.target.sample(64)]).abs().max()
        limit = 1e6 * (float(extent) + math.sqrt(sum(solution.clock.variance)))
        # The exact drift is unbounded on leaving a wall and on reaching a point, and no steps of
        # fixed variance can follow it. The path's gap leaves those few steps to the other tests.
        steps = solution.clock.steps
        few = min(SINGULAR_STEPS, steps // 20)
        window = (
            few * bool(problem.free_space.keep_out.walls and not underway),
            steps - few * structure.singular,
        )
        statistics = PathStatistics(solution, len(starts), limit, window)
        x = solution.follow(starts, seed, times or [0, problem.horizon], statistics)
        return cls(solution, x, statistics, structure, seed, end or problem.constraints[-1])

    @property
    def step_noise(self) -> float:
        """The deviation of the last step, which no drift can undo."""
        level = math.sqrt(self.solution.clock.variance[-1])
        return level if self._blur is None else level * float(self._blur.norm(dim=1).max())

    @cached_property
    def _blur(self) -> Tensor | None:
        """How a matrix sigma spreads the `ends`. What it does not drive, the last few steps do."""
        problem, clock = self.solution.problem, self.solution.clock
        if clock.mixing is None:
            return None
        carried = SINGULAR_STEPS * clock.dt * problem.affine_drift.matrix @ clock.mixing
        return (clock.mixing + carried)[: self.ends.shape[1]]

    @cached_property
    def ends(self) -> Tensor:
        """Where the agents end (n, d), in the coordinates that are judged, in float64."""
        free = isinstance(self.end.end, TerminalCost)
        return self.x[-1, :, : None if free else self.end.marginal.dim].to("cpu", torch.float64)

    @cached_property
    def target(self) -> Tensor:
        """Points of the target."""
        problem, n = self.solution.problem, self.x.shape[1]
        count = max(n, min(max(4 * n, DRAWS), DRAWN_NUMBERS // problem.dim))
        with seeded(self.seed, "target"):
            return distinct_draws(problem, self.end, count)

    @cached_property
    def reference(self) -> Tensor:
        """`target`, with one step's noise if it is singular: the best that noisy agents can do."""
        return self._blurred(self.target, self._smoothing, "reference")

    @cached_property
    def compared(self) -> Tensor:
        """The `ends` as they are set beside the `reference`."""
        return self._blurred(self.ends, self._smoothing * (self._smoothing > 1), "compared")

    @property
    def _smoothing(self) -> float:
        """In step noises. Under a matrix sigma those are only a bound, so both crowds get more."""
        return self.structure.singular * (1.0 if self._blur is None else 2.0)

    def _blurred(self, x: Tensor, step_noises: float, stream: str) -> Tensor:
        with seeded(self.seed, stream):
            blur = torch.randn_like(x) * step_noises * self.step_noise
        if self._blur is not None:
            blur *= self._blur.norm(dim=1) / self._blur.norm(dim=1).max()
        return x + blur

    @cached_property
    def gap(self) -> Gap:
        return Gap.of([self], self._path_gap[0], self.final_crowd + self._levered_miss)

    @cached_property
    def _levered_miss(self) -> float:
        problem, count = self.solution.problem, len(self.target)
        many = max(count, LEVER_NUMBERS // problem.dim)
        with seeded(self.seed, "ends"):
            source, target = (distinct_draws(problem, end, many) for end in problem.constraints)
        target = self._blurred(target, self._smoothing, "reference")
        return levered_miss(self.x[0].to(target), self.compared, source, target)

    @property
    def final_crowd(self) -> float:
        """The divergence from a hard end. A miss of a singular one is priced as a touch."""
        if not self.end.is_hard:
            return 0.0
        return self.crowd_gap.bulk if self.structure.singular else self.crowd_gap.whole

    @property
    def work(self) -> Tensor:
        """W (n,) from `first_end` to `last_end`."""
        first, last = self.statistics.marks
        return last.work - first.work

    @cached_property
    def crowd_gap(self) -> CrowdGap:
        return crowd_gap(*moved((self.compared, self.reference, self.density), self.x.device))

    @property
    def residuals(self) -> Tensor:
        """Minus the log-weights (n,) that would make these paths those of a bridge."""
        return self._path_gap[1]

    @cached_property
    def mean_field_residual(self) -> float | None:
        snapshots = self.statistics.snapshots
        return mean_field_residual(self.solution, snapshots) if snapshots else None

    @cached_property
    def density(self) -> EndDensity:
        """That of the `reference`."""
        if atoms := self.end.atoms:
            return atoms.blurred((self._smoothing * self.step_noise) ** 2)
        if self.structure.singular or self.structure.density is None:
            with seeded(self.seed):
                return fit_density(self.reference)
        return self.structure.density

    @cached_property
    def own_density(self) -> EndDensity:
        """That of the `ends`."""
        with seeded(self.seed):
            return fit_density(self.ends)

    @cached_property
    def first_end(self) -> PathEnd:
        """Where the paths' work begins to count."""
        return self._path_end(self.statistics.marks[0], self.solution.problem.constraints[0])

    @cached_property
    def last_end(self) -> PathEnd:
        """Where it ceases to."""
        last = self._path_end(self.statistics.marks[1], self.end)
        density = self.density.log_prob(last.x[:, : self.ends.shape[1]])[:, None]
        return last._replace(known=torch.cat([last.known, density], 1))

    @cached_property
    def _path_gap(self) -> tuple[float, Tensor]:
        return path_gap(self.work, [self.first_end, self.last_end])

    def _path_end(self, mark: Mark, end: Constraint) -> PathEnd:
        solution, (t, x, _, _) = self.solution, mark
        known = [torch.stack([solution.value(t, x), solution.log_density(t, x)], 1)]
        if end.atoms:
            known.append(one_hot(end.atoms.nearest(x[:, : end.marginal.dim])).to(x))

        def gradient(points: Tensor) -> Tensor:
            push = solution.drift(t, points.to(x)) - self.statistics.base_drift(t, points.to(x))
            slope = solution.clock.unmixed(push.to(points))
            if (mixing := solution.clock.mixing) is not None:
                slope = slope @ mixing.pinverse()
            return slope  # up to the factor σ², which the fit finds

        return PathEnd(x.cpu().double(), torch.cat(known, 1).cpu().double(), gradient)


def usual_paths(solution: Solved) -> int:
    """4,096, or down to 1,024 on a long clock or in many dimensions."""
    return min(4096, max(1024, 2**25 // (solution.clock.steps * max(solution.problem.dim, 40))))
