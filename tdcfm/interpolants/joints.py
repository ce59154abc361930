"""Metropolis moves of the state where two legs meet, or a path ends, along what is left open there.

The paths on either side follow as the reference's bridges would. They are (instants, d, n).
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population, Surrounded
from tdcfm.interpolants.chains import ACCEPTANCE, Chains, accept
from tdcfm.marginals import Relaxed
from tdcfm.marginals.constraint import Constraint
from tdcfm.problem import Problem
from tdcfm.sde.reference import root

DEAREST = 1e6  # nats, in place of an infinite cost
CROWD_JUMPS = 0.2  # share of agents that may jump at once where the crowd sets the price


class Joint:
    """The state at one of a problem's constraints, with the legs `before` and `after` it."""

    def __init__(self, problem: Problem, end: Constraint) -> None:
        self.problem, self.end, self.free = problem, end, slice(end.held, None)
        self.step_sizes: dict[float, float] = {}  # by the share of each leg that follows
        self.sides: list[tuple[Chains, int]] = []  # each leg, and its row that is here
        self.crowd: Any = None
        self._own: Population | None = None
        self._curvature: Tensor | None = None

    @property
    def x(self) -> Tensor:
        """The states (n, d)."""
        chains, row = self.sides[0]
        return chains.x[row].T

    def feel(self, particles: Tensor, others: Any, afresh: bool) -> None:
        """Pay for this crowd from now on; `afresh`, search for its modes and stiffness again."""
        self._own = Population(particles, None if afresh else self._own)
        self.crowd = Surrounded(self._own, others)
        if afresh and not self.end.is_hard:
            self._curvature = self._stiffness(particles, others)

    def langevin(self, share: float) -> None:
        """A Metropolis-adjusted Langevin (MALA) move, which that `share` of each leg follows."""
        ramps = [_Ramp(chains, row, share, self.free) for chains, row in self.sides]
        precision = torch.stack([ramp.precision for ramp in ramps]).sum(0)
        if self._curvature is not None:
            precision = precision + self._curvature.diag().to("cpu", torch.float64)
        colour, size = root(precision, -0.5).to(self.x), self.step_sizes.get(share, 0.5)
        step = (size * torch.empty_like(self.x[:, 0]).uniform_(-2, 0.5).exp()).clamp_max(1)
        cost, slope = self._cost(self.x)
        here = colour.T @ sum((ramp.slope(ramp.chains) for ramp in ramps), slope)
        noise = torch.randn_like(here)
        white = (2 * step).sqrt() * noise - step * here / (step * here / 8).abs().amax(0).clamp_min(
            1
        )
        trials = [ramp.moved(colour @ white) for ramp in ramps]
        new_cost, slope = self._cost(trials[0].x[self.sides[0][1]].T)
        there = colour.T @ sum(map(_Ramp.slope, ramps, trials, strict=True), slope)
        back = white - step * there / (step * there / 8).abs().amax(0).clamp_min(1)
        odds = (back.square() / (4 * step) - noise.square() / 2).sum(0)
        accepted = self._decide(trials, new_cost - cost + odds)
        self.step_sizes[share] = min(size * math.exp(2 * (accepted - ACCEPTANCE)), 4)

    def jump(self) -> None:
        """Move by the gap between two other agents (differential evolution): from mode to mode."""
        x, end = self.x[:, self.free], self.end.end
        gaps = x[torch.randperm(len(x))] - x[torch.randperm(len(x))]
        share = CROWD_JUMPS if self.end.uses_population else 1.0
        share = 1 / (1 + end.weight) if isinstance(end, Relaxed) else share
        gaps = gaps.T * (torch.rand_like(x[:, 0]) < share)
        trials = [_Ramp(chains, row, 1.0, self.free).moved(gaps) for chains, row in self.sides]
        self._decide(trials, self._paid(trials[0].x[self.sides[0][1]].T) - self._paid(self.x))

    def _decide(self, trials: list[Chains], extra: Tensor) -> float:
        for (chains, _), trial in zip(self.sides, trials, strict=True):
            extra = extra + chains.dearer(trial)
        accepted = accept(extra)
        for (chains, _), trial in zip(self.sides, trials, strict=True):
            chains.adopt(trial, accepted)
        return float(accepted.float().mean())

    def _paid(self, x: Tensor, crowd: Any = None) -> Tensor:
        """What agents pay here (n,), with F's part in the trapezium rule."""
        crowd, x = crowd or self.crowd, x.contiguous()
        cost = self.problem.end_cost(self.end, x, crowd).nan_to_num(DEAREST, DEAREST, -DEAREST)
        if span := sum(chains.action.end_shares[row] for chains, row in self.sides):
            cost = cost + span * self.problem.field_cost(self.end.time, x, crowd)
        return cost

    def _cost(self, x: Tensor, crowd: Any = None) -> tuple[Tensor, Tensor]:
        """`_paid`, and its gradient (free, n)."""
        with torch.enable_grad():
            cost = self._paid(x := x.detach().requires_grad_(), crowd)
            slope = torch.zeros_like(x)
            if cost.requires_grad:
                (slope,) = torch.autograd.grad(cost.sum(), x, materialize_grads=True)
        return cost.detach(), slope.nan_to_num(0, 0, 0).T[self.free]

    def _stiffness(self, x: Tensor, others: Any) -> Tensor:
        """How fast the cost's gradient changes along each axis (d,), with an agent or the crowd.

        Moves that are short beside the latter keep the crowd from overshooting.
        """
        nudge, slope = 0.1 * x.std(0) * torch.randn_like(x).sign(), self._cost(x)[1]
        curvature = ((self._cost(x + nudge)[1] - slope).T / nudge).mean(0).clamp_min(0)
        if self.end.uses_population:
            shifted = Surrounded(Population(x + nudge[0], self._own), others)
            for _ in range(3):  # the density follows by a round of EM at a time
                self._paid(x[:2], shifted)
                shifted = Surrounded(Population(x + nudge[0], shifted.own), others)
            curvature += ((self._cost(x, shifted)[1] - slope).T / nudge[0]).mean(0).abs()
        return curvature.nan_to_num(0, 0, 0)


class _Ramp:
    """How a share of one leg follows the `free` coordinates of its first or last row."""

    def __init__(self, chains: Chains, row: int, share: float, free: slice) -> None:
        self.chains, self.free, steps = chains, free, len(chains.x) - 1
        span = max(round(share * steps), 1)
        self.rows = slice(steps - span, None) if row else slice(span + 1)
        pins = [*range(steps - span + 1), steps] if row else [0, *range(span, steps + 1)]
        unit = chains.x.new_zeros(steps + 1, chains.x.shape[1], chains.x.shape[1])
        unit[row] = torch.eye(unit.shape[1]).to(unit)
        self.shape = chains.action.blocks(pins).shifted(unit[..., free])

    @cached_property
    def _noise(self) -> Tensor:
        """What a unit move asks of each step's noise (steps, d, free)."""
        action, zero = self.chains.action, torch.zeros_like(self.shape[1:])
        return action.innovation(self.shape[:-1], self.shape[1:]) - action.innovation(zero, zero)

    @property
    def precision(self) -> Tensor:
        weighed = self.chains.action.weighed(self._noise)
        return (self._noise.flatten(0, 1).T @ weighed.flatten(0, 1)).to("cpu", torch.float64)

    def slope(self, chains: Chains) -> Tensor:
        """The gradient (free, n) of these chains' smooth action along the ramp."""
        action, x = chains.action, chains.x
        noise = action.weighed(action.innovation(x[:-1], x[1:]))
        slope = self._noise.flatten(0, 1).T @ noise.flatten(0, 1)
        if (fields := chains.slope()) is not None:
            slope += self.shape.flatten(0, 1).T @ fields.flatten(0, 1)
        return slope

    def moved(self, move: Tensor) -> Chains:
        return Chains(self.chains.action, self.chains.x + self.shape @ move)
