"""The one entry point, `solve`."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, overload

import torch
from tqdm import tqdm

from tdcfm.problem import Game, Problem
from tdcfm.solution import Solution
from tdcfm.solution.equilibrium import Equilibrium
from tdcfm.solvers.base import Progress, Run, Solver
from tdcfm.solvers.legs import solve_legs
from tdcfm.support.checks import as_count
from tdcfm.support.processes import ProcessGroup
from tdcfm.support.randomness import cpu_by_default

__all__ = ["Progress", "Run", "Solver", "solve"]


@overload
def solve(problem: Problem, solver: Solver | None = None, **options: Any) -> Solution: ...
@overload
def solve(problem: Game, solver: Solver | None = None, **options: Any) -> Equilibrium: ...
def solve(  # type: ignore[misc]
    problem: Problem | Game,
    solver: Solver | None = None,
    *,
    seed: int = 0,
    progress: bool = False,
    callback: Callable[[Progress], None] | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Solution | Equilibrium:
    """Solve a problem, or a game, whose answer maps names to solutions. One seed gives one result.

    `progress` shows a bar, and `callback` is told of every finished stage. Training is saved to
    the file `checkpoint` as it goes, and resumes from there if the file exists. With
    waypoints, each leg is solved in turn, and later legs keep their checkpoints beside that file.
    """
    if not isinstance(problem, Problem | Game):
        raise ValueError(f"solve needs a Problem, such as tdcfm.presets.gmm(), not {problem!r}")
    if isinstance(problem, Problem) and (unknown := problem.reacts_to - set(problem.others or ())):
        raise ValueError(
            f"the problem reacts to the group {min(unknown)!r}, which is not there; "
            "solve a tdcfm.Game that holds them both"
        )
    if solver is None:
        from tdcfm.solvers.choice import default_solver

        solver = default_solver(problem)
    if not isinstance(solver, Solver):
        raise ValueError(f"solver must be a solver such as tdcfm.FBSDESolver(), not {solver!r}")
    seed, leads = as_count(seed, "seed", least=0), ProcessGroup.current().leads

    with tqdm(desc="solving", unit="stage", leave=False, disable=not (progress and leads)) as bar:

        def tell(news: Progress) -> None:
            bar.total = news.total
            if "gap" in news.figures:
                bar.set_postfix_str(f"gap {news.figures['gap']:.2g} nats", refresh=False)
            bar.update(news.done - bar.n)
            if callback and leads:
                callback(news)

        run = Run(seed, tell, Path(checkpoint) if checkpoint else None)
        with torch.inference_mode(False), cpu_by_default():  # whatever the caller has set
            if isinstance(problem, Game):
                return Equilibrium.of(problem, solver.solve_coupled(problem, run), seed)
            if not problem.is_pinned:
                return solver.solve_coupled({"": problem}, run)[""]
            if problem.waypoints:
                return solve_legs(problem, solver, run)
            return solver.solve(problem, run)
