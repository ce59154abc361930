"""The drifts that would keep a frame's moving blobs exactly: a first guess for the net to mend."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.nets.frame import Frame


class Guess(NamedTuple):
    """At points (b, m) along the frame's axes."""

    shares: Tensor  # (b, m, k): how much each blob claims a point
    offset: Tensor  # (b, m, d): from the blobs' centres, in their deviations
    forward: Tensor  # (b, m, d): the whole drift
    backward: Tensor
    log_density: Tensor  # (b, m, 1): Y + Y-hat
    action: Tensor  # (b, m, 1): Y - Y-hat


class Guide:
    """Within a blob every field is affine in x, so one table of slopes and offsets holds them."""

    def __init__(self, frame: Frame) -> None:
        self.frame, dt = frame, frame.dt
        mean, variance = frame.means.double(), frame.variances.double()
        rate = frame.sigma.double().square()[:, None, None]
        step_variance = (rate[1:] + rate[:-1]) / 2 * dt

        def euler(mean: Tensor, variance: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
            """The drift whose noisy step lands each blob on the next instant's."""
            slope = (((variance[1:] - noise).clamp_min(0) / variance[:-1]).sqrt() - 1) / dt
            slope, speed = (torch.cat([v, v[-1:]]) for v in (slope, mean.diff(dim=0) / dt))
            return slope, speed - slope * mean

        ahead = euler(mean, variance, step_variance)
        back = [v.flip(0) for v in euler(mean.flip(0), variance.flip(0), step_variance.flip(0))]
        speed = (ahead[1] - back[1] + (ahead[0] - back[0]) * mean) / 2
        spent = (speed.square() / rate).sum(-1, keepdim=True).cumsum(0) * dt
        tilt = 2 * speed / rate
        self.action_scale = float((frame.weights.double() @ spent[-1]).sum())
        level = spent - spent[-1] / 2 - (tilt * mean).sum(-1, keepdim=True)
        slopes = [variance.rsqrt(), ahead[0], back[0], tilt]
        offsets = [-mean * variance.rsqrt(), ahead[1], back[1], level]
        self.affine = torch.cat([*slopes, *offsets], -1).to(frame.means)
        peak = ((2 * math.pi * variance).log() + mean.square() / variance).sum(-1, keepdim=True)
        peak = frame.weights.double().log()[:, None] - peak / 2
        # The squares' terms nearly cancel far from the centre, so they stay in float64.
        self.quadratic = torch.cat([-0.5 / variance, mean / variance, peak], -1)

    def __call__(self, t: Tensor, z: Tensor) -> Guess:
        """The guess at times (b,) and points (b, m, d) along the frame's axes."""
        dim, wide = z.shape[-1], z.double().mT
        quadratic = self.frame.at(self.quadratic, t)
        powers = torch.cat([wide.square(), wide], 1)
        joint = torch.baddbmm(quadratic[..., -1:], quadratic[..., :-1], powers)
        top = joint.amax(1, keepdim=True)
        shares = (joint - top).to(z).clamp_min(-30).exp()
        total = shares.sum(1, keepdim=True)
        shares = shares / total
        slopes, tilt, offsets, level = (self.frame.at(self.affine, t).mT @ shares).split(
            [3 * dim, dim, 3 * dim, 1], 1
        )
        narrow = powers[:, dim:].to(z)
        offset, forward, backward = torch.addcmul(offsets, slopes, narrow.repeat(1, 3, 1)).chunk(3, 1)
        action = level + (tilt * narrow).sum(1, keepdim=True)
        parts = (shares, offset, forward, backward, top.to(z) + total.log(), action)
        return Guess(*(part.mT for part in parts))
