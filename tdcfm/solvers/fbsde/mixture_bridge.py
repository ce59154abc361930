"""The first guess for a free problem: a bridge of mixture potentials between its two ends."""

from dataclasses import replace

import torch
from torch import Tensor

from tdcfm.density.mixture import SPLIT_ROUNDS, GaussianMixture
from tdcfm.density.product import (
    TRIAL_POINTS,
    ProductMixture,
    independent_groups,
    most_components,
)
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.crowd_gap import crowd_gap
from tdcfm.measuring.structure import Structure, distinct_draws
from tdcfm.measuring.verdict import crowd_limit
from tdcfm.nets.potentials import MixtureBridge, MixturePotential
from tdcfm.problem import Problem
from tdcfm.sde import Clock
from tdcfm.solvers.fbsde.potential_fit import fit_potential
from tdcfm.support.devices import Device, at_once, moved

STARTS, START_NUMBERS = 2**15, 2**26  # points from which a potential is fitted; times d²
MET, MOST_MISSED = 0.1, 0.6  # of the divergence at which the report says that a crowd has missed


def fit_bridge(
    problem: Problem, structures: tuple[Structure, ...], clock: Clock, device: Device
) -> MixtureBridge | None:
    """Both directions' potentials; None if either cannot be made to meet its end."""
    unit, count = sum(clock.variance) ** 0.5, min(STARTS, START_NUMBERS // problem.dim**2)
    points = [distinct_draws(problem, end, count) for end in problem.constraints]
    centers, directions, goals = torch.stack([x.mean(0) for x in points]), [], []
    for here, there, step in ((0, 1, clock.variance[-1]), (1, 0, clock.variance[0])):
        end = problem.constraints[there]
        starts, ends = ((points[side] - centers[side]) / unit for side in (here, there))
        goal, potentials = _goal(problem, end, structures[there], starts, step / 4), []
        for basis, factor in zip(goal.bases, goal.factors, strict=True):
            means = (factor.means - centers[there] @ basis) / unit
            scaled = GaussianMixture(factor.log_weights, means, factor.covariances / unit**2)
            x, y, scaled = moved((starts @ basis, ends @ basis, scaled), device)
            singular = structures[there].singular
            potential = fit_potential(x, scaled) if singular else _refined(x, y, scaled)
            if potential is None:
                return None
            potentials.append(replace(moved(potential, "cpu"), basis=basis))
        directions.append(tuple(potentials))
        goals.append(goal)
    bridge, x = MixtureBridge(centers, unit**2, directions[0], directions[1]), points[1][:2048]
    # At the target, Ψ Ψ̂ is its density.
    last, origin = x.new_ones(1), x.new_zeros(problem.dim)
    values = (bridge.smoothed(last, 0.0, x.T[None], origin, back)[0][0] for back in (False, True))
    return replace(bridge, level=float((goals[0].log_prob(x) - sum(values)).median()))


def _goal(
    problem: Problem, end: Constraint, structure: Structure, starts: Tensor, least: float
) -> ProductMixture:
    """An end as a mixture, none of whose variances is under `least`."""
    if end.atoms:
        return end.atoms.blurred(least)
    density = structure.density
    assert isinstance(density, ProductMixture)
    if len(density.bases) > 1:
        # The potential is only a product if the starts are independent across its subspaces too.
        bases = independent_groups(starts, density.bases)
        if len(bases) < len(density.bases):
            density = ProductMixture.fit(distinct_draws(problem, end, STARTS), bases)
    factors = []
    for factor in density.factors:
        variances, axes = torch.linalg.eigh(factor.covariances)
        covariances = axes * variances.clamp_min(least)[:, None] @ axes.mT
        factors.append(replace(factor, covariances=covariances))
    return ProductMixture(density.bases, tuple(factors))


def _refined(starts: Tensor, ends: Tensor, goal: GaussianMixture) -> MixturePotential | None:
    """A potential that takes `starts` to `ends` (n, m), to which `goal` was fitted.

    With little noise, a component only stretches the starts that it is given, and their shape shows
    through. The components are then split until it no longer does.
    """
    dim = starts.shape[1]
    density = ProductMixture((torch.eye(dim).to(starts),), (goal,))
    most = most_components(len(ends), dim)
    tried = starts[torch.arange(TRIAL_POINTS) % len(starts)]
    best, least = None, MOST_MISSED
    while potential := fit_potential(starts, goal):
        reached = torch.cat([potential.draw(part) for part in tried.split(at_once(1024, tried))])
        if (missed := crowd_gap(reached, ends, density).whole / crowd_limit(dim)) < least:
            best, least = potential, missed
        if least < MET or 4 * len(goal.means) > most:
            break
        goal = goal.halved().halved().refit(ends, SPLIT_ROUNDS)
    return best
