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


def step_increments(steps: Transitions, z: Tensor) -> tuple[Tensor, Tensor]:
    """The increments over these steps if the control was `z`, whichever policy took them.

    With no divergence at hand, Z-hat is read after the step. That is the backward Itô integral,
    which exceeds the forward one by div(sigma Z-hat) dt.
    """
    noise = steps.move - z * steps.dt
    if steps.divergence is None:
        z_hat = steps.after.control[:, 1] - steps.bend
        return increments(z, z_hat, -steps.undriven, steps.cost, noise, steps.dt)
    divergence = steps.divergence - steps.undriven
    return increments(z, steps.before.control[:, 1], divergence, steps.cost, noise, steps.dt)
