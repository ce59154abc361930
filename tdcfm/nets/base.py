"""The contract between a net and the solver."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tdcfm.nets.frame import Frame


class Fields(NamedTuple):
    """What a net says about n points."""

    value: Tensor  # (n, 2): Y and Y-hat
    control: Tensor  # (n, 2, d): Z and Z-hat; with a matrix sigma, d is its rank
    flow: Tensor | None = None  # (n, d): a separate estimate of (Z - Z-hat) / 2, if there is one


class ValueNet(nn.Module):
    """A subclass supplies `forward`. The controls sigma grad Y and sigma grad Y-hat follow.

    Override `fields` to predict them directly (an actor), and `encode` for inputs that are dear
    to compute and have no weights: training encodes each point once. Pass any settings of your
    own to `__init__` by name, so that a saved net can be rebuilt.
    """

    def __init__(self, frame: Frame, **settings: Any) -> None:
        super().__init__()
        self.frame, self.arguments = frame, {"frame": frame, **settings}

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        """Y and Y-hat (n, 2) at times (n,) and points (n, d). Rows must not affect each other."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(t, x)")

    def encode(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        """Inputs (b, m, e) for `fields`, from times (b,), points (b, m, d) and their context.

        `context` holds f, if there is one, then the nearest obstacles' distances and normals.
        """
        return torch.cat([t[:, None, None].expand(-1, x.shape[1], 1), x], -1)

    def fields(self, encoded: Tensor) -> Fields:
        """Values and controls from inputs (n, e)."""
        t, x = encoded[:, 0], encoded[:, 1:]
        value, pull_back = torch.func.vjp(lambda x: self(t, x), x)[:2]
        if value.shape != (x.shape[0], 2):
            raise ValueError(
                f"{type(self).__name__} returned shape {tuple(value.shape)}; "
                f"it must return Y and Y-hat side by side, shape ({x.shape[0]}, 2)"
            )
        slopes = [pull_back(column.expand_as(value))[0] for column in torch.eye(2).to(value)]
        sigma = self.frame.at(self.frame.sigma, t)
        return Fields(value, sigma[:, None, None] * self.frame.mixed(torch.stack(slopes, 1)))


def perceptron(sizes: Sequence[int]) -> nn.Sequential:
    """Linear layers with SiLU between them, whose output starts at zero."""
    layers = [nn.Linear(a, b, dtype=torch.float32) for a, b in pairwise(sizes)]
    for layer in layers:
        nn.init.normal_(layer.weight, std=(2 / layer.in_features) ** 0.5)
    nn.init.zeros_(layers[-1].weight)
    nn.init.zeros_(layers[-1].bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.SiLU())][:-1])
