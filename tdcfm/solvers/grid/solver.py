"""The grid solver: Sinkhorn's iteration on ever finer meshes."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from tdcfm.marginals import TerminalCost
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Progress, Run, Solver, check_place
from tdcfm.solvers.grid import iteration, refinement, sizing
from tdcfm.solvers.grid.answers import pinned_legs, policy_of
from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.ends import Unreachable, stranded
from tdcfm.solvers.grid.iteration import Tell
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import Mesh
from tdcfm.solvers.grid.survey import Survey, survey
from tdcfm.solvers.legs import joined_legs
from tdcfm.solvers.whitening import can_whiten, solve_groups_whitened, solve_whitened
from tdcfm.support.checks import as_positive, settle
from tdcfm.support.randomness import seeded

_MOST_GROWTHS, _MOST_ROUNDS = 8, 3
_ROUGH = 0.1  # L1 error that will do on a large mesh with more noise than the problem's
_DIVERGED = 0.1  # L1 distance from the source


class _Leg(NamedTuple):
    """One leg of a `group`'s journey, which `begins` at that time."""

    group: str
    begins: float
    problem: Problem
    survey: Survey


@dataclass(frozen=True, eq=False)
class GridSolver(Solver):
    """Solves a problem in one or two dimensions exactly, on a mesh. It draws nothing at random.

    `spacing` is the distance between nodes; by default it follows the noise and the passages.
    `margin` sets back the walls to keep out of; by default, as far as noisy steps stay from them.
    Agents also end that little inside an exit's sheer edge, unless `margin` is 0.
    `tolerance` bounds the L1 error of the ends. A mesh that needs more than `memory` GiB is
    refused. The work is done in float64 on the CPU; `device` and `dtype` are those of the answers.

    >>> from tdcfm import gaussian, solve
    >>> solution = solve(Problem(gaussian([-2]), gaussian([2])), GridSolver())
    >>> round(float(solution.velocity(0.5, [[0.0]])), 1)
    4.0
    """

    spacing: float | None = None
    margin: float | None = None
    tolerance: float = 5e-3
    memory: float = 4.0
    device: str = "cpu"
    dtype: str | None = None

    def __post_init__(self) -> None:
        if self.spacing is not None:
            settle(self, spacing=as_positive(self.spacing, "spacing"))
        if self.margin is not None:
            settle(self, margin=as_positive(self.margin, "margin", or_zero=True))
        settle(self, tolerance=as_positive(self.tolerance, "tolerance"))
        settle(self, memory=as_positive(self.memory, "memory"))
        check_place(self)

    def solve(self, problem: Problem, run: Run) -> Solution:
        _refuse_unfit({"": problem})
        return solve_whitened(problem, lambda own: self._solve_legs({"": own}, run)[""][0])

    def solve_coupled(self, groups: Mapping[str, Problem], run: Run) -> Mapping[str, Solution]:
        def solve(groups: Mapping[str, Problem]) -> dict[str, Solution]:
            found = self._solve_legs(groups, run)
            return {name: joined_legs(problem, found[name]) for name, problem in groups.items()}

        _refuse_unfit(groups)
        return solve_groups_whitened(groups, solve)

    def _solve_legs(self, groups: Mapping[str, Problem], run: Run) -> dict[str, list[Solution]]:
        """Every leg of every group, all on one mesh."""
        began, history = time.perf_counter(), list[dict[str, float]]()
        # The kernel's products are too small to share out, and idle threads spin on a core.
        with seeded(0), torch.no_grad(), threadpool_limits(1, "blas"):
            bridges, steps = self._climb(_surveyed(groups), _Meter(run, history))
            problems = pinned_legs(groups, bridges)
            policies = [
                policy_of(*leg, self.tolerance, self.dtype, self.device)
                for leg in zip(problems, bridges, steps, strict=True)
            ]
        layout, miss = bridges[0].chain.layout, max(bridge.miss for bridge in bridges)
        diagnostics = {key: value for key, value in history[-1].items() if "mean_field" in key}
        diagnostics |= {"spacing": layout.mesh.spacing, "source_error": miss}
        if not miss < max(_DIVERGED, 2 * self.tolerance):
            diagnostics["diverged"] = 1.0
        if layout.temperature > 1:
            factor = diagnostics["noise_factor"] = layout.temperature**0.5
            warnings.warn(
                f"the mesh cannot resolve so little noise, so the densities are those of "
                f"{factor:.3g} times sigma; the paths still join the ends. For the exact "
                "optimum, give the problem more steps or GridSolver a smaller spacing",
                stacklevel=2,
            )
        seconds, found = time.perf_counter() - began, {name: list[Solution]() for name in groups}
        for bridge, policy in zip(bridges, policies, strict=True):
            legs = found[bridge.chain.group]  # the first of them holds the record of all
            records = [] if legs else history, diagnostics | {"seconds": seconds * (not legs)}
            legs.append(Solution(policy.problem, policy, policy.steps, "GridSolver", *records))
        return found

    def _climb(self, legs: list[_Leg], meter: _Meter) -> tuple[list[Bridge], list[int]]:
        """Solve from the coarsest mesh to the finest; start again if the crowd needs more space."""
        bridges = None
        for _ in range(_MOST_GROWTHS):
            finest, steps, legs = self._fit(legs)
            rungs = sizing.ladder([c.layout for c in finest], [leg.survey for leg in legs])
            for done, rung in enumerate(rungs):
                is_hot = rung[0].temperature > rungs[-1][0].temperature
                is_dear = 8 * _work(rung) > _work(rungs[-1])
                tolerance = max(self.tolerance, _ROUGH * (is_hot and is_dear))
                try:
                    chains = finest if rung is rungs[-1] else _chains(legs, rung)
                    tell = partial(meter.tell, rungs, done, tolerance)
                    bridges = _solve_on(chains, bridges, tolerance, tell)
                except Unreachable:
                    if rung is rungs[-1]:
                        raise
                    continue  # a coarse mesh may close a door
                if not is_hot and max(bridge.miss for bridge in bridges) < _DIVERGED:
                    surveys = (leg.survey for leg in legs)
                    wider = list(map(refinement.outgrown, bridges, surveys, strict=True))
                    if any(wider):
                        pairs = zip(legs, wider, strict=True)
                        legs = [leg._replace(survey=new or leg.survey) for leg, new in pairs]
                        break
                if chains is finest:
                    meter.run.callback(Progress(100, 100, meter.history[-1]))
                    return bridges, steps
        raise ValueError(
            "the crowd outruns every mesh: check that no cost or drift draws it away without bound"
        )

    def _fit(self, legs: list[_Leg]) -> tuple[list[Chain], list[int], list[_Leg]]:
        """The finest chains, with their clocks' steps. Their mesh leaves nobody without a way."""
        low = np.min([leg.survey.low for leg in legs], 0)
        high = np.max([leg.survey.high for leg in legs], 0)
        legs, fault = [_resurveyed(leg, low=low, high=high) for leg in legs], None
        for _ in range(_MOST_ROUNDS):
            spacing = self.spacing or min(
                sizing.default_spacing(leg.problem, leg.survey) for leg in legs
            )
            mesh = Mesh.over(low, high, spacing)
            steps = [sizing.clock_steps(leg.problem, leg.survey, spacing) for leg in legs]
            layouts = self._layouts(legs, mesh, steps)
            needed = sum(map(sizing.gigabytes, (leg.problem for leg in legs), layouts, strict=True))
            if needed > self.memory:
                raise ValueError(
                    f"a grid of {' x '.join(map(str, mesh.shape))} nodes, {spacing:.3g} apart, at "
                    f"{sum(layout.steps for layout in layouts)} steps needs {needed:.3g} GiB of "
                    f"memory, more than the limit of {self.memory:g}; give GridSolver a larger "
                    "spacing or more memory" + (f". On a coarser grid, {fault}" if fault else "")
                )
            chains = _chains(legs, layouts)
            pairs = zip(chains, legs, strict=True)
            faults = (stranded(c.domain, leg.survey.ends, c.domain.parts) for c, leg in pairs)
            if not (fault := next(filter(None, faults), None)):
                return chains, steps, legs
            legs = [_resurveyed(leg, half_width=leg.survey.half_width / 2) for leg in legs]
        raise Unreachable(
            f"the target cannot be reached on this grid: {fault}. Lower GridSolver's spacing"
        )

    def _layouts(self, legs: list[_Leg], mesh: Mesh, steps: list[int]) -> list[Layout]:
        cases = [
            (leg.problem, leg.survey, mesh.spacing, n) for leg, n in zip(legs, steps, strict=True)
        ]
        temperature = max(sizing.least_temperature(*case) for case in cases)
        layouts = []
        for problem, seen, spacing, n in cases:
            margin = self.margin
            if margin is None:
                margin = sizing.default_margin(problem, seen, spacing, n)
            layout = sizing.finest_layout(problem, seen, mesh, n, margin, temperature)
            if self.margin != 0 and isinstance(problem.target, TerminalCost):
                layout = replace(layout, blur=math.sqrt(layout.variance[-1] / temperature))
            layouts.append(layout)
        return layouts


@dataclass
class _Meter:
    """Tells of each sweep, with the per cent of the work that is done."""

    run: Run
    history: list[dict[str, float]]
    percent: int = 0

    def tell(
        self, rungs: list[list[Layout]], done: int, tolerance: float, figures: dict[str, float]
    ) -> None:
        stage = {"stage": len(self.history), "spacing": rungs[done][0].mesh.spacing}
        self.history.append(stage | figures)
        # The error falls geometrically from 2, which is the most that it can be.
        error = min(max(tolerance, figures["source_error"]), 2)
        within = math.log(2 / error) / math.log(1 + 2 / tolerance)
        works = [_work(rung) for rung in rungs]
        share = (sum(works[:done]) + within * works[done]) / sum(works)
        self.percent = max(self.percent, int(95 * share))
        self.run.callback(Progress(self.percent, 100, self.history[-1]))


def _refuse_unfit(groups: Mapping[str, Problem]) -> None:
    for name, problem in groups.items():
        whose = f" of the group {name!r}" if name else ""
        if problem.dynamics.positions:
            fault = f"cannot take the SecondOrder dynamics{whose}: it needs noise along every axis"
        elif problem.dim > 2:
            fault = f"works in one or two dimensions, not {problem.dim}"
        elif not can_whiten(problem):
            fault = f"cannot take the sigma{whose}, of rank 1: it needs noise along every axis"
        elif problem.dim != (first := next(iter(groups.values()))).dim:
            fault = f"lays one mesh for all groups, so it cannot take the dimension{whose}"
        elif not can_whiten(problem, first):
            fault = f"needs the sigma{whose} to be a multiple of the other groups'"
        else:
            continue
        raise ValueError(f"GridSolver {fault}; use FBSDESolver")


def _surveyed(groups: Mapping[str, Problem]) -> list[_Leg]:
    legs = []
    for name, problem in groups.items():
        seen = None
        for start, leg in zip(problem.constraints, problem.legs, strict=False):
            seen = survey(leg, sum(leg.clock(leg.steps or sizing.USUAL_STEPS).variance), seen)
            legs.append(_Leg(name, start.time, leg, seen))
    return legs


def _resurveyed(leg: _Leg, **changes: Any) -> _Leg:
    return leg._replace(survey=replace(leg.survey, **changes))


def _chains(legs: list[_Leg], layouts: list[Layout]) -> list[Chain]:
    pairs = zip(legs, layouts, strict=True)
    return [Chain(leg.problem, layout, leg.group, leg.begins) for leg, layout in pairs]


def _work(layouts: list[Layout]) -> int:
    return sum(layout.work for layout in layouts)


def _solve_on(
    chains: list[Chain], earlier: list[Bridge] | None, tolerance: float, tell: Tell
) -> list[Bridge]:
    before: Sequence[Bridge | None] = earlier or [None] * len(chains)
    guesses = list(map(refinement.first_guess, chains, before, strict=True))
    if chains[1:] or chains[0].reacts or not chains[0].problem.is_pinned:
        return iteration.settle(chains, guesses, tolerance, tell)
    return [refinement.balanced(chains[0], guesses[0], before[0], tolerance, tell)]
