"""A policy's fields for any number of points, with a time for each, and with gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tdcfm.solution.policy import Policy, by_group
from tdcfm.support.devices import at_once
from tdcfm.support.times import Time

Field = Callable[[Any, Tensor], Tensor]

CHUNK = 16384  # points at a time, so that a net's activations stay in the cache
MANY_DIMS = 32  # above this, a quarter as many


def evaluate(policy: Policy, field: Field, t: Time, x: Tensor, resolution: float) -> Tensor:
    """`field(t, x)`, one of the policy's. It varies little over the length `resolution`."""
    points = x.to(policy.device, policy.dtype)
    tracked = torch.is_grad_enabled() and x.requires_grad
    with torch.set_grad_enabled(tracked and policy.differentiable):
        values = _in_groups(policy, field, t, points)
    if tracked and not policy.differentiable:
        for axis, step in enumerate(resolution * points.new_ones(x.shape[1]).diag()):
            with torch.no_grad():
                ahead, behind = (_in_groups(policy, field, t, points + s) for s in (step, -step))
            # Zero, with the gradient of the central difference.
            nothing = (points - points.detach())[:, axis].reshape(-1, *[1] * (values.ndim - 1))
            values = values + nothing * (ahead - behind) / (2 * resolution)
    return values.to(x)


def _in_groups(policy: Policy, field: Field, t: Time, x: Tensor) -> Tensor:
    if isinstance(t, Tensor) and not policy.takes_times:
        return by_group(t, lambda now, rows: _in_groups(policy, field, now, x[rows]))
    most = at_once(CHUNK // 4 if x.shape[1] > MANY_DIMS else CHUNK, x)
    if len(x) <= most:
        return field(t, x)
    count = -(-len(x) // most)
    times = t.tensor_split(count) if isinstance(t, Tensor) else [t] * count
    return torch.cat([field(*pair) for pair in zip(times, x.tensor_split(count), strict=True)])
