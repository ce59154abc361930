"""The paper's nets: plain perceptrons on (t, x), one for each job."""

from typing import Any

import torch
from torch import Tensor, nn

from tdcfm.nets.base import Fields, ValueNet, perceptron
from tdcfm.nets.frame import Frame


class PlainNet(ValueNet):
    """One critic for each direction, with `actor` a net for each control, and with `flow` the
    paper's separate flow net. It takes nothing from the frame but the problem's scales.
    """

    def __init__(
        self, frame: Frame, width: int = 64, depth: int = 2, actor: bool = False, flow: bool = False
    ) -> None:
        super().__init__(frame, width=width, depth=depth, actor=actor, flow=flow)
        hidden = [1 + frame.dim, *[width] * depth]
        self.critics = nn.ModuleList(perceptron([*hidden, 1]) for _ in range(2))
        self.actors = nn.ModuleList(perceptron([*hidden, frame.controls]) for _ in range(2 * actor))
        self.flow = perceptron([*hidden, frame.controls]) if flow else None
        self.value_unit = frame.extent**2 / frame.noise
        self.control_unit = (self.value_unit / frame.horizon) ** 0.5

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        inputs = self._scaled(t, x)
        return self.value_unit * torch.cat([critic(inputs) for critic in self.critics], 1)

    def fields(self, encoded: Tensor) -> Fields:
        t, x = encoded[:, 0], encoded[:, 1:]
        inputs = self._scaled(t, x)
        flow = self.control_unit * self.flow(inputs) if self.flow else None
        if not self.actors:
            values, slopes = zip(*(_with_slope(net, inputs) for net in self.critics), strict=True)
            scale = self.frame.at(self.frame.sigma, t) * (self.value_unit / self.frame.extent)
            control = scale[:, None, None] * self.frame.mixed(torch.stack(slopes, 1)[..., 1:])
            return Fields(self.value_unit * torch.cat(values, 1), control, flow)
        control = torch.stack([actor(inputs) for actor in self.actors], 1)
        return Fields(self(t, x), self.control_unit * control, flow)

    def _scaled(self, t: Tensor, x: Tensor) -> Tensor:
        clock = 3 * (t[:, None] / self.frame.horizon - 0.5)
        return torch.cat([clock, (x - self.frame.center) / self.frame.extent], 1)


def _with_slope(critic: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """A perceptron's output and its gradient in x, which nested autograd gives more slowly."""
    *hidden, last = list(critic)[::2]
    gains = []
    for layer in hidden:
        z = layer(x)
        gate = z.sigmoid()
        x = z * gate
        gains.append(torch.addcmul(gate, x, 1 - gate))
    slope = last.weight
    for layer, gain in zip(hidden[::-1], gains[::-1], strict=True):
        slope = (slope * gain) @ layer.weight
    return last(x), slope
