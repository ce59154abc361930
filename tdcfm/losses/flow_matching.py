"""Flow matching."""

from dataclasses import dataclass

from torch import Tensor

from tdcfm.geometry.shape import dot
from tdcfm.losses.base import Loss
from tdcfm.losses.batch import Batch


@dataclass(frozen=True, eq=False)
class FlowMatching(Loss):
    """Least squares on the interpolant's targets, in nats a path.

    Targets for the drifts fit the controls. A target for the velocity fits (Z - Z-hat) / 2; if
    the net has a separate flow, that fits the target and the policy is drawn towards it.
    """

    uses = ("bridges",)

    def __call__(self, batch: Batch) -> Tensor:
        net, target, weight = batch.bridges
        if target.shape[1] == 2:
            squares = (net.control - target).square() * weight[..., None]
            return squares.sum() * (batch.horizon / 2 / len(target))
        velocity, goal = (net.control[:, 0].detach() - net.control[:, 1]) / 2, target[:, 0]
        errors = [velocity - goal]
        if net.flow is not None:
            errors = [velocity - net.flow.detach(), net.flow - goal]
        total: Tensor = sum((dot(e, e) * weight[:, 0]).mean() for e in errors)  # type: ignore[assignment]
        return total * (batch.horizon / 2)
