"""The FBSDE: how Y and Y-hat change along a path of the forward policy."""

from torch import Tensor

from tdcfm.geometry.shape import dot
from tdcfm.losses.batch import Transitions


def increments(
    z: Tensor, z_hat: Tensor, divergence: Tensor | float, cost: Tensor, noise: Tensor, dt: float
) -> tuple[Tensor, Tensor]:
    """dY = (|Z|^2 / 2 + F) dt + Z . dW, and
    dY-hat = (|Z-hat|^2 / 2 + div(sigma Z-hat - f) + Z-hat . Z - F) dt + Z-hat . dW.
    """
    own = dot(z, noise + z * (dt / 2)) + cost * dt
    other = dot(z_hat, noise + (z_hat / 2 + z) * dt) + (divergence - cost) * dt
    return own, other


def net_increments(steps: Transitions) -> tuple[Tensor, Tensor]:
    """The increments under the net's present controls, whichever policy took the steps.

    With no divergence at hand, Z-hat is read after the step, where its correlation with the
    step's noise stands in for it.
    """
    z = steps.before.control[:, 0]
    noise = steps.move - z * steps.dt
    if steps.divergence is None:
        z_hat = steps.after.control[:, 1] - steps.bend
        return increments(z, z_hat, 0.0, steps.cost, noise, steps.dt)
    return increments(z, steps.before.control[:, 1], steps.divergence, steps.cost, noise, steps.dt)
