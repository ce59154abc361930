"""Costs that depend on where everybody else is."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tdcfm.density.population import Kernel, Population
from tdcfm.geometry.shape import dot
from tdcfm.interactions.base import Interaction
from tdcfm.support.checks import as_positive, checked_output, name_of, settle
from tdcfm.support.gradients import live
from tdcfm.support.times import Time, batched

PARTNERS = 4  # of each agent, in the mean over pairs
NODES = 64  # of the integral that gives a DensityCost's potential


@dataclass(frozen=True, eq=False)
class Entropy(Interaction):
    """F = log rho + 1: agents prefer thin crowds."""

    smooth = True

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return population.log_density(x) + 1

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return population.log_density(x)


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
        return self._of(population.log_density(x))

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        # The integral of fn(s rho) from s = 0 to 1, with s = u^2 so that fn may be a logarithm.
        u = (torch.arange(NODES).to(x) + 0.5) / NODES
        return self._of(population.log_density(x)[:, None] + 2 * u.log()) @ (2 * u / NODES)

    def _of(self, log_density: Tensor) -> Tensor:
        density = log_density.clamp_min(-80).exp().flatten()
        cost = checked_output(self.fn(density), density.shape, density[:, None], self.name)
        return cost.reshape(log_density.shape)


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

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return _shared_by_pairs(self._kernel, x)

    def _kernel(self, gap: Tensor) -> Tensor:
        return 2 / (1 + dot(gap, gap) / live(self, "length") ** 2)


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

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return _shared_by_pairs(self._checked, x)

    def _checked(self, gap: Tensor) -> Tensor:
        return checked_output(self.kernel(gap), (len(gap),), gap, f"the kernel of {self.name}")


def _shared_by_pairs(kernel: Kernel, x: Tensor) -> Tensor:
    """Half the kernel's mean (n,) over a few partners, among points (n, d) in random order."""
    return torch.stack([kernel(x - x.roll(k + 1, 0)) for k in range(PARTNERS)]).mean(0) / 2
