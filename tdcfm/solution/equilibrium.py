"""The answer to a game: one solution for each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import torch

from tdcfm.density.timeline import Timeline
from tdcfm.problem import Game, Problem
from tdcfm.solution.legs import Legs
from tdcfm.solution.report import GameReport
from tdcfm.solution.saving import save_groups
from tdcfm.solution.solution import Solution

INSTANTS, AGENTS, NUMBERS = 101, 4096, 2**22  # in the crowd that stands for a group


@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium(Mapping[str, Solution]):
    """A `Solution` for each group's name.

    Each one's problem holds the crowds that the other solutions really make. So a group's gap is
    its distance from its best response, and all the gaps vanish only at a Nash equilibrium.
    """

    solutions: Mapping[str, Solution]

    @classmethod
    def of(cls, game: Game, solutions: Mapping[str, Solution], seed: int) -> Equilibrium:
        """From solutions with `Legs`, whatever crowds their solver assumed."""
        named = frozenset().union(*(problem.reacts_to - {name} for name, problem in game.items()))
        crowds = {name: timeline(solutions[name], seed) for name in named}
        return cls({name: _posed(solutions[name], among(game, name, crowds)) for name in game})

    @property
    def game(self) -> Game:
        """The game that was solved."""
        return Game({name: each.problem.changed(others=None) for name, each in self.items()})

    def report(self, **options: Any) -> GameReport:
        """Measure every group on fresh paths."""
        return GameReport({name: each.report(**options) for name, each in self.items()})

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write all the solutions to one file that `tdcfm.load` reads."""
        save_groups(self.solutions, path, overwrite)

    def __getitem__(self, name: str) -> Solution:
        return self.solutions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.solutions)

    def __len__(self) -> int:
        return len(self.solutions)

    def __repr__(self) -> str:
        return f"<Equilibrium of {', '.join(map(repr, self))}>"


def among(groups: Mapping[str, Problem], name: str, crowds: Mapping[str, Timeline]) -> Problem:
    """One group's problem, given the `crowds` of the groups that it reacts to."""
    problem = groups[name]
    others = {each: None if each == name else crowds[each] for each in sorted(problem.reacts_to)}
    return problem.changed(others=others) if others else problem


def timeline(solution: Solution, seed: int) -> Timeline:
    """The crowd that a solution's own paths make."""
    times = torch.linspace(0, solution.problem.horizon, INSTANTS, dtype=torch.float64)
    agents = min(AGENTS, max(NUMBERS // (INSTANTS * solution.problem.dim), 256))
    return Timeline(times, solution.sample(agents, seed=seed, times=times).x.cpu())


def _posed(solution: Solution, problem: Problem) -> Solution:
    """The same control, as an answer to `problem`."""
    problems = problem.pinned(solution.marginals).legs
    legs = (replace(leg, problem=own) for leg, own in zip(solution.legs, problems, strict=True))
    return replace(solution, problem=problem, policy=Legs(problem, tuple(legs)))
