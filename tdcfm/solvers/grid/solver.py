"""The grid solver: Sinkhorn's iteration on ever finer meshes."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial

import torch

from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Progress, Run, Solver, check_place
from tdcfm.solvers.grid import iteration, refinement, sizing
from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.ends import Unreachable, stranded
from tdcfm.solvers.grid.iteration import Tell
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import Array
from tdcfm.solvers.grid.policy import GridPolicy
from tdcfm.solvers.grid.reader import Reader
from tdcfm.solvers.grid.survey import Survey, survey
from tdcfm.support.checks import as_positive, settle
from tdcfm.support.randomness import seeded

_MOST_GROWTHS, _MOST_ROUNDS = 8, 3
_ROUGH = 0.1  # L1 error that will do on a large mesh with more noise than the problem's
_DIVERGED = 0.1  # L1 distance from the source


@dataclass(frozen=True, eq=False)
class GridSolver(Solver):
    """Solves a problem in one or two dimensions exactly, on a mesh. It draws nothing at random.

    `spacing` is the distance between nodes; by default it follows the noise and the passages.
    `margin` sets back the walls to keep out of; by default, as far as noisy steps stay from them.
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
        if problem.dim > 2:
            raise ValueError(
                f"GridSolver works in one or two dimensions, not {problem.dim}; use FBSDESolver"
            )
        if not problem.is_brownian:
            raise ValueError("this solver needs one sigma for all the axes")
        began, history = time.perf_counter(), list[dict[str, float]]()
        with seeded(0), torch.no_grad():
            bridge, steps = self._climb(problem, run, history)
            wary = bridge
            if any(wall.weight for wall in problem.walls):
                chain = bridge.chain.wary(steps)
                guess = (bridge.first_y, bridge.field, bridge)
                wary = _balanced(chain, *guess, 2 * self.tolerance, lambda figures: None)
        layout, reacts = bridge.chain.layout, problem.uses_population
        dtype = getattr(torch, self.dtype) if self.dtype else problem.dtype
        field = bridge.field if reacts else None
        policy = GridPolicy(
            problem,
            layout,
            steps,
            bridge.start,
            field,
            dtype,
            self.device,
            None if wary is bridge else wary.start,
        )
        settle(policy, exact=Reader(bridge))
        if wary is not bridge:
            settle(policy, wary=Reader(wary))

        diagnostics = {key: value for key, value in history[-1].items() if "mean_field" in key}
        diagnostics |= {"spacing": layout.mesh.spacing, "source_error": bridge.miss}
        if not bridge.miss < max(_DIVERGED, 2 * self.tolerance):
            diagnostics["diverged"] = 1.0
        if layout.temperature > 1:
            factor = diagnostics["noise_factor"] = layout.temperature**0.5
            warnings.warn(
                f"the mesh cannot resolve so little noise, so the densities are those of "
                f"{factor:.3g} times sigma; the paths still join the ends. For the exact "
                "optimum, give the problem more steps or GridSolver a smaller spacing",
                stacklevel=3,
            )
        diagnostics["seconds"] = time.perf_counter() - began
        return Solution(problem, policy, steps, "GridSolver", history, diagnostics)

    def _climb(
        self, problem: Problem, run: Run, history: list[dict[str, float]]
    ) -> tuple[Bridge, int]:
        """Solve from the coarsest mesh to the finest; start again if the crowd needs more space."""

        seen = survey(problem, sum(problem.clock(problem.steps or sizing.USUAL_STEPS).variance))
        bridge, meter = None, _Meter(run, history)
        for _ in range(_MOST_GROWTHS):
            finest, steps, seen = self._fit(problem, seen)
            layouts = sizing.ladder(finest.layout, seen)
            for done, layout in enumerate(layouts):
                is_hot = layout.temperature > finest.layout.temperature
                is_dear = 8 * layout.work > finest.layout.work
                tolerance = max(self.tolerance, _ROUGH * (is_hot and is_dear))
                try:
                    chain = finest if layout is finest.layout else Chain(problem, layout)
                    tell = partial(meter.tell, layouts, done, tolerance)
                    bridge = _solve_on(chain, bridge, tolerance, tell)
                except Unreachable:
                    if layout is finest.layout:
                        raise
                    continue  # a coarse mesh may close a door
                telling = not is_hot and bridge.miss < _DIVERGED
                if telling and (wider := refinement.outgrown(bridge, seen)):
                    seen = wider
                    break
                if chain is finest:
                    run.callback(Progress(100, 100, history[-1]))
                    return bridge, steps
        raise ValueError(
            "the crowd outruns every mesh: check that no cost or drift draws it away without bound"
        )

    def _fit(self, problem: Problem, seen: Survey) -> tuple[Chain, int, Survey]:
        """The finest chain, with the clock's steps. Its mesh leaves nobody without a way."""
        fault = None
        for _ in range(_MOST_ROUNDS):
            spacing = self.spacing or sizing.default_spacing(problem, seen)
            steps, margin = sizing.clock_steps(problem, seen, spacing), self.margin
            if margin is None:
                margin = sizing.default_margin(problem, seen, spacing, steps)
            layout = sizing.finest_layout(problem, seen, spacing, steps, margin)
            if (needed := sizing.gigabytes(problem, layout)) > self.memory:
                raise ValueError(
                    f"a grid of {' x '.join(map(str, layout.mesh.shape))} nodes, {spacing:.3g} "
                    f"apart, at {layout.steps} steps needs {needed:.3g} GiB of memory, more than "
                    f"the limit of {self.memory:g}; give GridSolver a larger spacing or more memory"
                    + (f". On a coarser grid, {fault}" if fault else "")
                )
            chain = Chain(problem, layout)
            if not (fault := stranded(chain.domain, seen.ends, chain.domain.parts)):
                return chain, steps, seen
            seen = replace(seen, half_width=seen.half_width / 2)
        raise Unreachable(
            f"the target cannot be reached on this grid: {fault}. Lower GridSolver's spacing"
        )


@dataclass
class _Meter:
    """Tells of each sweep, with the per cent of the work that is done."""

    run: Run
    history: list[dict[str, float]]
    percent: int = 0

    def tell(
        self, layouts: list[Layout], done: int, tolerance: float, figures: dict[str, float]
    ) -> None:
        stage = {"stage": len(self.history), "spacing": layouts[done].mesh.spacing}
        self.history.append(stage | figures)
        # The error falls geometrically from 2, which is the most that it can be.
        error = min(max(tolerance, figures["source_error"]), 2)
        within = math.log(2 / error) / math.log(1 + 2 / tolerance)
        works = [layout.work for layout in layouts]
        share = (sum(works[:done]) + within * works[done]) / sum(works)
        self.percent = max(self.percent, int(95 * share))
        self.run.callback(Progress(self.percent, 100, self.history[-1]))


def _solve_on(chain: Chain, earlier: Bridge | None, tolerance: float, tell: Tell) -> Bridge:
    y, field = refinement.first_guess(chain, earlier)
    if chain.problem.uses_population and field is not None:
        return Bridge(chain, *iteration.settle(chain, y, field, tolerance, tell), extend=True)
    return _balanced(chain, y, field, earlier, tolerance, tell)


def _balanced(
    chain: Chain,
    y: Array,
    field: Array | None,
    earlier: Bridge | None,
    tolerance: float,
    tell: Tell,
) -> Bridge:
    """Iterate only where the crowd is; the sweeps over all nodes then show if that was enough."""
    for tries in range(_MOST_ROUNDS, 0, -1):
        steps = refinement.near(chain, earlier) if earlier and tries > 1 else None
        start = iteration.balance(chain, y, field, steps, tolerance, tell)
        earlier = bridge = Bridge(chain, start, field, extend=True)
        if bridge.miss < 2 * tolerance:
            break
        y = bridge.first_y
    return bridge
