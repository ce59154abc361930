"""Iterative proportional fitting."""

from dataclasses import dataclass

from torch import Tensor

from tdcfm.geometry.shape import dot
from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch


@dataclass(frozen=True, eq=False)
class IPF(Loss):
    """E integral of |Z-hat|^2 / 2 + Z-hat . Z + div(sigma Z-hat - f), on the policy's own paths.

    It is least when the opposite direction retraces those paths.
    """

    uses = ("on_policy",)

    def __call__(self, batch: Batch) -> Tensor:
        steps = batch.on_policy
        z_hat, divergence = steps.before.control[:, 1], steps.divergence
        if divergence is None:
            later = steps.after.control[:, 1] - steps.bend
            z_hat, divergence = later, dot(later - z_hat, steps.noise) / steps.dt
        each = dot(z_hat, z_hat / 2 + steps.control) + divergence
        # The policy's own |Z|^2 / 2 moves nothing, and keeps the curve near zero.
        each = each + dot(steps.control, steps.control) / 2
        return (steps.weight * each).mean() * batch.horizon
