"""The default net: one trunk that mends the guide's guess for both directions."""

import math

import torch
from torch import Tensor

from tdcfm.nets.base import Fields, ValueNet, perceptron
from tdcfm.nets.frame import Frame
from tdcfm.nets.guide import Guide

WALL_LENGTHS = (1.0, 3.0, 9.0, 27.0)  # in step noises
CLOCK_INPUTS, WALL_INPUTS = 5, len(WALL_LENGTHS) + 5


class GuidedNet(ValueNet):
    """An actor-critic that sees where a point lies in its blob, and how near the walls are.

    Besides a free correction, it learns gates on a few directions that turn too sharply for a
    small net to copy: away from a wall, sideways round it, and along the base drift.
    """

    def __init__(self, frame: Frame, width: int | None = None, depth: int = 3) -> None:
        dim, blobs = len(frame.active), len(frame.weights)
        width = width or (64 if dim <= 16 else 96)
        super().__init__(frame, width=width, depth=depth)
        self.guide = Guide(frame)
        self.inputs = CLOCK_INPUTS + 2 * dim + blobs + frame.shapes * (WALL_INPUTS + dim)
        self.inputs += frame.has_drift
        self.gates = 2 * frame.shapes + frame.has_drift + (blobs > 1)
        self.trunk = perceptron([self.inputs, *[width] * depth, 2 + 2 * (dim + self.gates)])
        self.step_noise = math.sqrt(frame.noise * frame.dt / frame.horizon)
        self.speed = math.sqrt(frame.noise + frame.extent**2) / frame.horizon
        spread = (frame.weights @ frame.variances).mean(0)
        unit = 0.3 * ((1 + 0.1 * spread / frame.noise) / frame.horizon).sqrt()
        # The net acts along the active axes alone. `basis` holds them, unless they are x's own.
        self.basis, self.place = None, unit.repeat(2)
        if frame.axes is not None or dim < frame.dim:
            axes = torch.eye(frame.dim).to(unit) if frame.axes is None else frame.axes
            self.basis = axes[:, frame.active]
            self.place = torch.block_diag(*[(self.basis * unit[frame.active]).T] * 2)
        action_unit = 1 + 0.03 * self.guide.action_scale
        self.mix = frame.center.new_tensor([[1, 1], [action_unit, -action_unit]]) / 2
        self.lengths = self.step_noise * frame.center.new_tensor(WALL_LENGTHS)[:, None]

    def encode(self, t: Tensor, x: Tensor, around: Tensor) -> Tensor:
        # Everything here is (b, channels, m): with the long axis last, torch is much faster.
        frame, dim = self.frame, self.frame.dim
        z, around = frame.turn(x - frame.center).mT.contiguous(), around.mT.contiguous()
        guess, sigma = self.guide(t, z), frame.at(frame.sigma, t)[:, None, None]
        offset, damping = self._active(guess.offset), (4 / max(len(frame.active), 4)) ** 0.5
        softened = damping * offset * (1 + offset.square() / 25).rsqrt()
        clock = _clock(t[:, None, None] / frame.horizon).expand(-1, -1, x.shape[1])
        inputs = [clock, self._active(z) / frame.extent, softened, guess.shares]
        forward, backward, directions = guess.forward, guess.backward, []
        travel = self._active(forward - backward) / 2
        if frame.axes is not None:
            forward, backward = frame.axes @ forward, frame.axes @ backward
        if len(frame.weights) > 1:
            directions.append(2 * self._active(guess.sharpening) / sigma)
        if frame.has_drift:
            drift, around = around[:, :dim], around[:, dim:]
            forward, backward, drift = forward - drift, backward + drift, self._inward(drift)
            directions.append(drift / sigma)
            inputs.append((_dot(drift, offset) * frame.horizon / frame.extent).tanh())
        for seen in around.split(1 + dim, 1) if frame.shapes else ():
            features, ways = self._wall(travel, seen[:, :1], self._inward(seen[:, 1:]))
            inputs += features
            directions += [way * (sigma / self.step_noise) for way in ways]
        values = [(guess.log_density + sign * guess.action) / 2 for sign in (1, -1)]
        vectors = [forward / sigma, backward / sigma, *map(self._outward, directions)]
        return torch.cat([*inputs, *values, *vectors], 1).mT

    def fields(self, encoded: Tensor) -> Fields:
        dim, gates = self.frame.dim, self.gates
        inputs, value, control, ways = encoded.split([self.inputs, 2, 2 * dim, gates * dim], 1)
        levels, free, openings = self.trunk(inputs).split([2, len(self.place), 2 * gates], 1)
        add = torch.addmm if self.place.ndim == 2 else torch.addcmul
        control = add(control, free, self.place).unflatten(1, (2, dim))
        if gates:
            openings, ways = openings.unflatten(1, (gates, 2)), ways.unflatten(1, (gates, dim))
            control = torch.baddbmm(control, openings.mT, ways)
        return Fields(torch.addmm(value, levels, self.mix), control)

    def _active(self, vectors: Tensor) -> Tensor:
        active = self.frame.active
        return vectors if len(active) == self.frame.dim else vectors[:, active]

    def _inward(self, vectors: Tensor) -> Tensor:
        return vectors if self.basis is None else self.basis.T @ vectors

    def _outward(self, vectors: Tensor) -> Tensor:
        return vectors if self.basis is None else self.basis @ vectors

    def _wall(
        self, travel: Tensor, distance: Tensor, normal: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Inputs and directions that describe the nearest wall."""
        near = (-distance.abs() / self.lengths).clamp_min(-20).exp()
        close, within_sight = near[:, 1:2] + 0.3 * near[:, 2:3], near[:, 2:3]
        speed = (_dot(travel, travel) + (0.1 * self.speed) ** 2).sqrt()
        facing = _dot(travel, normal) / speed
        sideways = normal - facing * travel / speed
        # Head on, the choice of side flips within a hair's breadth.
        miss = (_dot(sideways, sideways) + 0.03**2).sqrt()
        depth = (distance / self.lengths[1]).clamp_max(0).tanh()
        angles = torch.cat([facing, facing * speed / self.speed, (-5 * miss).exp(), miss], 1)
        inputs = [2 * near, depth, 2 * angles * near[:, 3:], normal * within_sight]
        return inputs, [
            0.25 * normal * close,
            0.25 * sideways / miss * near[:, 2:3].sqrt() * facing.square(),
        ]


def _clock(share: Tensor) -> Tensor:
    """Inputs that tell the time, most finely near the two ends."""
    waves = [(2 * math.pi * share).sin(), (2 * math.pi * share).cos()]
    return torch.cat([4 * share - 2, *waves, (-12 * share).exp(), (12 * (share - 1)).exp()], 1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
