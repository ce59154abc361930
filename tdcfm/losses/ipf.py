"""Iterative proportional fitting."""

from dataclasses import dataclass

from torch import Tensor

from tdcfm.geometry.shape import dot
from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch
from tdcfm.losses.increments import step_increments


@dataclass(frozen=True, eq=False)
class IPF(Loss):
    """E integral of |Z-hat|^2 / 2 + Z-hat . Z + div(sigma Z-hat - f), on the policy's own paths.

    It is least when the opposite direction retraces those paths.
    """

    uses = ("on_policy",)

    def __call__(self, batch: Batch) -> Tensor:
        steps = batch.on_policy
        # The integrand is the drift of Y-hat: its increment, without the cost and the martingale.
        martingale = dot(steps.before.control[:, 1], steps.noise)
        each = (step_increments(steps, steps.control)[1] - martingale) / steps.dt + steps.cost
        # The policy's own |Z|^2 / 2 moves nothing, and keeps the curve near zero.
        each = each + dot(steps.control, steps.control) / 2
        return (steps.weight * each).mean() * batch.horizon
