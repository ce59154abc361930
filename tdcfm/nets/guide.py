"""The drifts that would keep a frame's moving blobs exactly: a first guess for the net to mend."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.nets.frame import Frame


class Guess(NamedTuple):
    """For b times and m points, along the frame's axes."""

    shares: Tensor  # (b, k, m): how much each blob claims a point
    offset: Tensor  # (b, d, m): from the blobs' centres, in their deviations
    forward: Tensor  # (b, d, m): the whole drift
    backward: Tensor
    sharpening: Tensor  # (b, d, m): the change in velocity if the likeliest blob had more say
    log_density: Tensor  # (b, 1, m): Y + Y-hat
    action: Tensor  # (b, 1, m): Y - Y-hat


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
        self.flow = (torch.cat([ahead[0] - back[0], ahead[1] - back[1]], -1) / 2).to(frame.means)
        peak = ((2 * math.pi * variance).log() + mean.square() / variance).sum(-1, keepdim=True)
        peak = frame.weights.double().log()[:, None] - peak / 2
        # The squares' terms nearly cancel far from the centre, so they stay in float64.
        self.quadratic = torch.cat([-0.5 / variance, mean / variance, peak], -1)

    def __call__(self, t: Tensor, z: Tensor) -> Guess:
        """The guess at times (b,) and points (b, d, m) along the frame's axes."""
        dim, wide, quadratic = z.shape[1], z.double(), self.frame.at(self.quadratic, t)
        powers = torch.cat([wide.square(), wide, torch.ones_like(wide[:, :1])], 1)
        joint = (quadratic @ powers).to(z)
        top = joint.amax(1, keepdim=True)
        shares = (joint - top).clamp_min(-30).exp()
        total = shares.sum(1, keepdim=True)
        shares = shares / total
        affine = self.frame.at(self.affine, t).mT
        blend, keener = affine @ shares, shares.square()
        keener = keener / keener.sum(1, keepdim=True) - shares
        sharpening = self.frame.at(self.flow, t).mT @ keener
        sharpening = torch.addcmul(sharpening[:, dim:], sharpening[:, :dim], z)
        slopes, tilt, offsets, level = blend.split([3 * dim, dim, 3 * dim, 1], 1)
        offset, forward, backward = torch.addcmul(offsets, slopes, z.repeat(1, 3, 1)).chunk(3, 1)
        action = level + (tilt * z).sum(1, keepdim=True)
        return Guess(shares, offset, forward, backward, sharpening, top + total.log(), action)
