"""Tells whether a problem is the one that was solved, when its code cannot be in the file.

The built-in parts are compared by value. User code is compared by what it returns at recorded
points, so it may be renamed, moved or tidied, and run on another Python.
"""

from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Kernel, Population, Surrounded
from tdcfm.marginals import TerminalCost
from tdcfm.problem import Problem
from tdcfm.storage.tree import PLAIN, is_user_code, walk
from tdcfm.support.randomness import seeded

PROBES = 256
_SHARES_OF_HORIZON = (0.0, 0.23, 0.51, 0.77, 1.0)


def user_code(problem: Problem, group: str = "") -> dict[str, object]:
    """The user's functions and objects in `problem`, by where they stand, in a game's `group`."""
    root, nodes = f"game[{group!r}]" if group else "problem", _nodes(problem).items()
    return {at.replace("problem", root, 1): node for at, node in nodes if is_user_code(node)}


def record(problem: Problem) -> dict[str, Any]:
    """Points all over the problem's space, and what its user code returns there."""
    with seeded(0):
        each = problem.probes(PROBES).split(PROBES)
        starts, ends = each[0], each[-1][torch.randperm(PROBES)]
        between = starts.lerp(ends, torch.rand_like(starts[:, :1]))
        aside = 0.15 * (ends - starts).square().mean().sqrt() * torch.randn_like(starts)
        probes = {end.name: x for end, x in zip(problem.marginals, each, strict=True)}
        probes["between"] = between + aside
    return {"probes": probes, "answers": _answers(problem, probes)}


def difference(problem: Problem, solved: Problem, recorded: dict[str, Any] | None) -> str | None:
    """How `problem` differs from `solved`, whose `record` is given; None if it does not."""
    ours, theirs = _nodes(problem), _nodes(solved)
    for place in (*ours, *theirs):
        if place not in ours or place not in theirs or not _alike(ours[place], theirs[place]):
            return f"{place} is not as it was"
    if recorded is None:
        return None
    answers = _answers(problem, recorded["probes"])
    for what, answer in recorded["answers"].items():
        if what not in answers or not _close(answers[what], answer, tolerance=1e-4):
            return f"{what} gives other values than it did"
    return None


def difference_between(problem: Problem, other: Problem) -> str | None:
    """The same for two problems that are both at hand, whatever their steps."""
    problem, other = (each.changed(steps=None) for each in (problem, other))
    return difference(problem, other, record(other) if user_code(other) else None)


def _nodes(problem: Problem) -> dict[str, Any]:
    outline = {
        "source": problem.source,
        "target": problem.target,
        "dynamics": problem.dynamics,
        "horizon": problem.horizon,
        "steps": problem.steps,
        "interaction.terms()": problem.interaction.terms() if problem.interaction else [],
        "obstacles": problem.obstacles,
        "waypoints": problem.waypoints,
        "legs": tuple(leg.changed(others=None) for leg in problem.legs if problem.waypoints),
    }
    return {
        place: node
        for name, part in outline.items()
        for place, node in walk(part, f"problem.{name}")
    }


def _alike(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return _close(ours, theirs, tolerance=1e-6)
    if isinstance(ours, PLAIN):
        return bool(ours == theirs)
    return type(ours) is type(theirs)


def _close(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    if ours.shape != theirs.shape:
        return False
    ours, theirs = (each.detach().to("cpu", torch.float64) for each in (ours, theirs))
    typical = float(theirs.nan_to_num(0, 0, 0).abs().mean().nan_to_num())
    return torch.allclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)


def _holds_code(part: object) -> bool:
    return any(is_user_code(node) for _, node in walk(part, ""))


@torch.no_grad()
def _answers(problem: Problem, probes: dict[str, Tensor]) -> dict[str, Tensor]:
    times = [share * problem.horizon for share in _SHARES_OF_HORIZON]
    x = torch.cat(list(probes.values())).to(problem.dtype)
    crowd = Surrounded(_FixedCrowd(probes["between"].to(x)), lambda name: None)
    answers = {}
    with seeded(0):
        for end in problem.constraints:
            if isinstance(end.end, TerminalCost):
                answers["the terminal cost"] = problem.end_cost(end, x, crowd)
            elif _holds_code(end.end):
                seen = probes[end.name][:, : end.marginal.dim].to(x)
                answers[f"the {end.name}'s density"] = end.marginal.log_prob(seen)
        if _holds_code(problem.dynamics):
            answers["sigma"] = x.new_tensor(problem.clock(16).variance)
            answers["the drift"] = torch.stack([problem.base_drift(t, x, crowd) for t in times])
        for index, term in enumerate(problem.fields.parts):
            if _holds_code(term):
                costs = [torch.as_tensor(term.cost(t, x, crowd)) for t in times]
                answers[f"cost number {index + 1}"] = torch.stack(costs)
        for index, obstacle in enumerate(problem.obstacles):
            if _holds_code(obstacle):
                distances = [obstacle.distance(t, x) for t in times]
                answers[f"obstacle number {index + 1}"] = torch.stack(distances)
    return answers


class _FixedCrowd(Population):
    """A crowd whose answers stay the same however later versions estimate densities."""

    def leading(self, dim: int) -> Population:
        return _FixedCrowd(self.particles[:, :dim])

    def log_density(self, x: Tensor) -> Tensor:
        return -(x - self.particles.mean(0)).square().sum(-1) / self.particles.var(0).sum()

    def average(self, kernel: Kernel, x: Tensor) -> Tensor:
        partners = self.particles[:4].lerp(self.particles[4:8], 0.5)
        return torch.stack([kernel(x - partner) for partner in partners]).mean(0)
