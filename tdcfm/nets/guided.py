"""The default net: one trunk that mends the guide's guess for both directions."""

import math

import torch
from torch import Tensor

from tdcfm.geometry.shape import dot
from tdcfm.nets.base import Fields, ValueNet, perceptron
from tdcfm.nets.frame import Frame
from tdcfm.nets.guide import Guide
from tdcfm.tune import P

WALL_LENGTHS = (1.0, 3.0, 9.0, 27.0)  # in step noises


class GuidedNet(ValueNet):
    """An actor-critic that sees where a point lies in its blob, and how near the walls are.

    Besides a free correction, it learns gates on the walls' normals and on the base drift, which
    turn too sharply for a small net to copy.
    """

    def __init__(self, frame: Frame, width: int | None = None, depth: int = P("depth", 3)) -> None:
        dim, blobs = frame.dim, len(frame.weights)
        width = width or (P("width", 64) if dim <= 3 else 128)
        super().__init__(frame, width=width, depth=depth)
        self.guide = Guide(frame)
        self.inputs = 5 + 2 * dim + blobs + frame.shapes * (len(WALL_LENGTHS) + 3 + dim)
        self.gates = frame.shapes + frame.has_drift
        self.inputs += frame.has_drift
        self.trunk = perceptron([self.inputs, *[width] * depth, 2 + 2 * (dim + self.gates)])
        self.step_noise = math.sqrt(frame.noise * frame.dt / frame.horizon)
        self.speed = math.sqrt(frame.noise + frame.extent**2) / frame.horizon
        spread = (frame.weights @ frame.variances).mean(0)
        self.unit = ((1 + 0.1 * spread / frame.noise) / frame.horizon).sqrt()
        action_unit = 1 + 0.03 * self.guide.action_scale
        self.mix = frame.center.new_tensor([[1, 1], [action_unit, -action_unit]]) / 2
        self.lengths = self.step_noise * frame.center.new_tensor(WALL_LENGTHS)[:, None]

    def encode(self, t: Tensor, x: Tensor, around: Tensor) -> Tensor:
        frame, dim = self.frame, self.frame.dim
        z = frame.turn(x - frame.center)
        guess = self.guide(t, z)
        sigma = frame.at(frame.sigma, t)[:, None, None]
        share = t[:, None, None] / frame.horizon
        waves = [(math.pi * 2 * share).sin(), (math.pi * 2 * share).cos()]
        edges = [(-12 * share).exp(), (12 * (share - 1)).exp()]
        clock = torch.cat([4 * share - 2, *waves, *edges], -1).expand(-1, x.shape[1], -1)
        offset = guess.offset * (1 + guess.offset.square() / 25).rsqrt()
        damping = min(1.0, (4 / dim) ** 0.5)
        inputs = [clock, z / frame.extent, damping * offset, guess.shares]
        forward, backward, directions = guess.forward, guess.backward, []
        if frame.has_drift:
            drift, around = frame.turn(around[..., :dim]), around[..., dim:]
            forward, backward = forward - drift, backward + drift
            directions.append(drift / sigma)
            inputs.append((dot(drift, offset) * frame.horizon / frame.extent).tanh()[..., None])
        for seen in around.split(1 + dim, -1) if frame.shapes else ():
            distance, normal = seen[..., :1], frame.turn(seen[..., 1:])
            near = (-distance.mT.abs() / self.lengths).clamp_min(-20).exp().mT
            approach = [dot(v, normal)[..., None] / self.speed for v in (guess.forward, guess.backward)]
            depth = (distance / self.lengths[1]).clamp_max(0).tanh()
            inputs += [2 * near, depth, *(3 * v * near[..., 2:3] for v in approach), normal * near[..., 2:3]]
            directions.append(normal * (near[..., 1:2] + 0.3 * near[..., 2:3]) * (sigma / self.step_noise / 2))
        values = [(guess.log_density + sign * guess.action) / 2 for sign in (1, -1)]
        return torch.cat([*inputs, *values, forward / sigma, backward / sigma, *directions], -1)

    def fields(self, encoded: Tensor) -> Fields:
        dim = self.frame.dim
        inputs, value, control, directions = encoded.split(
            [self.inputs, 2, 2 * dim, self.gates * dim], 1
        )
        levels, free, gates = self.trunk(inputs).split([2, 2 * dim, 2 * self.gates], 1)
        control = torch.addcmul(control, free, self.unit.repeat(2)).unflatten(1, (2, dim))
        for gate, direction in zip(gates.split(2, 1), directions.split(dim, 1), strict=True) if self.gates else ():
            control = torch.addcmul(control, gate[:, :, None], direction[:, None])
        return Fields(torch.addmm(value, levels, self.mix), self.frame.turn_back(control))
