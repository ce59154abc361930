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
    sees_velocities = False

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

    sees_velocities = False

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
    """F = E_y 2 / (1 + |x - y|^2 / length^2): agents dislike having others within `length`.

    In a `Game`, `of` names the group that the others belong to; by default, one's own.
    """

    length: float = 1.0
    of: str | None = None
    smooth = True
    sees_velocities = False

    def __post_init__(self) -> None:
        settle(self, length=as_positive(self.length, "Congestion's length"))
        _check_group(self.of)

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return _crowd_of(self.of, population, x).average(self._kernel, x)

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return _shared_by_pairs(self._kernel, x, population, self.of)

    def _kernel(self, gap: Tensor) -> Tensor:
        return 2 / (1 + dot(gap, gap) / live(self, "length") ** 2)


@dataclass(frozen=True, eq=False)
class Pairwise(Interaction):
    """F = E_y kernel(x - y), where `kernel` maps gaps (m, d) to costs (m,).

    A kernel that falls with distance repels; one that rises holds the crowd together. In a `Game`,
    `of` names the group that y belongs to; by default, one's own.

    >>> cohesion = Pairwise(lambda gap: gap.square().sum(-1))
    """

    kernel: Kernel
    of: str | None = None
    smooth = True  # averaged over a crowd, even a kernel with jumps is
    sees_velocities = False

    def __post_init__(self) -> None:
        _check_group(self.of)

    @property
    def name(self) -> str:
        return f"Pairwise({name_of(self.kernel)})"

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return _crowd_of(self.of, population, x).average(self._checked, x)

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return _shared_by_pairs(self._checked, x, population, self.of)

    def _checked(self, gap: Tensor) -> Tensor:
        return checked_output(self.kernel(gap), (len(gap),), gap, f"the kernel of {self.name}")


def _check_group(of: object) -> None:
    if not isinstance(of, str | None):
        raise ValueError(f"of must be the name of a group in the Game, not {of!r}")


def _crowd_of(group: str | None, population: Population, x: Tensor) -> Population:
    """Another group may have velocities where this one has none."""
    return population if group is None else population.of(group).leading(x.shape[-1])


def _shared_by_pairs(kernel: Kernel, x: Tensor, population: Population, of: str | None) -> Tensor:
    """The kernel's mean (n,) over a few partners. Within one's own group, points (n, d) in random
    order, each pair shares its cost.
    """
    own = population.of(of) is population
    others = x if own else _crowd_of(of, population, x).particles.to(x)
    rows = torch.arange(len(x), device=x.device)
    costs = [kernel(x - others[(rows - k - 1) % len(others)]) for k in range(PARTNERS)]
    return torch.stack(costs).mean(0) / (1 + own)
