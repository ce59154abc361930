"""The agents that a picture shows: fresh ones, or those of given paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from tdcfm.problem import Game, Problem
from tdcfm.solution import Paths, Solution
from tdcfm.support.checks import as_count
from tdcfm.support.groups import by_name

Solved = Solution | Mapping[str, Solution]
Subject = Solved | Problem | Game
Crowds = dict[str, Paths]  # by the name of their group

MOST_AGENTS = 100_000


def array(values: Any) -> np.ndarray:
    """Numbers as NumPy holds them."""
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def positions(paths: Paths, t: Any) -> np.ndarray:
    """Where agents are, (n, d) at a time or (k, n, d) at times, if they move straight."""
    clock, x = array(paths.t), array(paths.x)
    rows = np.interp(t, clock, np.arange(len(clock)))
    before, part = np.floor(rows).astype(int), np.asarray(rows % 1)[..., None, None]
    return (1 - part) * x[before] + part * x[np.minimum(before + 1, len(x) - 1)]


def crowds_of(paths: Paths | Crowds) -> Crowds:
    """Given paths, by group."""
    return dict(paths) if isinstance(paths, Mapping) else paths.by_group()


def sample(subject: Subject, n: int, seed: int, times: Any = None, noise: bool = True) -> Crowds:
    """n paths of each group, by default at `path_times`."""
    n = as_count(n, "n, the number of agents to draw,", most=MOST_AGENTS)
    times = path_times(subject, n) if times is None else times
    numbered = enumerate(solutions_of(subject).items())
    return {name: each.sample(n, noise, seed + k, times) for k, (name, each) in numbered}


def solutions_of(subject: Subject) -> dict[str, Solution]:
    """Each group's solution."""
    if not all(isinstance(each, Solution) for each in by_name(subject).values()):
        raise ValueError("this picture needs a solution: pass what tdcfm.solve returns")
    return by_name(subject)


def finest(subject: Subject) -> Solution:
    """The solution that has the most steps."""
    return max(solutions_of(subject).values(), key=lambda solution: solution.steps)


def lone(subject: Subject) -> Solution:
    """The solution, for a picture that cannot show several groups."""
    if isinstance(subject, Mapping):
        raise ValueError(f"this picture shows one group: pass equilibrium[{next(iter(subject))!r}]")
    return finest(subject)


def path_times(subject: Subject, n: int) -> list[float]:
    """Every instant of the clock, unless n paths would then be a great many numbers."""
    solution = finest(subject)
    stride = 1 + n * solution.steps * solution.problem.dim // 2**23
    return [*solution.clock.times[:-1:stride], solution.problem.horizon]


def affordable(subject: Subject, usual: int) -> int:
    """`usual` agents of each group, or fewer where following them would be slow."""
    work = sum(s.steps * max(s.problem.dim, 32) for s in solutions_of(subject).values())
    return min(usual, max(200, 2**25 // work))
