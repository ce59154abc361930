"""From settled bridges to policies, each for a leg between the laws that were found."""

from collections.abc import Mapping

import numpy as np
import torch

from tdcfm.density.timeline import Timeline
from tdcfm.marginals import Marginal
from tdcfm.problem import Problem
from tdcfm.solution.equilibrium import among
from tdcfm.solvers.grid.bridge import Bridge, Guess
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.crowd import MeshMarginal
from tdcfm.solvers.grid.ends import log_total
from tdcfm.solvers.grid.policy import GridPolicy
from tdcfm.solvers.grid.reader import Reader
from tdcfm.solvers.grid.refinement import balanced
from tdcfm.support.checks import settle


def pinned_legs(groups: Mapping[str, Problem], bridges: list[Bridge]) -> list[Problem]:
    """Each bridge's problem, with its free ends pinned, and the crowds that its drift reads."""
    journeys = {name: [b for b in bridges if b.chain.group == name] for name in groups}
    steered = {name: p for name, p in groups.items() if name and p.dynamics.uses_population}
    read = {other for name, problem in steered.items() for other in problem.reacts_to - {name}}
    crowds, legs = {name: _timeline(journeys[name]) for name in read}, list[Problem]()
    for name, problem in groups.items():
        if name in steered:
            problem = among(groups, name, crowds)
        if not problem.is_pinned:
            problem = problem.pinned([problem.source, *map(_law_at_end, journeys[name])])
        legs += problem.legs
    return legs


def policy_of(
    problem: Problem, bridge: Bridge, steps: int, tolerance: float, dtype: str | None, device: str
) -> GridPolicy:
    """The policy of one leg, whose `problem` is pinned."""
    chain, is_pinned = bridge.chain, bridge.chain.problem.is_pinned
    needs_field = problem.fields.parts or problem.dynamics.has_drift
    field = bridge.field if needs_field else None
    exact = bridge
    if not is_pinned:
        exact = Bridge.of(Chain(problem, chain.layout), bridge.start, field, bridge.end)
    wary = exact
    if any(wall.weight for wall in problem.walls):
        guess = Guess(exact.first_y, field)
        wary = balanced(exact.chain.wary(steps), guess, exact, 2 * tolerance, lambda figures: None)
    policy = GridPolicy(
        problem,
        chain.layout,
        steps,
        bridge.start,
        field if chain.reacts else None,
        getattr(torch, dtype) if dtype else chain.problem.dtype,
        device,
        None if wary is exact else wary.start,
        None if is_pinned else bridge.end,
    )
    settle(policy, exact=Reader(exact))
    if wary is not exact:
        settle(policy, wary=Reader(wary))
    return policy


def _law_at_end(bridge: Bridge) -> Marginal:
    end = bridge.chain.problem.constraints[-1]
    if end.is_hard:
        return end.marginal
    log_mass = bridge.last_y_hat + bridge.end
    return MeshMarginal(bridge.chain.mesh, (log_mass - log_total(log_mass)).astype(np.float32))


def _timeline(legs: list[Bridge]) -> Timeline:
    """A group's crowd at its own instants."""
    instants = [(leg, t) for leg in legs for t in leg.chain.layout.times[leg is not legs[0] :]]
    times = torch.tensor([leg.chain.begins + t for leg, t in instants], dtype=torch.float64)
    return Timeline(times, torch.stack([leg.crowd(t).particles for leg, t in instants]))
