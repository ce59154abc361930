"""The default net: an MLP that corrects the closed-form drift of a Gaussian mixture."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from tdcfm.nets.base import Fields, ValueNet, perceptron
from tdcfm.nets.frame import MOST_GROUPS, Frame
from tdcfm.nets.guides import guide_of

WALL_LENGTHS = (1.0, 3.0, 9.0, 27.0)  # in step noises
FADING, FADED = 3.5, 5.0  # deviations from the mixture, between which a correction dies away
NEAR = 0.01  # of the paths' extent: what stands for a step noise, where noise is a matrix
CLOCK_INPUTS, WALL_INPUTS = 5, len(WALL_LENGTHS) + 5


class GuidedNet(ValueNet):
    """An actor-critic that sees where a point lies in the mixture, and how near the walls are.

    Besides a free correction, it learns gates on a few directions that turn too sharply for a
    small net to copy: away from a wall, sideways round it, and along the base drift. Override
    `build_trunk` to give a net of your own the same features and first guess.
    """

    trust: Tensor  # (2,): how much of each direction's correction is applied

    def __init__(self, frame: Frame, width: int | None = None, depth: int = 3) -> None:
        dim, groups = len(frame.active), len((frame.knots or frame).weights)
        free = dim if frame.mixing is None else frame.controls
        width = width or usual_width(frame)
        super().__init__(frame, width=width, depth=depth)
        self.guide = guide_of(frame)
        # Many groups share their inputs, so that the trunk's cost does not grow with them.
        self.folding = None
        if groups > MOST_GROUPS:
            waves = torch.outer(
                *(torch.arange(1, n + 1).to(frame.center) for n in (MOST_GROUPS, groups))
            )
            self.folding = (waves * math.sqrt(2)).cos() / 2
        self.inputs = CLOCK_INPUTS + 2 * dim + min(groups, MOST_GROUPS) + frame.has_drift
        self.inputs += frame.shapes * (WALL_INPUTS + dim)
        self.gates = 2 * frame.shapes + frame.has_drift + (len(frame.weights) > 1)
        self.trunk = self.build_trunk(self.inputs, 2 + 2 * (free + self.gates))
        for last in [layer for layer in self.trunk.modules() if isinstance(layer, nn.Linear)][-1:]:
            for weight in last.parameters():
                nn.init.zeros_(weight)  # training starts from the first guess
        self.register_buffer("trust", frame.center.new_ones(2))
        self.register_load_state_dict_pre_hook(_trust_in_full)
        self.step_noise = math.sqrt(frame.noise * frame.dt / frame.horizon)
        self.speed = math.sqrt(frame.noise + frame.extent**2) / frame.horizon
        spread = (frame.weights @ frame.variances).mean(0)
        unit = 0.3 * ((1 + 0.1 * spread / frame.noise) / frame.horizon).sqrt()
        # The net acts along the active axes alone. `basis` holds them, unless they are x's own.
        self.basis, self.place = None, unit.repeat(2)
        self.scale: Tensor | float = frame.extent
        if frame.mixing is not None:
            # Positions and velocities have other units, so each axis has its own scale.
            self.scale, self.place = frame.extents[:, None], unit.mean().repeat(2 * free)
            self.unmixing, self.towards = frame.mixing.pinverse(), _steering(frame)
            self.step_noise = NEAR * frame.extent
        elif frame.axes is not None or dim < frame.dim:
            axes = torch.eye(frame.dim).to(unit) if frame.axes is None else frame.axes
            self.basis = axes[:, frame.active]
            self.place = torch.block_diag(*[(self.basis * unit[frame.active]).T] * 2)
        action_unit = 1 + 0.03 * self.guide.action_scale
        self.mix = frame.center.new_tensor([[1, 1], [action_unit, -action_unit]]) / 2
        self.lengths = self.step_noise * frame.center.new_tensor(WALL_LENGTHS)[:, None]

    def build_trunk(self, inputs: int, outputs: int) -> nn.Module:
        """A module from (n, inputs) to (n, outputs), both of order 1 in any units."""
        width, depth = self.arguments["width"], self.arguments["depth"]
        return perceptron([inputs, *[width] * depth, outputs])

    def encode(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        # Everything here is (b, channels, m): with the long axis last, torch is much faster.
        frame, dim = self.frame, self.frame.dim
        z, context = frame.turn(x - frame.center).mT.contiguous(), context.mT.contiguous()
        guess, sigma = self.guide(t, z), frame.at(frame.sigma, t)[:, None, None]
        offset, damping = self._active(guess.offset), (4 / max(len(frame.active), 4)) ** 0.5
        softened = damping * offset * (1 + offset.square() / 25).rsqrt()
        clock = _clock(t[:, None, None] / frame.horizon).expand(-1, -1, x.shape[1])
        shares = guess.shares if self.folding is None else self.folding @ guess.shares
        inputs = [clock, self._active(z) / self.scale, softened, shares]
        forward, backward, directions = guess.forward, guess.backward, []
        travel = self._active(forward - backward) / 2
        if frame.axes is not None:
            forward, backward = frame.axes @ forward, frame.axes @ backward
        if guess.sharpening is not None and len(frame.weights) > 1:
            directions.append(2 * self._active(guess.sharpening) / sigma)
        if frame.has_drift:
            drift, context = context[:, :dim], context[:, dim:]
            forward, backward, drift = forward - drift, backward + drift, self._inward(drift)
            directions.append(drift / sigma)
            inputs.append((_dot(drift, offset) * frame.horizon / frame.extent).tanh())
        if frame.mixing is not None:
            forward, backward, *directions = (
                self.unmixing @ v for v in (forward, backward, *directions)
            )
        for seen in context.split(1 + dim, 1) if frame.shapes else ():
            features, ways = self._wall(travel, seen[:, :1], self._inward(seen[:, 1:]))
            inputs += features
            if frame.mixing is None:
                directions += [way * (sigma / self.step_noise) for way in ways]
            else:
                directions += [self.towards @ way for way in ways]
        values = [(guess.log_density + sign * guess.action) / 2 for sign in (1, -1)]
        vectors = [forward / sigma, backward / sigma, *map(self._outward, directions)]
        if frame.fades:
            # A net that extrapolates could lead an agent far up a steep f, where it pays dearly.
            away = guess.offset.abs().amax(1, keepdim=True)
            vectors.append(((FADED - away) / (FADED - FADING)).clamp(0, 1))
        return torch.cat([*inputs, *values, *vectors], 1).mT

    def fields(self, encoded: Tensor) -> Fields:
        dim, gates = self.frame.controls, self.gates
        sizes = [self.inputs, 2, 2 * dim, gates * dim, int(self.frame.fades)]
        inputs, value, control, ways, fading = encoded.split(sizes, 1)
        outputs = self.trunk(inputs) * fading if self.frame.fades else self.trunk(inputs)
        levels, free, openings = outputs.split([2, len(self.place), 2 * gates], 1)
        if self.frame.bridge or self.frame.knots:
            levels = levels * self.trust.mean()
            free = (free.unflatten(1, (2, -1)) * self.trust[:, None]).flatten(1)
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


def usual_width(frame: Frame) -> int:
    """The width of the trunk's layers, unless one is given."""
    return 64 if len(frame.active) <= 16 else 96


def _steering(frame: Frame) -> Tensor:
    """The controls (r, d) that soon move the state along given directions, of a gate's size."""
    assert frame.knots and frame.mixing is not None
    push = frame.mixing + frame.knots.matrix.to(frame.mixing) @ frame.mixing * frame.horizon
    return push.T / torch.linalg.matrix_norm(push, 2) / (NEAR * frame.horizon) ** 0.5


def _trust_in_full(net: GuidedNet, weights: dict[str, Any], prefix: str, *_: Any) -> None:
    """Files of format version 1 hold no `trust`."""
    weights.setdefault(prefix + "trust", torch.ones_like(net.trust))


def _clock(share: Tensor) -> Tensor:
    """Inputs that tell the time, most finely near the two ends."""
    waves = [(2 * math.pi * share).sin(), (2 * math.pi * share).cos()]
    return torch.cat([4 * share - 2, *waves, (-12 * share).exp(), (12 * (share - 1)).exp()], 1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)
