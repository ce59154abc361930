"""Interpolants with a formula. They are blind to costs, so they pull agents through walls."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tdcfm.interpolants.base import Bridges, Interpolant, Scene
from tdcfm.problem import Problem


@dataclass(frozen=True, eq=False)
class Linear(Interpolant):
    """The paper's straight lines: x = x0 + (x1 - x0) t / T, with velocity (x1 - x0) / T."""

    def connect(self, scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
        share = torch.linspace(0, 1, scene.clock.steps + 1, dtype=torch.float64).to(x0)
        x = x0.lerp(x1, share[:, None, None])
        return Bridges(x, velocity=((x1 - x0) / scene.clock.horizon).expand_as(x))

    def check(self, problem: Problem) -> None:
        _refuse_drift(self, problem)
        variance = problem.clock(16).variance
        if max(variance) > 1.001 * min(variance):
            raise ValueError(
                "Linear moves at one speed, which is wrong when sigma changes with time; "
                "use BrownianBridge() or the default, TrajectoryOptimised()"
            )


@dataclass(frozen=True, eq=False)
class BrownianBridge(Interpolant):
    """Brownian motion pinned at both ends: exact when f = 0 and F = 0, for any sigma(t)."""

    def connect(self, scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
        elapsed = scene.elapsed(x0)[:, None, None]
        variance, total = elapsed.diff(dim=0), elapsed[-1]
        kicks = x0.new_empty(len(variance), *x0.shape).normal_() * variance.sqrt()
        walk = torch.cat([torch.zeros_like(kicks[:1]), kicks.cumsum(0)])
        x = x0 + walk + elapsed / total * (x1 - x0 - walk[-1])
        forward, backward, rate = (
            torch.zeros_like(x),
            torch.zeros_like(x),
            variance / scene.clock.dt,
        )
        forward[:-1] = rate * (x1 - x[:-1]) / (total - elapsed[:-1])
        backward[1:] = rate * (x0 - x[1:]) / elapsed[1:]
        return Bridges(x, forward, backward)

    def check(self, problem: Problem) -> None:
        _refuse_drift(self, problem)


def _refuse_drift(interpolant: Interpolant, problem: Problem) -> None:
    if problem.dynamics.has_drift or not problem.is_brownian:
        raise ValueError(
            f"{type(interpolant).__name__} ignores the base drift and any matrix in sigma, so "
            "it is wrong for this problem; use the default interpolant, TrajectoryOptimised()"
        )
