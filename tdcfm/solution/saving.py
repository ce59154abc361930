"""Writes a solution as one file of data. `tdcfm.load` reads it."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from torch.nn import Module

from tdcfm import storage
from tdcfm.solution.identity import record, user_code
from tdcfm.storage.tree import is_user_code, walk

if TYPE_CHECKING:
    from tdcfm.solution.solution import Solution

KIND = "solution"


def save(solution: Solution, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write `solution` atomically. Of the user's code, only its place in the problem is kept."""
    tree, given = _contents(solution, "")
    storage.write(path, tree, KIND, given, overwrite)


def save_groups(
    solutions: Mapping[str, Solution], path: str | PathLike[str], overwrite: bool = False
) -> None:
    """The same for the solutions of a game."""
    trees, given = {}, dict[str, object]()
    for name, solution in solutions.items():
        trees[name], own = _contents(solution, name)
        given |= own
    storage.write(path, {"groups": trees}, KIND, given, overwrite)


def _contents(solution: Solution, group: str) -> tuple[dict[str, Any], dict[str, object]]:
    """The tree to write, and the user's code in it."""
    forward = solution.reversed() if solution.backward else solution
    given = user_code(forward.problem, group)
    tree = {
        "forward": forward,
        "reversed": solution.backward,
        "record": record(forward.problem) if given else None,
    }
    in_problem = {id(code) for code in given.values()}
    for _, node in walk(solution.policy, "policy"):
        if isinstance(node, Module) and is_user_code(node) and id(node) not in in_problem:
            given["net"] = type(node)
    return tree, given
