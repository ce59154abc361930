"""Reads a saved solution."""

from dataclasses import replace
from os import PathLike
from typing import Any

from torch.nn import Module

from tdcfm import storage
from tdcfm.problem import Game, Problem
from tdcfm.solution import Solution, identity
from tdcfm.solution.equilibrium import Equilibrium
from tdcfm.solution.saving import KIND
from tdcfm.storage.codec import MissingCode


def load(
    path: str | PathLike[str],
    problem: Problem | Game | None = None,
    net: type[Module] | None = None,
    device: str = "cpu",
) -> Any:
    """The `Solution` or `Equilibrium` saved to `path`. It draws the same samples as before.

    Loading runs no code from the file, so the user's own code must be passed in again.

    Args:
        path: The file.
        problem: The problem or game that was solved, if it holds functions or subclasses of the
            user's. One that differs from it is refused.
        net: The user's subclass of `ValueNet`, if the solver was given one.
        device: Where to evaluate the solution, wherever it was trained.
    """
    if not isinstance(problem, Problem | Game | None):
        raise ValueError(f"problem must be the Problem or Game that was solved, not {problem!r}")
    if net is not None and not (isinstance(net, type) and issubclass(net, Module)):
        raise ValueError(f"net must be your subclass of ValueNet itself, not {net!r}")
    problems = problem if isinstance(problem, Game) else {"": problem} if problem else {}
    given = {
        place: code
        for name, each in problems.items()
        for place, code in identity.user_code(each, name).items()
    }
    try:
        tree = storage.read(path, KIND, given | ({"net": net} if net else {}))
    except MissingCode as error:
        raise ValueError(_ask_for(error.name, path, problem)) from None
    trees = tree.get("groups", {"": tree})
    if problem and set(problems) != set(trees):
        solved = f"a game of {', '.join(map(repr, trees))}" if "groups" in tree else "one group"
        raise ValueError(f"{path} solves another problem: that of {solved}")
    opened = {name: _opened(own, problems.get(name), path, device) for name, own in trees.items()}
    return Equilibrium(opened) if "groups" in tree else opened[""]


def _opened(tree: Any, problem: Problem | None, path: str | PathLike[str], device: str) -> Solution:
    solution: Solution = tree["forward"]
    if problem and (difference := identity.difference(problem, solution.problem, tree["record"])):
        raise ValueError(f"{path} solves another problem: {difference}")
    if str(solution.policy.device) != device:
        solution = replace(solution, policy=solution.policy.to(device))
    return solution.reversed() if tree["reversed"] else solution


def _ask_for(name: str, path: str | PathLike[str], problem: Problem | Game | None) -> str:
    if name == "net":
        return f"{path} was trained with a net of your own: pass its class, load(path, net=MyNet)"
    if problem is None:
        return (
            f"{path} solves a problem that holds your own code ({name}), which a file cannot "
            "keep: in Python, build the problem again and pass it, tdcfm.load(path, problem)"
        )
    return f"{path} solves another problem, which has your own code at {name}"
