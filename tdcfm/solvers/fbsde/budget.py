"""How much work a problem gets at first, and where more goes if the answer is not good enough."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tdcfm.interactions.braking import BRAKING_STEPS
from tdcfm.interactions.safety import KEEP_OUT_MARGIN
from tdcfm.interpolants import Scene
from tdcfm.interpolants.optimised import SWAPPING_DIMS
from tdcfm.interpolants.routes import SURVEY_PAIRS, survey_routes
from tdcfm.marginals import Samples
from tdcfm.measuring.structure import Structure
from tdcfm.measuring.trial import Gap
from tdcfm.problem import Problem
from tdcfm.support.checks import MAX_NUMBERS, MAX_STEPS
from tdcfm.support.processes import ProcessGroup

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

# The first attempt's sizes for one Gaussian at each end.
POINTS = 614_400  # on all the bridges together
FEWEST_PAIRS, PAIRS_IN_MANY_DIMS = 3072, 16384
PAIRED_ROWS, PAIRED_NUMBERS = 2**15, 2**19
WARM_UP, UPDATES, STAGES = 450, 125, 2
LONE_UPDATES = 200  # in each half of a stage that does the work of two
MOST_COMPONENTS = 8  # of an end, that still add to those

PATH_NUMBERS = 2**26  # in one array of training paths: 256 MB in float32
FEWEST_STEPS, LONG_CLOCK = 100, 2000  # past the latter, steps are only added where they must be
MOMENTUM_STEPS = 300  # at least: Euler's steps leave a position half a step behind
TRAINING_STEPS = (24, 300)  # training takes a coarser clock than sampling to stay within memory


@dataclass(frozen=True)
class Budget:
    """The sizes of one attempt: `FBSDESolver`'s own, all filled in, and a few more."""

    steps: int
    training_steps: int
    rounds: int
    stages: int
    pairs: int
    paths: int
    warm_up: int
    updates: int
    effort: float = 1.0  # in mixing the bridges
    widening: float = 1.0  # of the default net

    @classmethod
    def first(
        cls, solver: FBSDESolver, problem: Problem, steps: int, components: int, guessed: bool
    ) -> Budget:
        """For ends of so many mixture `components`; `guessed` if a bridge is the first guess."""
        components, swapping = min(components, MOST_COMPONENTS), problem.positions <= SWAPPING_DIMS
        # Errors add in quadrature over the components. A crowd's field has its own, and the longer
        # the clock that a problem needs, the more detail that field has.
        crowd = problem.uses_population * (min(steps / TRAINING_STEPS[1], 1) if swapping else 1)
        data, effort = components**0.5, max(components, 8 * crowd) ** (1 / 3)
        if guessed:
            data, effort = 0.5, 0.5
        # Chains that settle a crowd between plain ends leave a second stage nothing to re-pair.
        settled = crowd and swapping and components == 1 and solver.swaps_tails
        wanted = round(data * POINTS / FEWEST_STEPS) if swapping or guessed else PAIRS_IN_MANY_DIMS
        training_steps = _training_steps(problem, steps, solver.pairs or wanted, guessed)
        wanted = max(min(wanted, round(1.5 * wanted * FEWEST_STEPS / training_steps)), FEWEST_PAIRS)
        pairs = solver.pairs or min(wanted, _most_pairs(problem, training_steps))
        paths = _paths_for(solver, pairs)
        if max(pairs, paths) > (most := MAX_NUMBERS // 8 // ((training_steps + 1) * problem.dim)):
            raise ValueError(
                f"{max(pairs, paths):,} paths of {training_steps} steps in {problem.dim} "
                f"dimensions would not fit in memory; ask for at most {most:,}"
            )
        return cls(
            steps,
            training_steps,
            rounds=solver.rounds or (1 if swapping or guessed else 3),
            stages=STAGES - bool(guessed or settled) if solver.stages is None else solver.stages,
            pairs=pairs,
            paths=paths,
            warm_up=round(effort * WARM_UP) if solver.warm_up is None else solver.warm_up,
            updates=solver.updates or round(effort * (LONE_UPDATES if settled else UPDATES)),
        )

    def given_pairs(self, solver: FBSDESolver) -> Budget:
        """Where the first pairs are already right, the bridges need not find them."""
        pairs = solver.pairs or max(min(self.pairs, POINTS // FEWEST_STEPS), self.pairs // 2)
        sizes = {"pairs": pairs, "paths": _paths_for(solver, pairs), "rounds": solver.rounds or 1}
        return replace(self, **sizes, effort=self.effort / 2)

    def scene(self, problem: Problem, processes: ProcessGroup) -> Scene:
        """The problem on this budget's clock of training."""
        clock = problem.clock(self.training_steps)
        return Scene(problem, clock, self.steps, None, processes, self.effort)

    def is_large(self, problem: Problem) -> bool:
        """Whether its paths half fill their memory. An attempt then takes about a minute."""
        return 2 * self.pairs > _most_pairs(problem, self.training_steps)

    def after(self, gap: Gap, solver: FBSDESolver, problem: Problem) -> Budget:
        """The next attempt's, with more for whatever caused most of this one's gap."""
        cause, steps = gap._fields[gap.index(max(gap))], self.steps
        if cause == "clock" and problem.steps is None:
            steps = max(min(2 * steps, LONG_CLOCK), steps)
        fitting = cause == "final_crowd"  # else it is the bridges that are wrong
        wanted = round(self.pairs * (2 if fitting else 1.2))
        pairs = solver.pairs or max(
            min(wanted, _most_pairs(problem, self.training_steps)), self.pairs
        )
        return replace(
            self,
            steps=steps,
            rounds=1,
            stages=STAGES,
            pairs=pairs,
            paths=_paths_for(solver, pairs),
            warm_up=round(self.warm_up * (2.5 if fitting else 1.4)),
            updates=round(self.updates * 1.2),
            effort=self.effort * (1 if fitting else 1.3),
            widening=self.widening * (1.3 if fitting else 1.1),
        )


def _paths_for(solver: FBSDESolver, pairs: int) -> int:
    return solver.paths or max(pairs // 10, 32)


def _most_pairs(problem: Problem, training_steps: int) -> int:
    return PATH_NUMBERS // ((training_steps + 1) * problem.dim) // (1 + problem.uses_population)


def _training_steps(problem: Problem, steps: int, pairs: int, guessed: bool) -> int:
    """As many of the steps as memory allows; walls need a fine clock more than they need pairs."""
    fewest, most = TRAINING_STEPS
    if problem.walls:
        fewest = FEWEST_STEPS
    if not problem.is_brownian:  # a step of training must be short enough to brake in
        most = max(FEWEST_STEPS, 2 * steps // BRAKING_STEPS * bool(problem.walls))
    most = FEWEST_STEPS if guessed else max(most, min(problem.steps_for_motion, LONG_CLOCK))
    return min(steps, most, max(fewest, PATH_NUMBERS // (pairs * problem.dim)))


def choose_steps(problem: Problem, source: Structure, target: Structure) -> int:
    """Enough to follow the obstacles, and to make a step's noise small beside ends and gaps."""
    noise = max(problem.clock(FEWEST_STEPS).variance) * FEWEST_STEPS
    last = problem.dynamics.noise(problem.horizon) ** 2 * problem.horizon
    # A step's variance should be a tenth of an end's, and at most a quarter of the target's.
    wanted = 10 * noise / min(source.typical, target.typical) ** 2
    needed = last * max(4 / target.typical**2, 0 if target.singular else 2 / target.finest**2)
    if isinstance(problem.target, Samples):
        # Points along a curve are as thin as one cares to look, and the flow still ends near them.
        needed = min(needed, LONG_CLOCK * (1 if target.singular else 5))
    if needed > MAX_STEPS:
        raise ValueError(
            f"sigma is too large for this target, whose structure is {target.finest:.2g} across: "
            f"it would take {needed:.2g} steps, past the limit of {MAX_STEPS:,}. Lower sigma to "
            f"{math.sqrt(last / problem.horizon * LONG_CLOCK / needed):.2g}, or widen the target"
        )
    if not problem.is_brownian:
        wanted = max(wanted / 4, MOMENTUM_STEPS)
    elif problem.free_space.still.walls:
        x0, x1 = (problem.draw(end, SURVEY_PAIRS).to(problem.dtype) for end in problem.constraints)
        journey, passage = survey_routes(problem, x0, x1)
        if passage > 0:
            wanted = max(
                wanted, noise * ((KEEP_OUT_MARGIN + 1) / passage) ** 2, 2 * journey / passage
            )
    steps = max(50 * round(min(wanted, LONG_CLOCK) / 50), needed, problem.steps_for_motion)
    return min(max(FEWEST_STEPS, 50 * math.ceil(steps / 50)), MAX_STEPS)


def rows_to_pair(problem: Problem) -> int:
    """How many agents stand for the crowd where their ends alone are sampled."""
    return max(min(PAIRED_ROWS, PAIRED_NUMBERS // (problem.dim * len(problem.constraints))), 4096)
