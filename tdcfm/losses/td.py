"""Temporal differences."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch
from tdcfm.losses.increments import step_increments
from tdcfm.support.checks import as_positive

OUTLIER = 3.0  # nats; a larger error, as a wall makes, counts only by its size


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

    def __post_init__(self) -> None:
        for name in ("multi_step", "single_step", "value", "density"):
            as_positive(getattr(self, name), f"TD's {name}", or_zero=True)
        as_positive(self.multi_step + self.single_step, "TD's multi_step or single_step")

    def __call__(self, batch: Batch) -> Tensor:
        steps, errors, weights = batch.replay, [], []
        value = steps.after.value
        if self.multi_step:
            errors += [value[:, 1] - steps.target[:, 0], value.sum(1) - steps.target[:, 1]]
            weights += [self.multi_step * self.value, self.multi_step * self.density]
        if self.single_step:
            # One step's error is of order sqrt(dt), so it is scaled to count as a path's does.
            change = torch.stack(step_increments(steps, steps.before.control[:, 0]), 1)
            error = value - steps.before.value - change
            error = error * (batch.horizon / steps.dt) ** 0.5
            errors += [error[:, 1], error.sum(1)]
            weights += [self.single_step * self.value, self.single_step * self.density]
        each = torch.stack(errors)
        if self.absolute:
            return each.new_tensor(weights) @ each.abs().mean(1)
        squares = huber_loss(each, torch.zeros_like(each), reduction="none", delta=OUTLIER)
        return each.new_tensor(weights) @ squares.mean(1)
