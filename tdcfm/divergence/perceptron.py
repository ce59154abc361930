"""The divergence of a multilayer perceptron, and the Laplacian of a scalar one, in closed form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import vjp

TANGENTS_AT_ONCE = 2**19  # numbers in one block of points x directions x units: it stays in cache
ACTIVATIONS = (nn.ELU, nn.GELU, nn.Mish, nn.ReLU, nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Tanh)


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    inputs: Tensor

    def slope(self, inputs: Tensor) -> Tensor:
        outputs, pull_back = vjp(self.function, inputs)[:2]
        return pull_back(torch.ones_like(outputs))[0]


@dataclass(frozen=True)
class Perceptron:
    """A net at n points, whose Jacobian is W_L D_L … W_1 D_1 W_0 with each D diagonal."""

    weights: list[Tensor]
    activations: list[Activation]

    @classmethod
    def run(cls, net: object, x: Tensor) -> tuple[Tensor, Perceptron] | None:
        """The net's values at x, and the net there, if linear layers and activations alternate."""
        layers = layers_of(net)
        linear, activations = layers[::2], layers[1::2]
        if not (
            len(linear) == len(activations) + 1 > 1
            and all(type(layer) is nn.Linear for layer in linear)
            and all(type(a) in ACTIVATIONS and not vars(a).get("inplace") for a in activations)
        ):
            return None
        x, seen = linear[0](x), []
        for activation, layer in zip(activations, linear[1:], strict=True):
            seen.append(Activation(activation, x))
            x = layer(activation(x))
        return x, cls([layer.weight for layer in linear], seen)

    @property
    def outputs(self) -> int:
        return len(self.weights[-1])

    def divergence(self) -> Tensor:
        """tr(W_L D_L … D_1 W_0), (n,). A trace is cyclic, so the two outer layers can merge."""
        first, *inner, last = self.weights
        slopes = [layer.slope(layer.inputs) for layer in self.activations]
        if not inner:
            return slopes[0] @ (first * last.T).sum(1)
        if len(inner) == 1:
            return ((slopes[1] @ (inner[0] * (first @ last).T)) * slopes[0]).sum(1)

        dim, width = last.shape
        by_unit = (len(inner) - 1) * width < len(inner) * dim  # else one direction an axis
        starts, ends = ((first @ last).T, inner.pop()) if by_unit else (first.T, last)
        parts = []
        for block in _blocks(slopes, starts):
            tangents = starts.contiguous()
            for slope, weight in zip(block, inner, strict=False):
                tangents = _through(weight, tangents * slope[:, None])
            terms = tangents * ends
            total = torch.bmm(block[-1][:, None], terms)[:, 0] if by_unit else terms.sum(1)
            parts.append((total * block[len(inner)]).sum(1))
        return torch.cat(parts)

    def gradient_and_laplacian(self) -> tuple[Tensor, Tensor]:
        """∇Y (n, d), and ΔY = Σ (∂Y/∂a) a″(z) |∇z|² over all units a(z), (n,)."""
        slopes: list[Tensor] = []
        bends: list[Tensor] = []
        gradient = self.weights[-1]
        for layer, weight in zip(self.activations[::-1], self.weights[-2::-1], strict=True):
            slope, pull_back = vjp(layer.slope, layer.inputs)[:2]
            slopes.insert(0, slope)
            bends.insert(0, pull_back(gradient.expand_as(slope))[0])
            gradient = (gradient * slope) @ weight

        first, *inner, _ = self.weights
        laplacian = bends[0] @ first.square().sum(1)
        starts = first.T
        if inner and len(starts) > len(first):  # axes outside the first layer's span add nothing
            starts = torch.linalg.qr(starts.detach()).Q.T @ starts
        parts = []
        for block in _blocks(slopes[:-1] + bends[1:], starts):
            tangents, part = starts.contiguous(), laplacian.new_zeros(())
            for slope, bend, weight in zip(block, block[len(inner) :], inner, strict=False):
                tangents = _through(weight, tangents * slope[:, None])
                part = part + (torch.linalg.vecdot(tangents, tangents, dim=1) * bend).sum(1)
            parts.append(part)
        return gradient, laplacian + torch.cat(parts) if parts else laplacian


def layers_of(net: object) -> list[Any]:
    """The layers of a plain `nn.Sequential`; none of anything else, or if hooks could change it."""
    if type(net) is not nn.Sequential:
        return []
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in (net, *net))
    return [] if hooked else list(net)


def _through(weight: Tensor, tangents: Tensor) -> Tensor:
    """tangents @ weightᵀ. As a 1 x 1 convolution it runs on oneDNN, up to twice as fast as MKL."""
    if not tangents.is_cpu or tangents.dtype != torch.float32 or tangents.numel() < 2**16:
        return tangents @ weight.T
    images = tangents.contiguous()[:, :, None].permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, weight[:, :, None, None])[:, :, :, 0].transpose(1, 2)


def _blocks(tensors: list[Tensor], starts: Tensor) -> list[tuple[Tensor, ...]]:
    rows = max(16, TANGENTS_AT_ONCE // starts.numel())
    return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))
