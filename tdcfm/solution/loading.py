"""Reads a saved solution."""

from dataclasses import replace
from os import PathLike

from torch.nn import Module

from tdcfm import storage
from tdcfm.problem import Problem
from tdcfm.solution import Solution, identity
from tdcfm.solution.saving import KIND
from tdcfm.storage.codec import MissingCode


def load(
    path: str | PathLike[str],
    problem: Problem | None = None,
    net: type[Module] | None = None,
    device: str = "cpu",
) -> Solution:
    """The solution that `Solution.save` wrote to `path`. It draws the same samples as before.

    Loading runs no code from the file, so the user's own code must be passed in again.

    Args:
        path: The file.
        problem: The problem that was solved, if it holds functions or subclasses of the user's.
            A problem that differs from it is refused.
        net: The user's subclass of `ValueNet`, if the solver was given one.
        device: Where to evaluate the solution, wherever it was trained.
    """
    if not isinstance(problem, Problem | None):
        raise ValueError(f"problem must be the Problem that was solved, not {problem!r}")
    if net is not None and not (isinstance(net, type) and issubclass(net, Module)):
        raise ValueError(f"net must be your subclass of ValueNet itself, not {net!r}")
    given = identity.user_code(problem) if problem else {}
    try:
        tree = storage.read(path, KIND, given | ({"net": net} if net else {}))
    except MissingCode as error:
        raise ValueError(_ask_for(error.name, path, problem)) from None
    solution: Solution = tree["forward"]
    if problem and (difference := identity.difference(problem, solution.problem, tree["record"])):
        raise ValueError(f"{path} solves another problem: {difference}")
    if str(solution.policy.device) != device:
        solution = replace(solution, policy=solution.policy.to(device))
    return solution.reversed() if tree["reversed"] else solution


def _ask_for(name: str, path: str | PathLike[str], problem: Problem | None) -> str:
    if name == "net":
        return f"{path} was trained with a net of your own: pass its class, load(path, net=MyNet)"
    if problem is None:
        return (
            f"{path} solves a problem that holds your own code ({name}), which a file cannot "
            "keep: in Python, build the problem again and pass it, tdcfm.load(path, problem)"
        )
    return f"{path} solves another problem, which has your own code at {name}"
