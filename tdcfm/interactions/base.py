"""The running cost that an agent pays, and sums of such costs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.support.checks import check_arguments, checked_output, name_of
from tdcfm.support.terms import Term
from tdcfm.support.times import Time, at_times, batched


class Interaction(Term, ABC):
    """A subclass supplies `cost`. Interactions add and scale: `2 * a + b`."""

    #: False spares the solver the mean-field iteration.
    uses_population = True
    #: True promises that autograd gives the cost's whole gradient, which makes training sharper.
    smooth = False
    #: With `SecondOrder`, False gives `cost` the positions alone, of the points and of the crowd.
    sees_velocities = True

    @abstractmethod
    def cost(self, t: float, x: Tensor, population: Population) -> Tensor:
        """F (n,), in nats per unit time, at points (n, d)."""

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        """What a crowd at points (n, d) pays (n,) in `Solution.cost`; by default, `cost`.

        For a cost that reads the crowd, its mean should be the functional whose first variation
        is F: the equilibrium of such a potential game minimises it.
        """
        return self.cost(t, x, population)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "cost" in vars(cls) and "potential" not in vars(cls):  # the parent's no longer fits
            cls.potential = Interaction.potential  # type: ignore[method-assign]

    @property
    def name(self) -> str:
        """How errors refer to this term."""
        return type(self).__name__

    def _sum(self, terms: list[tuple[float, Any]]) -> Sum:
        return Sum.of(terms)


@dataclass(frozen=True, eq=False)
class Sum(Interaction):
    """A weighted sum, which checks what each of its parts returns."""

    weights: tuple[float, ...] = ()
    parts: tuple[Interaction, ...] = ()

    @classmethod
    def of(cls, terms: list[tuple[float, Any]]) -> Sum:
        """The sum of pairs of a weight and a part."""
        return cls(tuple(weight for weight, _ in terms), tuple(term for _, term in terms))

    def terms(self) -> list[tuple[float, Any]]:
        return list(zip(self.weights, self.parts, strict=True))

    @batched
    def cost(self, t: Time, x: Tensor, population: Any) -> Tensor:
        total = torch.zeros_like(x[..., 0])
        for weight, part in self.terms():
            cost = at_times(part.cost, t, x, population)
            total = total + weight * checked_output(cost, total.shape, x, f"the cost {part.name}")
        return total


@dataclass(frozen=True, eq=False)
class StateCost(Interaction):
    """F = fn(t, x), which maps a time and points (n, d) to costs (n,). It may jump.

    With `SecondOrder` the points are positions, unless `sees_velocities` asks for whole states.

    >>> uphill = StateCost(lambda t, x: 5.0 * (x[:, 1] > 0))
    """

    fn: Callable[[float, Tensor], Tensor]
    sees_velocities: bool = False
    uses_population = False

    def __post_init__(self) -> None:
        check_arguments(self.fn, "t, x", "what StateCost takes")

    @property
    def name(self) -> str:
        return f"StateCost({name_of(self.fn)})"

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return at_times(self.fn, t, x)


@dataclass(frozen=True, eq=False)
class ReversedInteraction(Interaction):
    """`forward` seen on the clock s = horizon - t."""

    forward: Interaction
    horizon: float

    uses_population = property(lambda self: self.forward.uses_population)  # type: ignore
    smooth = property(lambda self: self.forward.smooth)  # type: ignore
    sees_velocities = property(lambda self: self.forward.sees_velocities)  # type: ignore

    @property
    def name(self) -> str:
        return self.forward.name

    @batched
    def cost(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return at_times(self.forward.cost, self.horizon - t, x, population)

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return self.forward.potential(self.horizon - t, x, population)


@dataclass(frozen=True, eq=False)
class OnPositions(Interaction):
    """`term`, shown only the first `positions` coordinates of the points and of the crowd."""

    term: Interaction
    positions: int

    uses_population = property(lambda self: self.term.uses_population)  # type: ignore
    smooth = property(lambda self: self.term.smooth)  # type: ignore

    @property
    def name(self) -> str:
        return self.term.name

    @batched
    def cost(self, t: Time, x: Tensor, population: Any) -> Tensor:
        return at_times(self.term.cost, t, *self._seen(x, population))

    def potential(self, t: float, x: Tensor, population: Population) -> Tensor:
        return self.term.potential(t, *self._seen(x, population))

    def _seen(self, x: Tensor, population: Any) -> tuple[Tensor, Any]:
        return x[..., : self.positions], population and population.leading(self.positions)
