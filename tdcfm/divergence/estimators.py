"""The exact divergence and its unbiased estimates, on torch.func."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import grad, vjp, vmap

from tdcfm.divergence.perceptron import Perceptron, layers_of

Field = Callable[[Tensor], Tensor]

ROWS_AT_ONCE = 2048  # points x directions in one reverse pass; more only leaves the cache
CLOSED_FORM_DIM = 4  # below this, a few reverse passes cost less


class Divergence(ABC):
    """A way to take ∇·v. A subclass supplies `__call__`."""

    @abstractmethod
    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the field's values (n, d) and its divergence (n,) at x (n, d).

        Both are differentiable in the field's parameters. The field is always given all n rows, so
        it may hold a time for each; a row's value must not depend on the other rows.
        """


@dataclass(frozen=True, eq=False)
class Gradient:
    """The field ∇Y of a potential Y: (n, d) → (n,) or (n, 1). Its divergence is the Laplacian.

    >>> Exact()(Gradient(lambda x: x.square().sum(1)), torch.ones(1, 3))
    (tensor([[2., 2., 2.]]), tensor([6.]))
    """

    potential: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        return grad(lambda x: self.potential(x).sum())(x)


@dataclass(frozen=True, eq=False)
class Exact(Divergence):
    """Σᵢ ∂vᵢ/∂xᵢ, by one reverse pass an axis, `chunk` axes at a time (None: what fits the cache).

    An `nn.Sequential` of linear layers and activations in turn, or the `Gradient` of one, gets a
    closed form instead. If it only ends in a linear layer of k < d inputs, k passes do.

    >>> Exact()(lambda x: x**2, torch.tensor([[1.0, 2.0]]))
    (tensor([[1., 4.]]), tensor([6.]))
    """

    chunk: int | None = None

    def __post_init__(self) -> None:
        if self.chunk is not None:
            _check_count("chunk", self.chunk)

    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        _check_points(x)
        net = field.potential if isinstance(field, Gradient) else field
        if x.shape[1] >= CLOSED_FORM_DIM and (found := Perceptron.run(net, x)):
            values, perceptron = found
            if net is field:
                _check_values(values, x)
                return values, perceptron.divergence()
            if perceptron.outputs == 1:
                return perceptron.gradient_and_laplacian()
        *body, head = layers_of(field) or [None]
        if type(head) is nn.Linear and head.in_features < x.shape[1]:
            inputs, pull_back = vjp(nn.Sequential(*body), x)[:2]
            _check_values(values := head(inputs), x)
            return values, self._by_passes(pull_back, values, head.weight)
        values, pull_back = _linearise(field, x)
        return values, self._by_passes(pull_back, values, None)

    def _by_passes(self, pull_back: Callable, values: Tensor, head: Tensor | None) -> Tensor:
        """tr(J), or tr(head J) = tr(J head), which takes one pass for each of the head's inputs."""
        count, passes = len(values), (values if head is None else head).shape[1]
        chunk = self.chunk or (max(1, ROWS_AT_ONCE // count) if passes > 2 else 1)
        units = torch.eye(passes, dtype=values.dtype, device=values.device)
        units = units[:, None].expand(-1, count, -1)
        terms = []
        for first in range(0, passes, chunk):
            if chunk == 1:
                (row,) = pull_back(units[first])
                terms.append(row[:, first].clone() if head is None else row @ head[:, first])
                continue
            (rows,) = vmap(pull_back)(units[first : first + chunk])
            if head is None:
                terms.append(rows.diagonal(first, 0, 2).sum(1))
            else:
                terms.append(torch.einsum("knd,dk->n", rows, head[:, first : first + chunk]))
        return sum(terms[1:], terms[0])


@dataclass(frozen=True, eq=False)
class Hutchinson(Divergence):
    """The mean of εᵀ(∂v/∂x)ε over `probes` random vectors a point, "rademacher" or "gaussian".

    Rademacher probes see the Jacobian's diagonal exactly, so their variance is the lower.

    >>> Hutchinson()(lambda x: x**2, torch.tensor([[1.0, 2.0]]))[1]
    tensor([6.])
    """

    probes: int = 1
    kind: str = "rademacher"

    def __post_init__(self) -> None:
        _check_count("probes", self.probes)
        if self.kind not in ("rademacher", "gaussian"):
            raise ValueError(f'kind must be "rademacher" or "gaussian", not {self.kind!r}.')

    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        _check_points(x)
        values, pull_back = _linearise(field, x)
        draw = torch.randn_like if self.kind == "gaussian" else _signs_like
        probes = (draw(values) for _ in range(self.probes))
        terms = [(pull_back(probe)[0] * probe).sum(1) for probe in probes]
        return values, torch.stack(terms).mean(0)


@dataclass(frozen=True, eq=False)
class VarianceReduced(Divergence):
    """Hutchinson's estimate with two unbiased savings, from as many reverse passes.

    Each probe has random signs on its own share of the axes, so d probes are exact. And each point
    subtracts εᵀAε − tr A, where A is the mean Jacobian that the other points' probes saw: in a
    batch much larger than d, only the Jacobian's variation from point to point leaves noise.

    >>> VarianceReduced(probes=2)(lambda x: x.flip(1) + x, torch.ones(1, 2))[1]
    tensor([2.])
    """

    probes: int = 1

    def __post_init__(self) -> None:
        _check_count("probes", self.probes)

    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        _check_points(x)
        values, pull_back = _linearise(field, x)
        signs, total = _signs_like(values), x.new_zeros(len(x))
        for first in range(min(self.probes, x.shape[1])):
            share = slice(first, None, self.probes)
            probe = torch.zeros_like(signs)
            probe[:, share] = signs[:, share]
            total = total + _controlled_trace(signs[:, share], pull_back(probe)[0][:, share])
        return values, total


def along_step(before: Tensor, after: Tensor, noise: Tensor, variance: float | Tensor) -> Tensor:
    """Estimate ∇·v from one step of a path, with no derivative: (v(X + δX) − v(X))·σδW / σ²δt.

    `before` and `after` (..., d) are the field at the step's two ends, `noise` (..., d) is the
    step's σδW, and `variance` is σ²δt. The bias is of order δt. Unlike autodiff, it sees jumps.

    >>> noise = torch.tensor([[0.5, -0.5]])
    >>> along_step(torch.zeros(1, 2), 3 * noise, noise, variance=0.25)
    tensor([6.])
    """
    return ((after - before) * noise).sum(-1) / variance


def _controlled_trace(signs: Tensor, pulled: Tensor) -> Tensor:
    """εᵀJε less a control of mean zero, from the rows ε of `signs` and εᵀJ of `pulled`."""
    count, dim = signs.shape
    plain = (signs * pulled).sum(1)
    if count == 1:
        return plain

    def seen_by_others(rows: Tensor) -> Tensor:
        """εᵀAε − tr A for A = Σ ε rowᵀ over the other points; leaving one out keeps it unbiased."""
        own = (signs * rows).sum(1)
        everyone = (torch.linalg.multi_dot([signs, signs.T, rows]) * signs).sum(1)
        return everyone - own.sum() - (dim - 1) * own

    # A multiple of the identity adds no noise to εᵀJε, but would add some to A.
    diagonal = (plain.sum() - plain) / ((count - 1) * dim)
    control = seen_by_others(pulled) - diagonal * seen_by_others(signs)
    return plain - control / (count - 1 + dim)


def _linearise(field: Field, x: Tensor) -> tuple[Tensor, Callable]:
    values, pull_back = vjp(field, x)[:2]
    _check_values(values, x)
    return values, pull_back


def _signs_like(values: Tensor) -> Tensor:
    return torch.empty_like(values).random_(2).mul_(2).sub_(1)


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"{name} must be a whole number, at least 1, not {count!r}.")


def _check_points(x: Tensor) -> None:
    if x.ndim != 2 or x.numel() == 0 or not x.is_floating_point():
        raise ValueError(f"x must be a non-empty (n, d) tensor of floats, not {tuple(x.shape)}.")


def _check_values(values: Tensor, x: Tensor) -> None:
    if values.shape != x.shape:
        raise ValueError(
            f"A field must return the shape of its points, {tuple(x.shape)}, not "
            f"{tuple(values.shape)}. For the Laplacian of a potential, pass Gradient(potential)."
        )
