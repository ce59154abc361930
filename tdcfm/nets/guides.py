"""Closed-form drifts of Gaussian mixtures: the first guess that a net corrects."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tdcfm.density.mixture import normalised
from tdcfm.nets.frame import Frame
from tdcfm.nets.knots import KnotMixture
from tdcfm.nets.potentials import MixtureBridge

HANDOVER = 8.0  # steepness of the change from early groups to late ones, at half time


class Guess(NamedTuple):
    """For b times and m points, along the frame's axes."""

    shares: Tensor  # (b, k, m): each component's responsibility for a point
    offset: Tensor  # (b, d, m): from the components' means, in their deviations
    forward: Tensor  # (b, d, m): the whole drift
    backward: Tensor
    sharpening: Tensor | None  # (b, d, m): the change in velocity if the shares were squared
    log_density: Tensor  # (b, 1, m): Y + Y-hat
    action: Tensor  # (b, 1, m): Y - Y-hat


class PotentialDrift:
    """σ²∇log Ψ and σ²∇log Ψ̂ of mixture potentials: a bridge of Brownian motion, exactly."""

    def __init__(self, frame: Frame, bridge: MixtureBridge) -> None:
        self.frame, self.bridge = frame, bridge
        rate = frame.sigma.double().square()
        step = (rate[1:] + rate[:-1]) / (rate[1:] + rate[:-1]).sum()
        self.gone = torch.cat([step.new_zeros(1), step.cumsum(0)]).clamp_max(1)
        self.leads = float(step[-1]) / 4, float(step[0]) / 4
        self.action_scale = float(bridge.centers.diff(dim=0).square().sum()) / bridge.noise

    def __call__(self, t: Tensor, z: Tensor) -> Guess:
        """The guess at times (b,) and points (b, d, m) about the frame's centre."""
        frame, gone = self.frame, self.frame.at(self.gone, t.double())
        (y, ahead), (y_hat, back) = (
            self.bridge.smoothed(gone, lead, z, frame.center, backward)
            for backward, lead in zip((False, True), self.leads, strict=True)
        )
        rate = frame.at(frame.sigma, t).square()[:, None, None]
        width = (self.bridge.noise * (gone * (1 - gone) + 4 * max(self.leads))).sqrt().to(z)
        offset, alone = (ahead + back) * -width[:, None, None], torch.ones_like(z[:, :1])
        values = (y + y_hat)[:, None], (y - y_hat)[:, None]
        return Guess(alone, offset, rate * ahead, rate * back, None, *values)


class KnotDrift:
    """The Markovian projection of a Gaussian mixture of paths, for noise that is a matrix."""

    def __init__(self, frame: Frame, mixture: KnotMixture) -> None:
        self.frame, self.tables = frame, mixture.tables(frame.center)
        self.matrix, mixing = mixture.matrix.to(frame.center), frame.mixing
        self.at_center = (self.matrix @ frame.center + mixture.offset.to(frame.center))[:, None]
        self.diffusion = (
            torch.eye(frame.dim).to(self.matrix) if mixing is None else mixing @ mixing.T
        )
        level = self.tables.level[..., 0] @ mixture.weights.to(frame.center)
        self.action_scale = 2 * abs(float(level[-1] - level[0]))

    def __call__(self, t: Tensor, z: Tensor) -> Guess:
        """The guess at times (b,) and points (b, d, m) about the frame's centre."""
        now = self.tables.mapped(lambda table: self.frame.at(table, t))
        away = z[:, None] - now.mean
        white = now.whiten @ away
        shares, log_density = normalised(now.peak - white.square().sum(2) / 2)
        each = now.gain @ white + now.costate
        value = ((now.level + ((each + now.costate) * away).sum(2) / 2) * shares).sum(1, True)
        white = white * shares[:, :, None]
        costate = (each * shares[:, :, None]).sum(1)
        score = -(now.whiten.flatten(1, 2).mT @ white.flatten(1, 2))
        base = self.matrix @ z + self.at_center
        diffusion = self.frame.at(self.frame.sigma, t).square()[:, None, None] * self.diffusion
        # Nelson's relation gives the backward costate.
        drifts = base + diffusion @ costate, diffusion @ (score - costate) - base
        values = log_density[:, None], 2 * value - log_density[:, None]
        return Guess(shares, white.sum(1), *drifts, None, *values)


class MixtureDrift:
    """The Markovian projection Σ_k p(k | t, x) b_k(t, x) of a frame's moving Gaussians.

    Each b_k is the affine drift whose Euler steps keep component k's mean and variance, so one
    table of slopes and offsets holds them all.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame, dt = frame, frame.dt
        mean, variance = frame.means.double(), frame.variances.double()
        rate = frame.sigma.double().square()[:, None, None]
        step_variance = (rate[1:] + rate[:-1]) / 2 * dt

        def euler(mean: Tensor, variance: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
            """The drift whose noisy step lands each component on the next instant's."""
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
        if frame.timing is not None:
            # At an end its own groups must win outright, however far off schedule an agent is.
            share = (torch.arange(len(peak)).to(peak)[:, None, None] + 0.5) / len(peak)
            lateness = HANDOVER * (math.pi * (share - 0.5)).tan()
            peak = peak + math.log(2) + logsigmoid(lateness * frame.timing[:, None])
        # The squares' terms nearly cancel far from the centre, so they stay in float64.
        self.quadratic = torch.cat([-0.5 / variance, mean / variance, peak], -1)

    def __call__(self, t: Tensor, z: Tensor) -> Guess:
        """The guess at times (b,) and points (b, d, m) along the frame's axes."""
        dim, wide, quadratic = z.shape[1], z.double(), self.frame.at(self.quadratic, t)
        powers = torch.cat([wide.square(), wide, torch.ones_like(wide[:, :1])], 1)
        shares, log_density = normalised((quadratic @ powers).to(z))
        affine = self.frame.at(self.affine, t).mT
        blend, keener = affine @ shares, shares.square()
        keener = keener / keener.sum(1, keepdim=True) - shares
        sharpening = self.frame.at(self.flow, t).mT @ keener
        sharpening = torch.addcmul(sharpening[:, dim:], sharpening[:, :dim], z)
        slopes, tilt, offsets, level = blend.split([3 * dim, dim, 3 * dim, 1], 1)
        offset, forward, backward = torch.addcmul(offsets, slopes, z.repeat(1, 3, 1)).chunk(3, 1)
        action = level + (tilt * z).sum(1, keepdim=True)
        return Guess(shares, offset, forward, backward, sharpening, log_density[:, None], action)


def guide_of(frame: Frame) -> KnotDrift | PotentialDrift | MixtureDrift:
    """The first guess that a frame holds."""
    if frame.knots:
        return KnotDrift(frame, frame.knots)
    return PotentialDrift(frame, frame.bridge) if frame.bridge else MixtureDrift(frame)
