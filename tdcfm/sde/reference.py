"""The linear-Gaussian reference dX = (A X + c) dt + sigma(t) M dW: its transitions and bridges."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.sde.clock import Clock
from tdcfm.sde.linear import AffineDrift


class Transition(NamedTuple):
    """X_later ~ N(carry X + shift, covariance), for each of some pairs of instants."""

    carry: Tensor  # (p, d, d)
    shift: Tensor  # (p, d, 1)
    covariance: Tensor  # (p, d, d)

    def innovation(self, x: Tensor, later: Tensor) -> Tensor:
        """What the noise must have done, between points (p, d, n)."""
        return later - torch.baddbmm(self.shift, self.carry, x)

    def to(self, like: Tensor) -> Transition:
        return Transition(*(table.to(like) for table in self))


class GaussianBridge(NamedTuple):
    """X ~ N(left X_before + right X_after + offset, covariance), at each of some instants."""

    left: Tensor
    right: Tensor
    offset: Tensor
    covariance: Tensor


class LinearReference:
    """Exact on a clock of equal steps, in float64 on the CPU. Instants are given by number."""

    def __init__(self, drift: AffineDrift, clock: Clock) -> None:
        self.drift, self.clock = drift, clock
        matrix, dim = drift.matrix, len(drift.matrix)
        unit, zero = torch.eye(dim).to(matrix), torch.zeros_like(matrix)
        self.mixing = unit if clock.mixing is None else clock.mixing
        self.rates = matrix.new_tensor(clock.variance) / clock.dt

        def exponential(rows: list[list[Tensor]]) -> Tensor:
            return (clock.dt * torch.cat([torch.cat(row, 1) for row in rows])).matrix_exp()

        # Van Loan's block matrices give one step's integrals.
        carry, response = exponential([[matrix, unit], [zero, zero]])[:dim].split(dim, 1)
        noise = exponential([[-matrix, self.mixing @ self.mixing.T], [zero, matrix.T]])
        powers = unit[None]
        while len(powers) <= clock.steps:
            powers = torch.cat([powers, powers @ (powers[-1] @ carry)])
        self._carries = powers[: clock.steps + 1]
        self._responses = torch.cat([zero[None], (self._carries[:-1] @ response).cumsum(0)])
        self._noises = self._carries[:-1] @ (carry @ noise[:dim, dim:]) @ self._carries[:-1].mT

    def reversed(self) -> LinearReference:
        """On the clock s = horizon - t."""
        back = self.drift._replace(matrix=-self.drift.matrix, offset=-self.drift.offset)
        return LinearReference(back, self.clock.reversed())

    def between(self, early: Tensor, late: Tensor) -> Transition:
        """From each of the instants (p,) to the one as `late` or later."""
        step = late[:, None] - 1 - torch.arange(self.clock.steps)
        weights = self.rates[step.clamp_min(0)] * (step >= early[:, None])
        covariance = torch.tensordot(weights, self._noises, 1)
        shift = self.response(early, late) @ self.drift.offset[:, None]
        return Transition(self._carries[late - early], shift, (covariance + covariance.mT) / 2)

    def whole(self) -> Transition:
        """From the first instant to the last."""
        return self.between(torch.tensor([0]), torch.tensor([self.clock.steps]))

    def response(self, early: Tensor, late: Tensor) -> Tensor:
        """How far (p, d, d) a constant extra drift moves the state meanwhile."""
        return self._responses[late - early]

    def bridge(self, before: Tensor, now: Tensor, after: Tensor) -> GaussianBridge:
        """At instants (p,), given the state `before` and `after` each."""
        so_far, whole = self.between(before, now), self.between(before, after)
        seen = self._carries[after - now] @ so_far.covariance
        right = (inverse(whole.covariance) @ seen).mT
        pinned = (now == after)[:, None, None]
        right = torch.where(pinned, self._carries[0], right)
        covariance = (so_far.covariance - right @ seen).masked_fill(pinned, 0)
        left, offset = so_far.carry - right @ whole.carry, so_far.shift - right @ whole.shift
        return GaussianBridge(left, right, offset, covariance)


def whole_transition(drift: AffineDrift, clock: Callable[[int], Clock]) -> Transition:
    """Over a whole horizon, on a `clock` of enough steps to follow a changing sigma."""
    return LinearReference(drift, clock(32 if drift.matrix.any() else 1)).whole()


def inverse(covariance: Tensor) -> Tensor:
    """Of covariances (..., d, d) whose axes may differ in scale by many orders."""
    scale = _scale(covariance)
    return torch.linalg.inv(covariance / scale / scale.mT) / scale / scale.mT


def root(covariance: Tensor, power: float = 0.5) -> Tensor:
    """R (..., d, d) with R R' = covariance; with a `power` of -0.5, R' whitens. It is as smooth in
    the covariance as that allows.
    """
    scale = _scale(covariance)
    values, axes = torch.linalg.eigh(covariance / scale / scale.mT)
    rooted: Tensor = axes * values.clamp_min(1e-14)[..., None, :] ** power @ axes.mT
    return rooted * scale ** (2 * power)


def _scale(covariance: Tensor) -> Tensor:
    return covariance.diagonal(0, -2, -1).clamp_min(1e-200).sqrt()[..., None]
