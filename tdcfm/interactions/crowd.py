"""Costs that depend on where everybody else is."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from tdcfm.density.population import Kernel, Population
from tdcfm.geometry.shape import dot
from tdcfm.interactions.base import Interaction
from tdcfm.support.checks import as_positive, checked_output, name_of, settle
from tdcfm.support.times import Time, batched


@dataclass(frozen=True, eq=False)
class Entropy(Interaction):
    """F = log rho + 1: agents prefer thin crowds."""

    smooth = True

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return population.log_density(x) + 1


@dataclass(frozen=True, eq=False)
class DensityCost(Interaction):
    """F = fn(rho), for any function of the local density.

    >>> jam = DensityCost(lambda density: 10 * density**2)
    """

    fn: Callable[[Tensor], Tensor]

    @property
    def name(self) -> str:
        return f"DensityCost({name_of(self.fn)})"

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        density = population.log_density(x).clamp_min(-80).exp().flatten()
        cost = checked_output(self.fn(density), density.shape, x.flatten(0, -2), self.name)
        return cost.reshape(x.shape[:-1])


@dataclass(frozen=True, eq=False)
class Congestion(Interaction):
    """F = E_y 2 / (1 + |x - y|^2 / length^2): agents dislike having others within `length`."""

    length: float = 1.0
    smooth = True

    def __post_init__(self) -> None:
        settle(self, length=as_positive(self.length, "Congestion's length"))

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return population.average(self._kernel, x)

    def _kernel(self, gap: Tensor) -> Tensor:
        return 2 / (1 + dot(gap, gap) / self.length**2)


@dataclass(frozen=True, eq=False)
class Pairwise(Interaction):
    """F = E_y kernel(x - y), where `kernel` maps gaps (m, d) to costs (m,).

    A kernel that falls with distance repels; one that rises holds the crowd together.

    >>> cohesion = Pairwise(lambda gap: gap.square().sum(-1))
    """

    kernel: Kernel
    smooth = True  # averaged over a crowd, even a kernel with jumps is

    @property
    def name(self) -> str:
        return f"Pairwise({name_of(self.kernel)})"

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return population.average(self._checked, x)

    def _checked(self, gap: Tensor) -> Tensor:
        return checked_output(self.kernel(gap), (len(gap),), gap, f"the kernel of {self.name}")
