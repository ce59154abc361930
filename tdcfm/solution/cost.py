"""The cost of paths, as a function of the tensors that F, f and the free ends depend on.

By the envelope theorem, the gradient of the optimal cost is that of the cost of the optimal paths
with the paths held still: dJ = E ∫ (dF - Z · df / sigma) dt.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import dot
from tdcfm.interactions.obstacle import WALL_COST, Obstacle, is_plain_obstacle
from tdcfm.marginals import Relaxed
from tdcfm.problem import Problem
from tdcfm.solution.paths import Paths
from tdcfm.support.checks import as_array, as_point, checked_output
from tdcfm.support.gradients import live, tracking
from tdcfm.support.randomness import seeded

if TYPE_CHECKING:
    from tdcfm.solution.solution import Solution

Crowd = Callable[[int], Population]  # at each instant

USUAL_PATHS, FEWEST_PATHS, USUAL_NUMBERS = 4096, 64, 2**25
EDGE = 0.02  # of sigma √horizon: the kernel's width, where the density on an edge is estimated


def optimal_cost(solution: Solution, n: int | None, seed: int) -> Tensor:
    """E ∫ (½|Z|² + F) dt, and what is paid at free ends, along n fresh paths."""
    problem, clock, drifts = solution.problem, solution.clock, []
    times = clock.times
    if n is None:
        n = max(min(USUAL_PATHS, USUAL_NUMBERS // (clock.steps * problem.dim)), FEWEST_PATHS)
    x = solution.sample(n, seed=seed, observe=lambda k, x, drift, _: drifts.append(drift)).x

    def crowd(k: int) -> Population:
        return solution.population(times[k]) or Population(x[k])

    with seeded(seed), tracking():
        total = _running_cost(problem, times, x, crowd) + _end_costs(problem, times, x)
        for k, (before, after) in enumerate(pairwise(times)):
            steered = (drifts[k] - _base_drift(problem, before, x[k], crowd(k))) * (after - before)
            steered = clock.unmixed(steered)
            total = total + dot(steered, steered).mean() / (2 * clock.variance[k])
    return total


def action(problem: Problem, paths: Paths) -> Tensor:
    """The mean over `paths` of ∫ F dt + ∫ (½|f|² dt - f · dX) / sigma², with gradients.

    With what they pay at free ends, which is added, this is all of their cost that depends on the
    problem (Girsanov's theorem), with the paths as each other's crowd. So `action(problem,
    observed) - solution.cost()` is, up to a constant, how much dearer the observed paths are than
    the best: it is least for the problem that they solve.
    """
    times, x = as_point(paths.t, "the paths' times").tolist(), as_array(paths.x, "the paths")
    if x.ndim != 3 or (len(x), x.shape[2]) != (len(times), problem.dim):
        raise ValueError(f"the paths must have shape ({len(times)}, n, {problem.dim})")
    span = [0.0, problem.horizon]
    if any(a >= b for a, b in pairwise(times)) or not all(
        math.isclose(t, end, abs_tol=1e-6 * problem.horizon)
        for t, end in zip((times[0], times[-1]), span, strict=True)
    ):
        raise ValueError(f"the paths' times must rise from 0 to the horizon {problem.horizon:g}")
    with seeded(0), tracking():
        x = x[:, torch.randperm(x.shape[1])].to(problem.dtype)
        crowd, unmixed = Population(x), problem.clock(1).unmixed
        total = _running_cost(problem, times, x, crowd.__getitem__) + _end_costs(problem, times, x)
        for k, (before, after) in enumerate(pairwise(times)):
            carried = _base_drift(problem, before, x[k], crowd[k]) * (after - before)
            variance = problem.dynamics.noise((before + after) / 2) ** 2 * (after - before)
            carried, moved = map(unmixed, (carried, x[k + 1] - x[k]))
            total = total + dot(carried, carried / 2 - moved).mean() / variance
    return total


def _base_drift(problem: Problem, t: float, x: Tensor, crowd: Population) -> Tensor:
    return problem.base_drift(t, x.to(problem.dtype), crowd).to(x)


def _running_cost(problem: Problem, times: list[float], x: Tensor, crowd: Crowd) -> Tensor:
    """The trapezium rule, on each term's `potential`."""
    total = x.new_zeros(())
    edge = EDGE * math.sqrt(sum(problem.clock(1).variance))
    for k, (t, points) in enumerate(zip(times, x.to(problem.dtype), strict=True)):
        span = (times[min(k + 1, len(times) - 1)] - times[max(k - 1, 0)]) / 2
        for factor, term in problem.interaction.tracked_terms() if problem.interaction else ():
            term = problem.on_states(term)
            if isinstance(term, Obstacle) and is_plain_obstacle(term):
                cost = _obstacle_cost(term, factor, t, points, edge, problem.horizon)
            else:
                cost = term.potential(t, points, problem.surrounded(t, crowd(k)))
                cost = factor * checked_output(cost, (len(points),), points, term.name)
            total = total + span * cost.mean().to(total)
    return total


def _end_costs(problem: Problem, times: list[float], x: Tensor) -> Tensor:
    """At each free or relaxed end, by the paths' nearest instant."""
    total = x.new_zeros(())
    for end in problem.constraints:
        if end.is_hard:
            continue
        points = x[min(range(len(times)), key=lambda k: abs(times[k] - end.time))].to(problem.dtype)
        crowd = Population(points)
        if isinstance(end.end, Relaxed):  # a step's noise carries a few past the edge of its law
            points = points[end.marginal.log_prob(points[:, : end.marginal.dim]).isfinite()]
        total = total + problem.end_cost(end, points, crowd).mean().to(total)
    return total


def _obstacle_cost(
    obstacle: Obstacle, factor: Any, t: float, x: Tensor, edge: float, horizon: float
) -> Tensor:
    """The cost (n,). Moving an edge changes it by the weight times the density on that edge."""
    distance = obstacle.distance(t, x)
    weight = factor * (0.0 if obstacle.weight is None else live(obstacle, "weight"))
    inside, price = (distance < 0).to(x), float(torch.as_tensor(weight).detach())
    if obstacle.weight is None or price * horizon >= WALL_COST:
        if distance.requires_grad or (weight * inside).requires_grad:
            raise ValueError(
                "the cost has no gradient in a wall's weight or place, since paths stay off walls; "
                f"detach them, or give the obstacle a weight below {WALL_COST / horizon:.3g}"
            )
        return weight * inside
    # The density falls off within a dear obstacle over the length sigma / √(2 weight).
    blurred = (-distance * math.sqrt(1 + abs(price) * horizon / 50) / edge).sigmoid()
    return weight * (inside + blurred - blurred.detach())
