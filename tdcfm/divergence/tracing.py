"""Watches a field run, to find the structure that makes its exact divergence cheap."""

from collections.abc import Callable
from types import EllipsisType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import vjp
from torch.overrides import TorchFunctionMode

from tdcfm.divergence.perceptron import Activation, Perceptron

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


class Traced(NamedTuple):
    """A net at some points, and what it turned out to be."""

    values: Tensor
    perceptron: Perceptron | None
    head: Tensor | None  # a last linear layer (d, k) with k < d, if there is one
    pull_back: Callable  # from the head's inputs if there is a head, and else from the values


def trace(net: Callable[[Tensor], Tensor], x: Tensor) -> Traced:
    """Run the net once at x (n, d).

    Between its layers a perceptron may shift by, scale each column by, or join on anything that
    does not depend on x, such as a time. Any other step, or one in place, rules it out.
    """
    perceptron = head = None

    def watched(x: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal perceptron, head
        with _Tape() as tape:
            values = net(x)
        steps = tape.chain_to(values)
        if steps and steps[0].carrier is x:
            perceptron = _assemble(steps, x)
        inputs, head = (None if perceptron else _narrow_head(steps, x)) or (values, None)
        return inputs, values

    _, pull_back, values = vjp(watched, x, has_aux=True)  # type: ignore[misc]
    return Traced(values, perceptron, head, pull_back)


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

    def chain_to(self, tensor: Tensor) -> list[_Step]:
        """The last steps that made the tensor, as far back as each has one varying argument."""
        chain = []
        while (step := self.steps.get(tensor.grad_fn)) and step.carrier.grad_fn is step.origin:
            chain.append(step)
            tensor = step.carrier
        return chain[::-1]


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


def _narrow_head(steps: list[_Step], x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The inputs and the matrix of a last linear layer that has fewer inputs than x has axes."""
    layers = [k for k, step in enumerate(steps) if step.function is nn.functional.linear]
    if not layers or steps[layers[-1]].carrier.shape[-1] >= x.shape[1]:
        return None
    merged = None
    for step in steps[layers[-1] :]:
        if step.result.shape[:-1] != x.shape[:1] or (merged := _after_linear(step, merged)) is None:
            return None
    return None if merged is None else (steps[layers[-1]].carrier, merged)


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
