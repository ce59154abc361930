"""Measures a solution on fresh paths, and says whether it solves its problem."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from tdcfm.marginals import Samples
from tdcfm.measuring import arrival
from tdcfm.measuring.path_statistics import Diverged, PathStatistics
from tdcfm.measuring.solved import Solved
from tdcfm.metrics import Distance, energy_distance, sliced_wasserstein
from tdcfm.problem import Problem
from tdcfm.support.checks import as_count
from tdcfm.support.randomness import seeded

MOST_NUMBERS = 20_000_000  # paths x dimensions
KEEP_OUT_TOUCHES = 0.001  # share of noisy paths that may touch a wall with no weight
MOST_BREACHES = 0.02  # share that may go deep into, or through, a wall with a weight
MOST_GRAZES = 0.15  # share that may touch such a wall, unless it costs under GRAZING_NATS
GRAZING_NATS = 2.0
SETTLED_NATS = 0.3  # a mean-field residual that is small in any problem
SETTLED_SHARE = 0.5  # of the mean field's own size, of which sampling noise alone makes a quarter


@dataclass(frozen=True, repr=False)
class Report:
    """What `paths` fresh paths showed. Costs are in nats a path; None means not measured.

    `reasons` lists whatever keeps the solution from counting as converged.
    """

    solver: str
    paths: int
    steps: int
    reasons: tuple[str, ...]
    diverged: bool = False
    control_cost: float | None = None
    running_cost: float | None = None
    sliced_wasserstein: Distance | None = None
    energy_distance: Distance | None = None
    arrived: float | None = None
    touched: float | None = None
    touched_noise_free: float | None = None
    mean_field_residual: float | None = None
    seconds: float | None = None

    @property
    def converged(self) -> bool:
        """Whether the target is met, the walls are respected and the mean field has settled."""
        return not self.reasons

    @property
    def total_cost(self) -> float | None:
        """E ∫ (½|Z|² + F) dt."""
        if self.control_cost is None or self.running_cost is None:
            return None
        return self.control_cost + self.running_cost

    def to_dict(self) -> dict[str, Any]:
        """The figures as strict JSON values: NaN and infinity become None."""
        names = ["converged", *(field.name for field in fields(self)), "total_cost"]
        return {name: _plain(getattr(self, name)) for name in names}

    def to_json(self) -> str:
        """`to_dict` as text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def __repr__(self) -> str:
        rows = [
            ("control cost", self.control_cost, "{:.4g} nats"),
            ("running cost", self.running_cost, "{:.4g} nats"),
            ("sliced W1 to the target", self.sliced_wasserstein, "{}"),
            ("energy distance to the target", self.energy_distance, "{}"),
            ("arrived", self.arrived, "{:.1%}"),
            ("touched a wall", self.touched, "{:.2%}"),
            ("touched a wall, noise-free", self.touched_noise_free, "{:.2%}"),
            ("mean-field residual", self.mean_field_residual, "{:.2g} nats"),
            ("time to solve", self.seconds, "{:.1f} s"),
        ]
        verdict = "Converged" if self.converged else "NOT CONVERGED"
        lines = [f"{verdict}: {self.solver}, {self.steps} steps, {self.paths:,} fresh paths"]
        lines += [f"  - {reason}" for reason in self.reasons]
        lines += [f"  {name:<31}{form.format(v)}" for name, v, form in rows if v is not None]
        return "\n".join(lines)


def measure(solution: Solved, n: int | None = None, seed: int = 0) -> Report:
    """Follow n fresh agents, by default 4,096 and fewer if that is slow, and judge the result.

    Memory grows with n x dimension, not with the steps. A larger n shows smaller misses.
    """
    problem, diagnostics = solution.problem, solution.diagnostics
    if n is None:
        n = min(4096, max(1024, 2**26 // (solution.clock.steps * max(problem.dim, 40))))
    n = as_count(n, "n, the number of paths,", least=64, most=MOST_NUMBERS // problem.dim)
    with seeded(seed, "report"):
        starts, target = problem.draw(problem.source, n), _reference(problem, n)
    extent = max(float(starts.abs().max()), float(target.abs().max()))
    limit = 1e6 * (extent + math.sqrt(sum(solution.clock.variance)))
    known: dict[str, Any] = {"solver": solution.solver, "paths": n, "steps": solution.clock.steps}
    known |= {name: diagnostics.get(name) for name in ("mean_field_residual", "seconds")}
    reasons = ["training diverged"] if diagnostics.get("diverged") else []

    few = starts[: max(64, n // 16)]
    noisy, flow = (
        PathStatistics(solution, n, limit, True),
        PathStatistics(solution, len(few), limit, False),
    )
    try:
        ends = solution.sample(starts, True, seed, [problem.horizon], noisy).x[0]
        if problem.walls:
            solution.sample(few, False, seed, [problem.horizon], flow)
    except Diverged as error:
        return Report(**known, reasons=(*reasons, str(error)), diverged=True)

    ends, step_noise = ends.to("cpu", torch.float64), math.sqrt(solution.clock.variance[-1])
    arrived, misses = arrival.compare(ends.numpy(), target.numpy(), step_noise, seed)
    reasons += [f"missed the target: {miss}" for miss in misses]
    reasons += [*_wall_faults(noisy, flow), *_unsettled(diagnostics)]
    target = target.expand(2, -1) if len(target) == 1 else target
    return Report(
        **known,
        reasons=tuple(reasons),
        diverged=bool(diagnostics.get("diverged")),
        control_cost=noisy.control_cost,
        running_cost=noisy.field_cost + sum(contacts.cost for contacts in noisy.contacts),
        sliced_wasserstein=sliced_wasserstein(ends, target, seed=seed),
        energy_distance=energy_distance(ends[:2048], target[:2048], seed=seed),
        arrived=arrived,
        touched=noisy.touched() if problem.walls else None,
        touched_noise_free=flow.touched() if problem.walls else None,
    )


def _reference(problem: Problem, n: int) -> Tensor:
    """Points of the target. Given samples are never repeated, which would hide their own error."""
    count = max(n, min(4 * n, 2**22 // problem.dim))
    if not isinstance(problem.target, Samples):
        return problem.draw(problem.target, count)
    points = problem.target.points[torch.randperm(len(problem.target.points))[:count]]
    return points[~problem.blocked(problem.horizon, points)]


def _wall_faults(noisy: PathStatistics, flow: PathStatistics) -> Iterator[str]:
    for contacts, quiet in zip(noisy.contacts, flow.contacts, strict=True):
        n = len(contacts.touched)
        touched, breached = int(contacts.touched.sum()) / n, int(contacts.breached.sum()) / n
        if contacts.obstacle.weight is None:
            if _clearly_above(touched, KEEP_OUT_TOUCHES, n):
                yield f"{touched:.2%} of the paths touch a wall that they must keep out of"
            if quiet.touched.any():
                share = float(quiet.touched.double().mean())
                yield f"{share:.2%} of the noise-free paths touch a wall that they must keep out of"
        elif _clearly_above(breached, MOST_BREACHES, n):
            yield f"{breached:.1%} of the paths go deep into a wall or through it"
        elif _clearly_above(touched, MOST_GRAZES, n) and contacts.cost > GRAZING_NATS:
            yield f"{touched:.1%} of the paths touch a wall, which costs {contacts.cost:.3g} nats"


def _clearly_above(share: float, allowed: float, n: int) -> bool:
    return share > allowed + 2.5 * math.sqrt(allowed / n) + 0.5 / n


def _unsettled(diagnostics: dict[str, float]) -> Iterator[str]:
    residual = diagnostics.get("mean_field_residual", 0.0)
    allowed = SETTLED_NATS + SETTLED_SHARE * diagnostics.get("mean_field_scale", 0.0)
    if not residual <= allowed:
        yield f"the mean field has not settled: {residual:.3g} nats, where {allowed:.2g} would do"


def _plain(value: Any) -> Any:
    if isinstance(value, Distance):
        return {name: _plain(number) for name, number in value._asdict().items()}
    if isinstance(value, tuple):
        return list(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
