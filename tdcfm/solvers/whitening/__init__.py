"""Whitening: noise of full rank is alike along every axis in the coordinates z = M⁻¹ x.

Effort, costs and KL divergences are the same in both, and so is the answer.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from tdcfm.density.timeline import Timeline
from tdcfm.interactions.base import Sum
from tdcfm.marginals import Relaxed, TerminalCost
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solution.legs import Legs
from tdcfm.solvers.whitening.obstacles import mapped_obstacle
from tdcfm.solvers.whitening.parts import (
    LinearMap,
    MappedCost,
    MappedDynamics,
    MappedTerminalCost,
    mapped_marginal,
)
from tdcfm.solvers.whitening.policy import MappedPolicy, whitened_errors

__all__ = ["can_whiten", "solve_groups_whitened", "solve_whitened"]

Groups = Mapping[str, Problem]


def can_whiten(*problems: Problem) -> bool:
    """Whether one change of coordinates makes the noise of all these problems round."""
    mixings = [problem.dynamics.mixing for problem in problems]
    covariances = [mixing @ mixing.T for mixing in mixings if mixing is not None]
    if not covariances:
        return True
    first, is_square = covariances[0], (m is not None and len(m) == len(m.T) for m in mixings)
    return all(is_square) and all(
        each.shape == first.shape
        and torch.allclose(each, first, atol=1e-6 * float(first.diag().min()))
        for each in covariances
    )


def solve_whitened(problem: Problem, solve: Callable[[Problem], Solution]) -> Solution:
    """The answer to a problem whose noise has full rank, from a `solve` for round noise."""
    return solve_groups_whitened({"": problem}, lambda groups: {"": solve(groups[""])})[""]


def solve_groups_whitened(
    groups: Groups, solve: Callable[[Groups], Mapping[str, Solution]]
) -> Mapping[str, Solution]:
    """The same for groups that share one change of coordinates: see `can_whiten`."""
    if not can_whiten(*groups.values()):
        raise ValueError("the noise must have full rank, and the same shape in every group")
    mixing = next(iter(groups.values())).dynamics.mixing
    if mixing is None:
        return solve(groups)
    covariance = mixing @ mixing.T
    if covariance.count_nonzero() == len(mixing):
        back = LinearMap(covariance.diagonal().sqrt())
    else:  # an outline's inside must stay on its left, so M may not reflect
        back = LinearMap(torch.cat([mixing[:, :1] * mixing.slogdet()[0], mixing[:, 1:]], 1))
    with whitened_errors():
        found = solve({name: _whitened(problem, back) for name, problem in groups.items()})
    return {name: _restored(problem, found[name], back) for name, problem in groups.items()}


def _whitened(problem: Problem, back: LinearMap) -> Problem:
    onto = back.inverse

    def end(given: Any) -> Any:
        if isinstance(given, TerminalCost):
            return MappedTerminalCost(given.fn, back=back)
        if isinstance(given, Relaxed):
            return Relaxed(end(given.end), given.weight)
        return mapped_marginal(given, onto)

    terms: list[tuple[float, Any]] = [(w, MappedCost(f, back)) for w, f in problem.fields.terms()]
    terms += [(1.0, mapped_obstacle(obstacle, back)) for obstacle in problem.obstacles]
    others = problem.others and {
        name: crowd and Timeline(crowd.times, onto(crowd.particles))
        for name, crowd in problem.others.items()
    }
    return problem.changed(
        source=end(problem.source),
        target=end(problem.target),
        waypoints={t: end(given) for t, given in (problem.waypoints or {}).items()},
        interaction=Sum.of(terms) if terms else None,
        dynamics=MappedDynamics(problem.dynamics, back),
        others=others,
    )


def _restored(problem: Problem, found: Solution, back: LinearMap) -> Solution:
    if not isinstance(found.policy, Legs):
        return replace(found, problem=problem, policy=MappedPolicy(found.policy, back))
    laws = [
        end.marginal if end.is_hard else mapped_marginal(law, back)
        for end, law in zip(problem.constraints, found.marginals, strict=True)
    ]
    pairs = zip(problem.pinned(laws).legs, found.legs, strict=True)
    legs = tuple(_restored(*pair, back) for pair in pairs)
    return replace(found, problem=problem, policy=Legs(problem, legs))
