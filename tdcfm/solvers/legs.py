"""Solves a problem with waypoints, one leg after another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solution.legs import Legs
from tdcfm.solvers.base import Progress, Run, Solver

Job = tuple[Problem, Callable[[Problem, Run], Solution]]


def solve_legs(problem: Problem, solver: Solver, run: Run) -> Solution:
    """One solution, whose history holds every leg's, with its number from 1 as "leg"."""
    return joined_legs(problem, solve_in_turn([(leg, solver.solve) for leg in problem.legs], run))


def solve_in_turn(jobs: list[Job], run: Run) -> list[Solution]:
    """Solve each leg by its function, with one count of progress and a checkpoint for each."""
    count, solutions, stages = len(jobs), [], [0] * len(jobs)

    def tell(k: int, news: Progress) -> None:
        stages[k:] = [news.total] * (count - k)  # later legs are expected to be like this one
        figures = news.figures and {**news.figures, "leg": k + 1.0}
        run.callback(Progress(sum(stages[:k]) + news.done, sum(stages), figures))

    for k, (leg, solve) in enumerate(jobs):
        checkpoint = run.checkpoint and checkpoint_of_leg(run.checkpoint, k)
        try:
            solutions.append(
                solve(leg, replace(run, callback=partial(tell, k), checkpoint=checkpoint))
            )
        except ValueError as error:
            start, end = leg.constraints
            raise ValueError(f"from the {start.name} to the {end.name}: {error}") from error
    return solutions


def joined_legs(problem: Problem, solutions: list[Solution]) -> Solution:
    """The answer to `problem`, from one to each of its legs."""
    steps = sum(leg.steps for leg in solutions)
    policy = Legs(problem, tuple(solutions))
    return Solution(problem, policy, steps, solutions[0].solver, *_records(solutions))


def checkpoint_of_leg(path: Path, k: int) -> Path:
    """The first leg uses `path` itself.

    >>> checkpoint_of_leg(Path("run.safetensors"), 1).name
    'run.leg2.safetensors'
    """
    return path.with_stem(f"{path.stem}.leg{k + 1}") if k else path


def _records(solutions: list[Solution]) -> tuple[list[dict[str, float]], dict[str, float]]:
    """The histories end to end, and of each diagnostic the largest; seconds add up."""
    history: list[dict[str, float]] = []
    diagnostics: dict[str, float] = {}
    for number, leg in enumerate(solutions, 1):
        first = history[-1]["stage"] + 1 if history else 0
        for row in leg.history:
            history.append({**row, "stage": first + row.get("stage", 0), "leg": float(number)})
        for name, value in leg.diagnostics.items():
            combine = sum if name == "seconds" else max
            diagnostics[name] = (
                combine([value, diagnostics[name]]) if name in diagnostics else value
            )
    return history, diagnostics
