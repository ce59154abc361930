"""Free ends, open velocities and games, which tie a problem's legs and groups together.

Chains of whole paths first find the law of the state at every constraint, and every group's crowd.
Given those, the legs are independent, and Algorithm 1 trains each on the pairs that were found.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tdcfm.density.mixture import GaussianMixture
from tdcfm.density.product import ProductMixture
from tdcfm.density.timeline import Timeline
from tdcfm.interpolants import Scene
from tdcfm.interpolants.journeys import Journeys, first_states, pinned_to
from tdcfm.interpolants.sampler import coarsest_steps
from tdcfm.marginals import Marginal
from tdcfm.measuring.structure import DRAWS
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solution.equilibrium import among
from tdcfm.solvers.base import Progress, Run
from tdcfm.solvers.fbsde.budget import FEWEST_STEPS, MOMENTUM_STEPS, rows_to_pair
from tdcfm.solvers.fbsde.ends import draw_evenly
from tdcfm.solvers.legs import joined_legs, solve_in_turn
from tdcfm.support.checks import settle
from tdcfm.support.randomness import seeded

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

PATHS, PATH_NUMBERS = 6144, 2**19  # where costs need whole paths; in all their points at one time
SPELL, MOST_SWEEPS = 16, 160  # sweeps between two looks at whether the chains have mixed
MOST_COMPONENTS = 32  # in the density of a law that was found, which only anchors and measures
STEPS = 24  # of a leg, unless its walls or its drift need more


@torch.no_grad()
def solve_coupled(
    solver: FBSDESolver, groups: Mapping[str, Problem], run: Run
) -> dict[str, Solution]:
    """A solution for each group."""
    began = time.perf_counter()
    run.callback(Progress(0, 3 * sum(len(each.constraints) - 1 for each in groups.values())))
    with seeded(run.seed, "joint law"):
        states, crowds = _joint_law(solver, groups)
    seconds, jobs = time.perf_counter() - began, {}
    problems = {name: among(groups, name, crowds) for name in groups}
    for name, problem in problems.items():
        pinned = pinned_to(problem, states[name])
        for stated, found in zip(problem.constraints, pinned.constraints, strict=True):
            if found.end is not stated.end and not problem.is_brownian:
                _fit_roughly(found.marginal, run.seed)
        for k, leg in enumerate(pinned.legs):
            pairs = states[name][k : k + 2] if solver.coupling is None else None
            jobs[name, k] = leg, partial(solver.solve_leg, pairs=pairs)
    solved = dict(zip(jobs, solve_in_turn(list(jobs.values()), run), strict=True))
    solutions = {}
    for name, problem in problems.items():
        solution = joined_legs(problem, [leg for (own, _), leg in solved.items() if own == name])
        total = solution.diagnostics["seconds"] + seconds / len(groups)
        solutions[name] = replace(solution, diagnostics=solution.diagnostics | {"seconds": total})
    return solutions


def _joint_law(
    solver: FBSDESolver, groups: Mapping[str, Problem]
) -> tuple[dict[str, Tensor], dict[str, Timeline]]:
    """Each group's states (constraints, n, d), and the crowds that others react to."""
    effort, named = solver.effort, frozenset().union(*(p.reacts_to for p in groups.values()))
    chains, states = {}, {}
    for name, problem in groups.items():
        closed = (problem.is_free or problem.is_gaussian) and not named
        n = rows_to_pair(problem) if closed else max(min(PATHS, PATH_NUMBERS // problem.dim), 1024)
        like = torch.zeros((), dtype=solver.dtype_for(problem), device=solver.device)
        points = [
            draw_evenly(problem, end, round(n * effort**0.5), like) for end in problem.marginals
        ]
        states[name] = first_states(problem, points, effort)
        if not all(end.is_hard for end in problem.constraints) and not problem.obstacles:
            # With no running cost, the free ends settle at a fraction of the price.
            bare = problem if closed else problem.changed(interaction=None)
            journeys = Journeys(name, bare, states[name], partial(_scene, states[name]))
            _settle({name: journeys}, frozenset(), effort)
            states[name] = journeys.states
        if not closed:
            chains[name] = Journeys(name, problem, states[name], partial(_scene, states[name]))
    if chains:
        _settle(chains, named, effort)
    states |= {name: journeys.states for name, journeys in chains.items()}
    return states, {name: _on_cpu(chains[name].timeline()) for name in named}


def _settle(chains: Mapping[str, Journeys], named: frozenset[str], effort: float) -> None:
    """The mean-field iteration of all the groups: the crowds are renewed before every sweep."""
    least, most = round(effort * 2 * SPELL), round(effort * MOST_SWEEPS)
    while True:
        before = None
        for sweep in range(most):
            crowds = {name: chains[name].timeline() for name in sorted(named)}
            for journeys in chains.values():
                journeys.sweep(sweep, crowds)
            if (sweep + 1) % SPELL == 0:
                now = [journeys.summary() for journeys in chains.values()]
                if before and sweep + 1 >= least and all(map(_is_steady, before, now, strict=True)):
                    break
                before = now
        if not any(levels for journeys in chains.values() for levels in journeys.levels):
            return
        for journeys in chains.values():
            journeys.refine()
        least = most = max(round(effort * SPELL), 1)


def _is_steady(before: Tensor, now: Tensor) -> bool:
    """Whether the means of numbers (k, n) have moved no further than chance would take them."""
    change = (now - before).double()
    scores = change.mean(1).square() * change.shape[1] / change.var(1).clamp_min(1e-100)
    return bool(scores.max() < 2 * math.log(20 * len(scores)))


def _scene(states: Tensor, leg: Problem) -> Scene:
    """A leg on a clock that is fine enough to find its ends by."""
    steps = leg.steps or (FEWEST_STEPS if leg.is_brownian else MOMENTUM_STEPS)
    if leg.is_free:
        return Scene(leg, leg.clock(2), steps)
    scene = Scene(leg, leg.clock(STEPS), steps)
    needed = max(
        coarsest_steps(scene, states) * 2, leg.steps_for_motion, 2 * STEPS * bool(leg.walls)
    )
    return scene if needed <= STEPS else replace(scene, clock=leg.clock(min(needed, 16 * STEPS)))


def _fit_roughly(found: Marginal, seed: int) -> None:
    """A full search for the density of positions and velocities would take longer than training."""
    with seeded(seed, "density"):
        mixture = GaussianMixture.fit(found.sample(DRAWS), MOST_COMPONENTS)
    settle(found, density=ProductMixture((torch.eye(found.dim).double(),), (mixture,)))


def _on_cpu(timeline: Timeline) -> Timeline:
    return replace(timeline, particles=timeline.particles.cpu())
