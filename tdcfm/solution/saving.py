"""Writes a solution as one file of data. `tdcfm.load` reads it."""

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

from torch.nn import Module

from tdcfm import storage
from tdcfm.solution.identity import record, user_code
from tdcfm.storage.tree import is_user_code, walk

if TYPE_CHECKING:
    from tdcfm.solution.solution import Solution

KIND = "solution"


def save(solution: "Solution", path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write `solution` atomically. Of the user's code, only its place in the problem is kept."""
    forward = solution
    if solution.backward:
        # The policy's own problem, where it has one, so that the file holds it once.
        problem = getattr(solution.policy, "problem", None) or solution.problem.reversed()
        forward = replace(solution, problem=problem, backward=False)
    given = user_code(forward.problem)
    tree = {
        "forward": forward,
        "reversed": solution.backward,
        "record": record(forward.problem) if given else None,
    }
    in_problem = {id(code) for code in given.values()}
    for _, node in walk(solution.policy, "policy"):
        if isinstance(node, Module) and is_user_code(node) and id(node) not in in_problem:
            given["net"] = type(node)
    storage.write(path, tree, KIND, given, overwrite)
