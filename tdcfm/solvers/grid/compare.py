"""How far any solution of a planar problem is from the exact one."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.marginals import TerminalCost
from tdcfm.measuring.verdict import SETTLED_NATS
from tdcfm.metrics import sliced_wasserstein
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solution.identity import difference_between
from tdcfm.solvers import solve
from tdcfm.solvers.grid.crowd import MeshMarginal
from tdcfm.solvers.grid.policy import GridPolicy
from tdcfm.solvers.grid.solver import GridSolver
from tdcfm.solvers.legs import joined_legs
from tdcfm.solvers.whitening.parts import LinearMap, MappedCrowd
from tdcfm.solvers.whitening.policy import MappedPolicy
from tdcfm.support.checks import as_count
from tdcfm.support.randomness import seeded

TOUCH = 15.0  # nats for a step that ends in a wall to keep out of, in place of infinity


@dataclass(frozen=True)
class DistanceFromExact:
    """`kl` is that of the noisy paths from the exact ones, in nats, give or take `kl_error`.

    `hit_share` of those paths are in a wall after some step. `log_density_error` is the mean
    absolute error over the exact crowd after one, two and three quarters of the horizon, and
    `flow_sliced_w1` the noise-free flow's worst distance from that crowd after any quarter.
    """

    kl: float
    kl_error: float
    hit_share: float
    log_density_error: float
    flow_sliced_w1: float

    def __str__(self) -> str:
        return (
            f"paths: {self.kl:.3f} +- {self.kl_error:.3f} nats from exact, "
            f"{self.hit_share:.2%} enter a wall\n"
            f"log-density: mean error {self.log_density_error:.3f}\n"
            f"noise-free flow: sliced W1 at most {self.flow_sliced_w1:.3g}"
        )


def distance_from_exact(
    solution: Solution, exact: Solution | None = None, *, n: int = 20_000, seed: int = 0
) -> DistanceFromExact:
    """Measure a solution in one or two dimensions against `GridSolver`'s, on n fresh agents.

    To measure many, solve their problem once with `GridSolver(margin=0)` and pass that as `exact`.
    It serves their reversals too. A group of a game is measured against its best response to the
    other groups' crowds, unless `exact` is that group's part of the grid's equilibrium.

    >>> from tdcfm import Problem, gaussian, solve
    >>> solution = solve(Problem(gaussian([-2]), gaussian([2])), GridSolver())
    >>> distance_from_exact(solution, n=2000).kl < 0.05
    True
    """
    n = as_count(n, "n", least=2)
    if not isinstance(solution, Solution) or not isinstance(exact, Solution | None):
        raise ValueError("distance_from_exact takes Solutions; of a game, pass solutions[name]")
    # Each leg starts from its waypoint, so by the chain rule the legs' divergences add.
    exact = _aligned(
        solution, exact or _exact(solution.reversed() if solution.backward else solution)
    )
    cases = zip(solution.legs, exact.legs, exact.problem.legs, strict=True)
    legs = [_on_leg(*case, n, seed + k) for k, case in enumerate(cases)]
    return DistanceFromExact(
        sum(leg.kl for leg in legs),
        math.hypot(*(leg.kl_error for leg in legs)),
        1 - math.prod(1 - leg.hit_share for leg in legs),
        sum(leg.log_density_error for leg in legs) / len(legs),
        max(leg.flow_sliced_w1 for leg in legs),
    )


def _exact(solution: Solution) -> Solution:
    """The grid's answer to the same problem, in as many steps."""

    def again(each: Solution) -> Solution:
        return solve(each.problem.changed(steps=each.steps), GridSolver(margin=0))

    if solution.problem.is_pinned:
        return joined_legs(solution.problem, [again(leg) for leg in solution.legs])
    return again(solution)


def _aligned(solution: Solution, exact: Solution) -> Solution:
    """`exact` in the direction of `solution`, once it is known to solve the same problem."""
    ours, theirs = (each.reversed() if each.backward else each for each in (solution, exact))
    if not (difference := difference_between(ours.problem, theirs.problem)):
        return exact if exact.backward == solution.backward else exact.reversed()
    if not difference_between(ours.problem, theirs.reversed().problem):
        return exact.reversed() if exact.backward == solution.backward else exact
    raise ValueError(f"exact solves another problem: {difference}")


@torch.no_grad()
def _on_leg(
    solution: Solution, exact: Solution, stated: Problem, n: int, seed: int
) -> DistanceFromExact:
    policy, back = exact.policy, LinearMap(torch.ones(exact.problem.dim, dtype=torch.float64))
    if isinstance(policy, MappedPolicy):
        back, policy = policy.back, policy.policy
    if not isinstance(policy, GridPolicy) or policy.layout.margin > 0:
        raise ValueError("exact must come from solve(problem, GridSolver(margin=0))")
    unsettled = exact.diagnostics.get("mean_field_residual", 0.0) > SETTLED_NATS
    if policy.layout.temperature > 1 or exact.diagnostics.get("diverged") or unsettled:
        raise ValueError(
            "the grid did not resolve this problem: solve it with more steps or a smaller "
            "GridSolver(spacing=...), and pass that as exact"
        )
    with seeded(seed, "distance from exact"):
        kl, hit, ends = _path_ratios(solution, exact, policy, back.inverse, n, seed)
        kl -= _arrival(exact, stated, policy, back, ends)
        times = [solution.clock.times[solution.steps * quarter // 4] for quarter in (1, 2, 3, 4)]
        crowds = [back(_draw(exact, policy, t, n)) for t in times]
        errors = [
            (solution.log_density(t, x) - exact.log_density(t, x)).abs().mean()
            for t, x in zip(times[:3], crowds, strict=False)
        ]
        flow = solution.sample(n, noise=False, seed=seed, times=times).x
        return DistanceFromExact(
            float(kl.mean()),
            float(kl.std()) / math.sqrt(n),
            float(hit.double().mean()),
            float(sum(errors)) / len(errors),
            max(
                sliced_wasserstein(*pair, directions=64).value
                for pair in zip(flow, crowds, strict=True)
            ),
        )


def _path_ratios(
    solution: Solution, exact: Solution, policy: GridPolicy, onto: LinearMap, n: int, seed: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The log of each path's probability over the exact one, but for Y at its end; whether it
    entered a wall; and that end.

    The exact one is that of the base motion times exp(Y at the end - Y at the start - costs),
    in the coordinates that paths are mapped `onto` for the grid.
    """
    problem, clock, reader, layout = policy.problem, solution.clock, policy.exact, policy.layout
    times = clock.times[::-1] if exact.backward else clock.times
    ratio, hit = torch.zeros(n, dtype=torch.float64), torch.zeros(n, dtype=torch.bool)

    def read(name: str, t: float, x: Tensor, inner: str = "") -> Tensor:
        return torch.from_numpy(reader.value(reader.blend(name, t, inner=inner), x.numpy()))

    def observe(k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        x, drift, x_next = (onto(part.to("cpu", torch.float64)) for part in (x, drift, x_next))
        own = base = x_next - x
        if problem.dynamics.has_drift:
            t, start = (times[k + 1], x_next) if exact.backward else (times[k], x)
            start = start.to(problem.dtype)
            move = (
                problem.base_drift(t, start, policy.population(t) or Population(start)) * clock.dt
            )
            base = base + move if exact.backward else base - move
        gain = base.square().sum(1) - (own - drift * clock.dt).square().sum(1)
        ratio.add_(gain / (2 * clock.variance[k]))
        t, points = times[k + 1], x_next.to(problem.dtype)
        for obstacle in problem.obstacles:
            inside = obstacle.distance(t, points) < 0
            hit.logical_or_(inside & obstacle.is_wall(problem.horizon))
            if k + 1 < clock.steps:
                ratio.add_(
                    inside * (TOUCH if obstacle.weight is None else obstacle.weight * clock.dt)
                )
        if problem.fields.parts and k + 1 < clock.steps:
            span = np.interp(t, layout.times[1:-1], layout.spans[1:-1])
            ratio.add_(read("cost", t, x_next, "first last") * (clock.dt / float(span)))

    ends = solution.sample(n, seed=seed, times=[0, clock.horizon], observe=observe).x
    first, last = onto(ends.to("cpu", torch.float64))
    name = "y_hat" if exact.backward else "y"
    return ratio + read(name, times[0], first), hit, last


def _arrival(
    exact: Solution, stated: Problem, policy: GridPolicy, back: LinearMap, ends: Tensor
) -> Tensor:
    """Y at the paths' ends. A terminal cost may jump within a cell, so it is asked itself."""
    reader, horizon = policy.exact, policy.problem.horizon
    blend = reader.blend("y_hat", 0.0) if exact.backward else reader.blend("y", horizon)
    if not isinstance(stated.target, TerminalCost):
        return torch.from_numpy(reader.value(blend, ends.numpy()))
    mesh, crowd = policy.layout.mesh, MappedCrowd(reader.bridge.crowd(horizon), back)
    usual = mesh.closest(_draw(exact, policy, horizon, 1024).numpy())
    costs, usual_costs = (
        stated.end_cost(stated.constraints[-1], back(z).to(stated.dtype), crowd).double()
        for z in (ends, mesh.points[usual])
    )
    return (torch.from_numpy(reader.bridge.end[usual]) + usual_costs).median() - costs


def _draw(exact: Solution, policy: GridPolicy, t: float, n: int) -> Tensor:
    """n agents of the exact crowd, evenly drawn, less any that fall inside a wall."""
    mesh, bridge = policy.layout.mesh, policy.exact.bridge
    now = policy.problem.horizon - t if exact.backward else t
    log_mass = sum(share * bridge.log_mass(k) for k, share in policy.layout.between(now))
    x = MeshMarginal(mesh, np.asarray(log_mass)).sample(n)
    return x[~policy.problem.blocked(now, x)]
