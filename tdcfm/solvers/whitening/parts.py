"""A problem's parts in coordinates z, where the user's own are x = M z. `back` is that map."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Kernel, Population
from tdcfm.interactions import Interaction
from tdcfm.marginals import Gaussian, Marginal, Mixture, Samples, TerminalCost
from tdcfm.sde import Dynamics
from tdcfm.support.times import Time, at_times, batched


@dataclass(frozen=True, eq=False)
class LinearMap:
    """z -> M z, where `matrix` is M (d, d) or its diagonal (d,).

    >>> LinearMap(torch.tensor([1.0, 0.5])).inverse(torch.ones(1, 2))
    tensor([[1., 2.]])
    """

    matrix: Tensor

    def __call__(self, z: Tensor) -> Tensor:
        matrix = self.matrix.to(z)
        return z * matrix if matrix.ndim == 1 else z @ matrix.T

    def pull(self, gradient: Tensor) -> Tensor:
        """M' g: a gradient in x, as one in z."""
        matrix = self.matrix.to(gradient)
        return gradient * matrix if matrix.ndim == 1 else gradient @ matrix

    @cached_property
    def inverse(self) -> LinearMap:
        return LinearMap(1 / self.matrix if self.matrix.ndim == 1 else self.matrix.inverse())

    @cached_property
    def log_volume(self) -> float:
        """log |det M|."""
        return float(self.matrix.log().sum() if self.matrix.ndim == 1 else self.matrix.slogdet()[1])


def mapped_marginal(law: Marginal, onto: LinearMap) -> Marginal:
    """The law of `onto`(X), of the same kind where that is possible."""
    if type(law) is Samples and not law.bandwidth:
        return Samples(onto(law.points), law.weights)
    if type(law) is Mixture:
        return Mixture(tuple(mapped_marginal(part, onto) for part in law.parts), law.weights)
    if type(law) is not Gaussian:
        return MappedMarginal(law, onto)
    if law.scale.ndim == onto.matrix.ndim == 1:
        return Gaussian(onto(law.mean), onto(law.scale))
    rows = onto(law.scale.diag() if law.scale.ndim == 1 else law.scale.T)
    return Gaussian(onto(law.mean), torch.linalg.cholesky(rows.T @ rows).contiguous())


@dataclass(frozen=True, eq=False)
class MappedMarginal(Marginal):
    """The law of `onto`(X), where X has the law `law`."""

    law: Marginal
    onto: LinearMap

    @property
    def dim(self) -> int:
        return self.law.dim

    def sample(self, n: int) -> Tensor:
        return self.onto(self.law.sample(n))

    def log_prob(self, x: Tensor) -> Tensor:
        return self.law.log_prob(self.onto.inverse(x)) - self.onto.log_volume


class MappedCrowd(Population):
    """A `crowd` in z, as the user's code sees it in x. `known` is a pair (x, z) of the same points.

    A mesh answers faster when it is asked about the very tensor that holds its nodes.
    """

    def __init__(self, crowd: Any, back: LinearMap, known: tuple[Any, Any] = (None, None)) -> None:
        self._crowd, self._back, self._known = crowd, back, known

    @cached_property
    def particles(self) -> Tensor:  # type: ignore[override]
        return self._back(self._crowd.particles)

    def __getitem__(self, rows: int | list[int]) -> Population:
        return MappedCrowd(self._crowd[rows], self._back)

    def of(self, group: str | None) -> Population:
        other = self._crowd.of(group)
        return self if other is self._crowd else MappedCrowd(other, self._back, self._known)

    def leading(self, dim: int) -> Population:
        return self if dim == len(self._back.matrix) else Population(self.particles[..., :dim])

    def log_density(self, x: Tensor) -> Any:
        return self._crowd.log_density(self._own(x)) - self._back.log_volume

    def average(self, kernel: Kernel, x: Tensor) -> Any:
        return self._crowd.average(_MappedKernel(kernel, self._back), self._own(x))

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        return self._crowd.remember(key, compute)

    def _own(self, x: Tensor) -> Any:
        return self._known[1] if x is self._known[0] else self._back.inverse(x)


@dataclass(frozen=True)
class _MappedKernel:
    """Equal to its like, so that a crowd can remember its convolution."""

    kernel: Kernel
    back: LinearMap

    def __call__(self, gap: Tensor) -> Tensor:
        return self.kernel(self.back(gap))


def _seen(back: LinearMap, z: Tensor, crowd: Any) -> tuple[Tensor, Any]:
    """Points and a crowd in the user's coordinates."""
    x = back(z)
    return x, crowd and MappedCrowd(crowd, back, (x, z))


@dataclass(frozen=True, eq=False)
class MappedCost(Interaction):
    """F(t, M z)."""

    term: Interaction
    back: LinearMap

    uses_population = property(lambda self: self.term.uses_population)  # type: ignore
    smooth = property(lambda self: self.term.smooth)  # type: ignore

    @property
    def name(self) -> str:
        return self.term.name

    @batched
    def cost(self, t: Time, x: Tensor, population: Any) -> Tensor:
        return at_times(self.term.cost, t, *_seen(self.back, x, population))

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return self.term.potential(t, *_seen(self.back, x, population))


@dataclass(frozen=True, eq=False)
class MappedTerminalCost(TerminalCost):
    """fn(M z)."""

    back: LinearMap = field(kw_only=True)

    def cost(self, x: Tensor, population: Any) -> Tensor:
        return super().cost(*_seen(self.back, x, population))


@dataclass(frozen=True, eq=False)
class MappedDynamics(Dynamics):
    """M⁻¹ f(t, M z), with noise that is alike along every axis."""

    dynamics: Dynamics
    back: LinearMap

    has_drift = property(lambda self: self.dynamics.has_drift)  # type: ignore
    uses_population = property(lambda self: self.dynamics.uses_population)  # type: ignore

    @batched
    def drift(self, t: Time, x: Tensor, population: Any) -> Tensor:
        drift = at_times(self.dynamics.drift, t, *_seen(self.back, x, population))
        return self.back.inverse(torch.as_tensor(drift).to(x))

    def noise(self, t: float) -> float:
        return self.dynamics.noise(t)
