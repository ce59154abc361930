"""Temporal differences."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch
from tdcfm.losses.increments import net_increments


@dataclass(frozen=True, eq=False)
class TD(Loss):
    """Holds the values to the FBSDE along replayed paths.

    The multi-step error compares a value with log p0 - Y0 plus all increments so far. The
    single-step error compares it with the value one step before plus one increment; it also ties
    an actor to the critic's gradient. `value` weighs the errors of Y-hat, which carry F, and
    `density` those of Y + Y-hat, in which F cancels.

    Errors are squared. `absolute` takes their size instead, as the paper does, which is biased.
    """

    multi_step: float = 1.0
    single_step: float = 1.0
    value: float = 1.0
    density: float = 0.0
    absolute: bool = False
    uses = ("replay",)

    def __call__(self, batch: Batch) -> Tensor:
        steps = batch.replay
        own, other = net_increments(steps)
        change = steps.after.value - steps.before.value
        single = change[:, 1] - other
        multi = steps.after.value[:, 1] - steps.target[:, 0]
        whole = steps.after.value.sum(1) - steps.target[:, 1]
        # One step's error is of order sqrt(dt), so it is scaled to count as a whole path's does.
        per_path = (batch.horizon / steps.dt) ** 0.5
        errors = torch.stack([multi, whole, per_path * single, per_path * (single + change[:, 0] - own)])
        # Past a few nats an error is an outlier from a wall, and counts only by its size.
        sizes = errors.abs() if self.absolute else huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=3.0)
        weights = [a * b for a in (self.multi_step, self.single_step) for b in (self.value, self.density)]
        return sizes.new_tensor(weights) @ sizes.mean(1)
