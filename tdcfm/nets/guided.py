"""The default net: one trunk that mends the guide's guess for both directions."""

import math

import torch
from torch import Tensor

from tdcfm.nets.base import Fields, ValueNet, perceptron
from tdcfm.nets.frame import Frame
from tdcfm.nets.guide import Guess, Guide
from tdcfm.tune import P

WALL_LENGTHS = (1.0, 3.0, 9.0, 27.0)  # in step noises
CLOCK_INPUTS, WALL_INPUTS = 5, len(WALL_LENGTHS) + 5


class GuidedNet(ValueNet):
    """An actor-critic that sees where a point lies in its blob, and how near the walls are.

    Besides a free correction, it learns gates on a few directions that turn too sharply for a
    small net to copy: away from a wall, sideways round it, and along the base drift.
    """

    def __init__(self, frame: Frame, width: int | None = None, depth: int = P("depth", 3)) -> None:
        dim, blobs = len(frame.active), len(frame.weights)
        width = width or P("width", 64 if dim <= 16 else 96)
        super().__init__(frame, width=width, depth=depth)
        self.guide = Guide(frame)
        self.inputs = CLOCK_INPUTS + 2 * dim + blobs + frame.shapes * (WALL_INPUTS + dim)
        self.inputs += frame.has_drift
        self.gates = 2 * frame.shapes + frame.has_drift + (blobs > 1)
        self.trunk = perceptron([self.inputs, *[width] * depth, 2 + 2 * (dim + self.gates)])
        self.step_noise = math.sqrt(frame.noise * frame.dt / frame.horizon)
        self.speed = math.sqrt(frame.noise + frame.extent**2) / frame.horizon
        spread = (frame.weights @ frame.variances).mean(0)
        unit = P("unit", 0.4) * ((1 + 0.1 * spread / frame.noise) / frame.horizon).sqrt()
        placed = torch.eye(frame.dim).to(unit)[frame.active] * unit
        self.place = torch.block_diag(placed, placed)
        action_unit = 1 + 0.03 * self.guide.action_scale
        self.mix = frame.center.new_tensor([[1, 1], [action_unit, -action_unit]]) / 2
        self.lengths = self.step_noise * frame.center.new_tensor(WALL_LENGTHS)[:, None]

    def encode(self, t: Tensor, x: Tensor, around: Tensor) -> Tensor:
        # Everything here is (b, channels, m): with the long axis last, torch is much faster.
        frame, dim = self.frame, self.frame.dim
        z, around = self._turned(x - frame.center), around.mT
        guess = self.guide(t, z)
        sigma = frame.at(frame.sigma, t)[:, None, None]
        share = t[:, None, None] / frame.horizon
        waves = [(2 * math.pi * share).sin(), (2 * math.pi * share).cos()]
        edges = [(-12 * share).exp(), (12 * (share - 1)).exp()]
        clock = torch.cat([4 * share - 2, *waves, *edges], 1).expand(-1, -1, x.shape[1])
        offset, damping = self._active(guess.offset), (4 / max(len(frame.active), 4)) ** 0.5
        offset = damping * offset * (1 + offset.square() / 25).rsqrt()
        inputs = [clock, self._active(z) / frame.extent, offset, guess.shares]
        forward, backward, directions = guess.forward, guess.backward, []
        if len(frame.weights) > 1:
            directions.append(P("g3", 2.0) * guess.sharpening / sigma)
        if frame.has_drift:
            drift, around = self._turned(around[:, :dim].mT), around[:, dim:]
            forward, backward = forward - drift, backward + drift
            directions.append(drift / sigma)
            inputs.append((_dot(drift, guess.offset) * frame.horizon / frame.extent).tanh())
        for seen in around.split(1 + dim, 1) if frame.shapes else ():
            features, ways = self._wall(guess, seen[:, :1], self._turned(seen[:, 1:].mT))
            inputs += features
            directions += [way * (sigma / self.step_noise) for way in ways]
        values = [(guess.log_density + sign * guess.action) / 2 for sign in (1, -1)]
        return torch.cat([*inputs, *values, forward / sigma, backward / sigma, *directions], 1).mT

    def fields(self, encoded: Tensor) -> Fields:
        dim, gates = self.frame.dim, self.gates
        inputs, value, control, ways = encoded.split([self.inputs, 2, 2 * dim, gates * dim], 1)
        levels, free, openings = self.trunk(inputs).split([2, len(self.place), 2 * gates], 1)
        control = torch.addmm(control, free, self.place).unflatten(1, (2, dim))
        if gates:
            openings, ways = (
                openings.unflatten(1, (gates, 2, 1)),
                ways.unflatten(1, (gates, 1, dim)),
            )
            for opening, way in zip(openings.unbind(1), ways.unbind(1), strict=True):
                control = torch.addcmul(control, opening, way)
        return Fields(torch.addmm(value, levels, self.mix), self.frame.turn_back(control))

    def _active(self, vectors: Tensor) -> Tensor:
        active = self.frame.active
        return vectors if len(active) == self.frame.dim else vectors[:, active]

    def _turned(self, vectors: Tensor) -> Tensor:
        return self.frame.turn(vectors).mT.contiguous()

    def _wall(
        self, guess: Guess, distance: Tensor, normal: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Inputs and directions that describe the nearest wall."""
        near = (-distance.abs() / self.lengths).clamp_min(-20).exp()
        close, within_sight = near[:, 1:2] + 0.3 * near[:, 2:3], near[:, 2:3]
        travel = (guess.forward - guess.backward) / 2
        speed = (_dot(travel, travel) + (0.1 * self.speed) ** 2).sqrt()
        facing = _dot(travel, normal) / speed
        sideways = normal - facing * travel / speed
        # Head on, the choice of side flips within a hair's breadth.
        miss = (_dot(sideways, sideways) + P("eps", 0.03) ** 2).sqrt()
        depth = (distance / self.lengths[1]).clamp_max(0).tanh()
        angles = torch.cat([facing, facing * speed / self.speed, (-5 * miss).exp(), miss], 1)
        inputs = [2 * near, depth, 2 * angles * near[:, 3:], self._active(normal) * within_sight]
        return inputs, [
            P("g1", 0.5) * normal * close,
            P("g2", 0.5) * sideways / miss * near[:, 2:3].sqrt() * facing.square(),
        ]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
