"""One group's bodies: where they start, where they must go, and the flow that leads there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from tdcfm.problem import Game, Problem
from tdcfm.solution import Solution
from tdcfm.solvers import solve
from tdcfm.support.checks import as_array
from tdcfm.support.groups import by_name, in_group, problems_of
from tdcfm.support.randomness import seeded
from tdcfm.swarm.arrays import Array
from tdcfm.swarm.goals import same_points, target_points

MAX_BODIES = 10_000
_SHORT_TRAINING = {"stages": 0, "warm_up": 100, "pairs": 512}


@dataclass(frozen=True)
class Squad:
    """Bodies at `starts` (n, d). Each leg has its `targets`, and is `solved` when first asked."""

    name: str
    problem: Problem
    starts: Array
    targets: list[Array | None]
    solved: Callable[[int], Solution]

    def duration(self, leg: int) -> float:
        """The time that the problem gives a leg."""
        return self.problem.constraints[leg + 1].time - self.problem.constraints[leg].time

    def is_formation(self, leg: int) -> bool:
        """Whether the leg's target has one point for each body."""
        return (target := self.targets[leg]) is not None and len(target) == len(self.starts)

    def holds(self, leg: int) -> bool:
        """Whether the leg ends on the formation that it starts from."""
        before, after = [self.starts, *self.targets][leg : leg + 2]
        return (
            before is not None
            and after is not None
            and same_points(before, after)
            and self.is_formation(leg)
        )


def squads_of(subject: Any, starts: Any, seed: int, progress: bool) -> list[Squad]:
    """From a solution or a problem with its starts, or from a game's with the starts by name."""
    groups = by_name(subject)
    if not all(isinstance(each, Solution | Problem) for each in groups.values()):
        raise ValueError(f"plan_swarm needs a solution, a problem or a game, not {subject!r}")
    if set(by_name(starts)) != set(groups):
        form = f"map each of {', '.join(map(repr, groups))} to points" if "" not in groups else ""
        raise ValueError(f"starts must {form or 'be points (n, d), since there is one group'}")
    problems = {name: problems_of(subject)[name] for name in by_name(starts)}
    _check_alike(problems)
    points = {name: _checked(x, problems[name], name) for name, x in by_name(starts).items()}
    if (bodies := sum(map(len, points.values()))) > MAX_BODIES:
        raise ValueError(f"{bodies:,} bodies are past the limit of {MAX_BODIES:,}; plan for fewer")
    whole = cache(lambda: by_name(solve(subject, seed=seed, progress=progress)))

    def solved(name: str, leg: int) -> Solution:
        problem, solution = problems[name], groups[name]
        if isinstance(solution, Problem) and problem.is_pinned and not isinstance(subject, Game):
            return _solved_leg(problem.legs[leg], bodies, seed, progress)
        own: Solution = solution if isinstance(solution, Solution) else whole()[name]
        return own.legs[leg]

    squads = []
    with seeded(seed):
        for name, problem in problems.items():
            x = points[name]
            targets = [target_points(problem, end, len(x)) for end in problem.constraints[1:]]
            squads.append(Squad(name, problem, x, targets, partial(solved, name)))
    return squads


def flow_from(
    solution: Solution, starts: Array, times: Array, seed: int, tell: Callable[[float], None]
) -> Array:
    """The positions (k, n, d) of the noise-free paths from `starts` at `times` (k,)."""
    paths = solution.sample(
        starts, noise=False, seed=seed, times=times, observe=lambda k, *_: tell(k / solution.steps)
    )
    flow = paths.x[..., : starts.shape[1]].detach().to("cpu", torch.float64).numpy()
    if not np.isfinite(flow).all():
        raise ValueError("the solution's flow is not finite from these starts; see its report")
    flow[0] = starts
    return flow


def _solved_leg(problem: Problem, bodies: int, seed: int, progress: bool) -> Solution:
    """Between formations and mere walls, the flow only says which way to go round a wall."""
    from tdcfm.solvers.choice import default_solver
    from tdcfm.solvers.fbsde import FBSDESolver

    solver = default_solver(problem)
    exact = all(len(getattr(end.marginal, "points", ())) == bodies for end in problem.constraints)
    if exact and problem.has_only_walls and isinstance(solver, FBSDESolver):
        solver = replace(solver, **_SHORT_TRAINING)  # type: ignore[arg-type]
    return solve(problem, solver, seed=seed, progress=progress)


def _check_alike(problems: Mapping[str, Problem]) -> None:
    (name, first), *others = problems.items()
    if first.positions not in (2, 3):
        raise ValueError(
            f"swarms move in 2 or 3 dimensions, and this problem has {first.positions}"
        )
    for other, problem in others:
        ours, theirs = ([end.time for end in each.constraints] for each in (first, problem))
        alike = len(ours) == len(theirs) and np.allclose(ours, theirs, atol=0)
        if problem.positions != first.positions or not alike:
            raise ValueError(
                f"bodies that are planned together rest together: give {name!r} and {other!r} the "
                "same dimension, and waypoints at the same times"
            )


def _checked(starts: Any, problem: Problem, group: str) -> Array:
    name, dim = in_group("starts", group), problem.positions
    x = as_array(starts, name)
    if x.ndim != 2 or x.shape[1] not in (dim, problem.dim) or not len(x):
        raise ValueError(f"{name} must have shape (n, {dim}), not {tuple(x.shape)}")
    return x[:, :dim].contiguous().numpy()
