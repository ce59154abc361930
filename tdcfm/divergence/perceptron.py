"""Recognises a multilayer perceptron as it runs, and takes its divergence in closed form."""

from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import vjp
from torch.overrides import TorchFunctionMode

TANGENTS_AT_ONCE = 2**18  # numbers in one block of points x directions x units: it stays in cache

ACTIVATIONS = frozenset(
    getattr(home, name)
    for home in (torch, Tensor, nn.functional)
    for name in ("elu", "gelu", "mish", "relu", "sigmoid", "silu", "sin", "softplus", "tanh")
    if hasattr(home, name)
)
SHIFTS = frozenset([torch.add, torch.sub, Tensor.add, Tensor.sub])
PRODUCTS = frozenset([torch.mul, Tensor.mul])
QUOTIENTS = frozenset([torch.div, Tensor.div])
RESHAPES = frozenset([torch.squeeze, Tensor.squeeze, Tensor.flatten, Tensor.view, Tensor.reshape])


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
            tangents = starts
            for slope, weight in zip(block, inner, strict=False):
                tangents = _through(weight, tangents * slope[:, None])
            terms = torch.bmm(tangents * ends, block[len(inner)][:, :, None])[:, :, 0]
            parts.append((terms * block[-1] if by_unit else terms).sum(1))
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
            tangents, part = starts, laplacian.new_zeros(())
            for slope, bend, weight in zip(block, block[len(inner) :], inner, strict=False):
                tangents = _through(weight, tangents * slope[:, None])
                part = part + (torch.linalg.vecdot(tangents, tangents, dim=1) * bend).sum(1)
            parts.append(part)
        return gradient, laplacian + torch.cat(parts) if parts else laplacian


def recognise(net: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Perceptron | None]:
    """Return net(x), and the perceptron that made it if one did. Call this inside `vjp`.

    Between its layers the net may shift by, scale each column by, or join on anything that does
    not depend on x, such as a time. Any other step, or one in place, makes the answer None.
    """
    with _Tape() as tape:
        values = net(x)
    steps, tensor = [], values
    while tensor is not x:
        step = tape.steps.get(getattr(tensor, "grad_fn", None))
        if step is None or step.carrier.grad_fn is not step.origin:
            return values, None
        steps.append(step)
        tensor = step.carrier
    return values, _assemble(steps[::-1], x)


class _Step(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict[str, Any]
    result: Tensor
    carrier: Tensor  # the one argument that depends on x
    origin: Any  # its autograd node at the time: a later change in place replaces that


class _Tape(TorchFunctionMode):
    """Notes each torch call with one argument that depends on x, by its result's autograd node."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: dict[Any, _Step] = {}

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and args and result.grad_fn is not None:
            operands = args[0] if func is torch.cat else args
            varying = [item for item in (*operands, *kwargs.values()) if _varies(item)]
            if len(varying) == 1 and varying[0] is not result:
                step = _Step(func, args, kwargs, result, varying[0], varying[0].grad_fn)
                self.steps[result.grad_fn] = step
        return result


def _varies(item: Any) -> bool:
    return isinstance(item, Tensor) and item.requires_grad and not isinstance(item, nn.Parameter)


def _assemble(steps: list[_Step], x: Tensor) -> Perceptron | None:
    """Merge each run of linear steps into one matrix."""
    weights: list[Tensor] = []
    activations: list[Activation] = []
    merged = None
    if steps and _drops_last_axis(steps[-1]):
        steps = steps[:-1]
    for step in steps:
        if step.result.ndim != 2 or len(step.result) != len(x):
            return None
        if step.function in ACTIVATIONS and step.args[0] is step.carrier:
            weights.append(_identity(step.carrier) if merged is None else merged)
            activations.append(Activation(_unary(step), step.carrier))
            merged = None
        elif (merged := _after_linear(step, merged)) is None:
            return None
    if merged is None or not activations or any(w.dtype != x.dtype for w in [*weights, merged]):
        return None
    return Perceptron([*weights, merged], activations)


def _after_linear(step: _Step, matrix: Tensor | None) -> Tensor | None:
    """The step's Jacobian times `matrix` (None: the identity), if it is the same for every row."""
    function, args, leads = step.function, step.args, step.args[0] is step.carrier
    if function is nn.functional.linear and leads and len(args) > 1:
        return args[1] if matrix is None else args[1] @ matrix
    matrix = _identity(step.carrier) if matrix is None else matrix
    if function is torch.cat and len(step.result) == len(step.carrier):
        place = next(i for i, part in enumerate(args[0]) if part is step.carrier)
        before = sum(part.shape[-1] for part in args[0][:place])
        return nn.functional.pad(
            matrix, (0, 0, before, step.result.shape[1] - before - len(matrix))
        )
    if step.kwargs or len(args) != 2 or step.result.shape != step.carrier.shape:
        return None
    if function in SHIFTS:
        return matrix if leads or function in (torch.add, Tensor.add) else -matrix
    factor = args[1] if leads else args[0]
    if isinstance(factor, Tensor):
        if factor.ndim > 1:
            return None
        factor = factor.reshape(-1, 1)
    if function in PRODUCTS:
        return matrix * factor
    return matrix / factor if function in QUOTIENTS and leads else None


def _drops_last_axis(step: _Step) -> bool:
    """Whether the step turns a potential's column (n, 1) into a vector (n,)."""
    if step.carrier.shape != (*step.result.shape, 1):
        return False
    if step.function is Tensor.__getitem__:
        index = step.args[1]
        return isinstance(index, tuple) and isinstance(index[0], slice | EllipsisType)
    return step.function in RESHAPES


def _unary(step: _Step) -> Callable[[Tensor], Tensor]:
    return lambda inputs: step.function(inputs, *step.args[1:], **step.kwargs)


def _identity(rows: Tensor) -> Tensor:
    return torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)


def _through(weight: Tensor, tangents: Tensor) -> Tensor:
    """tangents @ weightᵀ. As a 1 x 1 convolution it runs on oneDNN, up to twice as fast as MKL."""
    if not tangents.is_cpu or tangents.dtype != torch.float32 or tangents.numel() < 2**16:
        return tangents @ weight.T
    images = tangents.contiguous()[:, :, None].permute(0, 3, 1, 2)
    return nn.functional.conv2d(images, weight[:, :, None, None])[:, :, :, 0].transpose(1, 2)


def _blocks(tensors: list[Tensor], starts: Tensor) -> list[tuple[Tensor, ...]]:
    rows = max(16, TANGENTS_AT_ONCE // starts.numel())
    return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))
