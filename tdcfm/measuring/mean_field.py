"""How far the crowd that a solution assumes is from the one that its own paths make.

For a cost that repels, Lasry and Lions's monotonicity argument bounds the paths' symmetrised KL
divergence from equilibrium by ¼ ∫ ⟨ΔF, Δρ⟩ dt, where Δ is between those two crowds. A drift adds
∫ E|Δf|² / 2σ² dt. Each is a product of two differences, which are read from separate agents so that
their sampling errors cancel.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.measuring.crowd_gap import NEIGHBOUR_DIMS
from tdcfm.measuring.solved import Solved
from tdcfm.problem import Problem

NEIGHBOURS = 16
TAIL = 0.02  # share of agents, at either extreme, whose differences are clipped


def mean_field_residual(solution: Solved, snapshots: dict[float, Tensor]) -> float:
    """In nats a path, from the agents (n, d) at evenly spread times between the two ends."""
    problem, total = solution.problem, 0.0
    for t, agents in snapshots.items():
        assumed = solution.population(t) or Population(agents)
        x, *halves = agents.tensor_split(3)
        kind = _NeighbourCrowd if problem.dim <= NEIGHBOUR_DIMS else Population
        one, other = map(kind, halves)
        if any(term.uses_population for term in problem.fields.parts):
            total += _of_cost(problem, t, x, assumed, one, other) / 4
        if problem.dynamics.uses_population:
            before, first, second = (problem.base_drift(t, x, c) for c in (assumed, one, other))
            first, second = (solution.clock.unmixed(f - before) for f in (first, second))
            product = float((first * second).sum()) / len(x)
            total += product / (2 * problem.dynamics.noise(t) ** 2)
    return abs(total) * problem.horizon / (len(snapshots) + 1)


def _of_cost(
    problem: Problem, t: float, x: Tensor, assumed: Population, one: Population, other: Population
) -> float:
    """⟨ΔF, Δρ⟩ at one time."""

    def change(points: Tensor) -> Tensor:
        return problem.field_cost(t, points, assumed) - problem.field_cost(t, points, one)

    here = change(x)
    if not (isinstance(one, _NeighbourCrowd) and one.density_was_read):
        return float(change(assumed.particles[: len(x) * 3].to(x)).mean() - here.mean())
    # The cost reads the density, and the assumed one may be wrong even about its own particles.
    pair = torch.stack([here, assumed.log_density(x) - other.log_density(x)])
    low, high = pair.quantile(pair.new_tensor([TAIL, 1 - TAIL]), 1, keepdim=True)
    return float(pair.clamp(low, high).cov()[0, 1])


class _NeighbourCrowd(Population):
    """A crowd whose density comes from nearest neighbours, and so shares no fault with a fit."""

    density_was_read = False

    def log_density(self, x: Tensor) -> Tensor:
        self.density_was_read = True
        (n, dim), (tree, whiten) = self.particles.shape, self._tree
        count = min(NEIGHBOURS, n)
        reach = torch.from_numpy(tree.query((x.cpu().double() @ whiten).numpy(), [count])[0][:, 0])
        ball = dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1) - whiten.slogdet()[1]
        return (math.log((count - 0.5) / n) - ball - dim * reach.clamp_min(1e-50).log()).to(x)

    @cached_property
    def _tree(self) -> tuple[Any, Tensor]:
        from scipy.spatial import KDTree

        points = self.particles.cpu().double()
        variances, axes = torch.linalg.eigh(torch.atleast_2d(points.T.cov()))
        whiten = axes / variances.clamp_min(1e-100).sqrt()
        return KDTree((points @ whiten).numpy()), whiten
