"""How far any solution of a planar problem is from the exact one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.metrics import sliced_wasserstein
from tdcfm.solution import Solution
from tdcfm.solvers.base import Run
from tdcfm.solvers.grid.policy import GridPolicy
from tdcfm.solvers.grid.solver import GridSolver
from tdcfm.storage import fingerprint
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
    It serves their reversals too.

    >>> from tdcfm import Problem, gaussian, solve
    >>> solution = solve(Problem(gaussian([-2]), gaussian([2])), GridSolver())
    >>> distance_from_exact(solution, n=2000).kl < 0.05
    True
    """
    n = as_count(n, "n", least=2)
    if len(solution.legs) > 1:
        return _over_legs(solution, exact, n, seed)
    if exact is None:
        problem = solution.problem.reversed() if solution.backward else solution.problem
        exact = GridSolver(margin=0).solve(replace(problem, steps=solution.steps), Run())
    exact, policy = _aligned(solution, exact)
    with seeded(seed, "distance from exact"), torch.no_grad():
        kl, hit = _path_ratios(solution, exact, policy, n, seed)
        times = [solution.clock.times[solution.steps * quarter // 4] for quarter in (1, 2, 3, 4)]
        crowds = [_draw(exact, policy, t, n) for t in times]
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


def _over_legs(solution: Solution, exact: Solution | None, n: int, seed: int) -> DistanceFromExact:
    """Each leg starts from its waypoint, so by the chain rule the legs' divergences add."""
    exacts: Sequence[Solution | None] = [None] * len(solution.legs)
    if exact is not None:
        exacts = (exact if exact.backward == solution.backward else exact.reversed()).legs
    if len(exacts) != len(solution.legs):
        raise ValueError("exact solves another problem: its waypoints differ")
    pairs = zip(solution.legs, exacts, strict=True)
    legs = [distance_from_exact(*pair, n=n, seed=seed + k) for k, pair in enumerate(pairs)]
    return DistanceFromExact(
        sum(leg.kl for leg in legs),
        math.hypot(*(leg.kl_error for leg in legs)),
        1 - math.prod(1 - leg.hit_share for leg in legs),
        sum(leg.log_density_error for leg in legs) / len(legs),
        max(leg.flow_sliced_w1 for leg in legs),
    )


def _aligned(solution: Solution, exact: Solution) -> tuple[Solution, GridPolicy]:
    """`exact` in the direction of `solution`, once it is known to be fit for the job."""
    policy = exact.policy
    if not isinstance(policy, GridPolicy) or policy.layout.margin > 0:
        raise ValueError("exact must come from solve(problem, GridSolver(margin=0))")
    if policy.layout.temperature > 1 or exact.diagnostics.get("diverged"):
        raise ValueError(
            "the grid did not resolve this problem: solve it with more steps or a smaller "
            "GridSolver(spacing=...), and pass that as exact"
        )
    for candidate in sorted(
        (exact, exact.reversed()), key=lambda s: s.backward != solution.backward
    ):
        pair = (candidate.problem, solution.problem)
        if len({fingerprint((p.source, p.target, p.horizon)) for p in pair}) == 1:
            return candidate, policy
    raise ValueError("exact solves another problem: its ends or its horizon differ")


def _path_ratios(
    solution: Solution, exact: Solution, policy: GridPolicy, n: int, seed: int
) -> tuple[Tensor, Tensor]:
    """The log of each path's probability over the exact one, and whether it entered a wall.

    The exact one is that of the base motion times exp(Y at the end - Y at the start - costs).
    """
    problem, clock, reader, layout = policy.problem, solution.clock, policy.exact, policy.layout
    times = clock.times[::-1] if exact.backward else clock.times
    ratio, hit = torch.zeros(n, dtype=torch.float64), torch.zeros(n, dtype=torch.bool)

    def read(name: str, t: float, x: Tensor, inner: str = "") -> Tensor:
        return torch.from_numpy(reader.value(reader.blend(name, t, inner=inner), x.numpy()))

    def observe(k: int, x: Tensor, drift: Tensor, x_next: Tensor) -> None:
        x, drift, x_next = (part.to("cpu", torch.float64) for part in (x, drift, x_next))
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
    first, last = ends.to("cpu", torch.float64)
    name = "y_hat" if exact.backward else "y"
    return ratio - read(name, times[-1], last) + read(name, times[0], first), hit


def _draw(exact: Solution, policy: GridPolicy, t: float, n: int) -> Tensor:
    """n agents of the exact crowd, evenly drawn, less any that fall inside a wall."""
    mesh, bridge = policy.layout.mesh, policy.exact.bridge
    now = policy.problem.horizon - t if exact.backward else t
    log_mass = sum(share * bridge.log_mass(k) for k, share in policy.layout.between(now))
    gathered = torch.tensor(log_mass, dtype=torch.float64).softmax(0).cumsum(0)
    cells = torch.searchsorted(gathered, (torch.arange(n).double() + 0.5) / n)
    x = mesh.points[cells] + (torch.rand(n, mesh.dim, dtype=torch.float64) - 0.5) * mesh.spacing
    return x[~policy.problem.blocked(now, x)]
