"""Solvers by name, with settings from a problem file or the command line."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tdcfm
from tdcfm.files.tables import unknown
from tdcfm.problem import Game, Problem
from tdcfm.solvers import Solver


def _default(problem: Problem | Game) -> Solver:
    from tdcfm.solvers.choice import default_solver

    return default_solver(problem)


_KINDS: dict[str, Callable[[Problem | Game], Solver]] = {
    "auto": _default,
    "neural": lambda problem: tdcfm.FBSDESolver(),
    "paper": lambda problem: tdcfm.FBSDESolver.paper(),
    "grid": lambda problem: tdcfm.GridSolver(),
}
_WRITABLE = (type(None), bool, int, float, str)


def make_solver(problem: Problem | Game, settings: dict[str, Any]) -> Solver:
    """The solver that `settings["kind"]` names, with the other entries as its arguments."""
    settings = dict(settings)
    kind = str(settings.pop("kind", "auto")).lower()
    if kind not in _KINDS:
        raise unknown("solver", kind, _KINDS)
    solver: Any = _KINDS[kind](problem)
    defaults = {field.name: getattr(solver, field.name) for field in dataclasses.fields(solver)}
    known = [name for name, default in defaults.items() if isinstance(default, _WRITABLE)]
    for name, value in settings.items():
        if name not in known:
            raise unknown(f"{type(solver).__name__} setting", name, known)
        if not isinstance(value, _WRITABLE):
            raise ValueError(f"the solver's {name} must be one value, not {str(value)[:40]}")
    return dataclasses.replace(solver, **settings)
