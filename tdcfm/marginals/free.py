"""Ends that the crowd need not meet: it pays for where it ends instead."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any

from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.marginals.conversion import as_marginal
from tdcfm.support.checks import (
    as_positive,
    check_arguments,
    checked_output,
    name_of,
    settle,
    signature_of,
)
from tdcfm.support.gradients import live


@dataclass(frozen=True, eq=False)
class TerminalCost:
    """A free end, at which each agent pays `fn(x)` nats: Ψ_T = exp(−fn).

    `fn` maps whole states (n, d) to costs (n,). If it needs a second argument, that is the final
    crowd, which each agent takes as given.

    >>> homing = TerminalCost(lambda x: 2 * (x - 3).square().sum(1))
    >>> spaced = TerminalCost(lambda x, population: population.log_density(x))
    """

    fn: Callable[..., Tensor]

    def __post_init__(self) -> None:
        arguments = "x, population" if self.uses_population else "x"
        check_arguments(self.fn, arguments, "what TerminalCost takes")
        if self.uses_population and next(iter(signature_of(self.fn).parameters)) == "t":
            raise ValueError(
                "a terminal cost is paid at the horizon, so it takes no time; give TerminalCost "
                "a function of (x), or of (x, population)"
            )

    @cached_property
    def uses_population(self) -> bool:
        """Whether `fn` needs the crowd."""
        try:
            parameters = signature_of(self.fn).parameters.values()
        except TypeError, ValueError:  # not a function, or one that does not say what it takes
            return False
        plain = (p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        return sum(p.default is Parameter.empty for p in plain) > 1

    def cost(self, x: Tensor, population: Any) -> Tensor:
        """The cost (n,) at points (n, d), checked."""
        paid = self.fn(x, population) if self.uses_population else self.fn(x)
        return checked_output(paid, (len(x),), x, f"TerminalCost({name_of(self.fn)})")


@dataclass(frozen=True, eq=False)
class Relaxed:
    """The crowd pays `weight` × KL(crowd ‖ `end`) in place of meeting `end`.

    Each agent then feels the cost weight × log(ρ / p), where p is the density of `end`.

    >>> from tdcfm import gaussian
    >>> Relaxed(gaussian([3, 0]), weight=5).weight
    5.0
    """

    end: Any
    weight: float

    def __post_init__(self) -> None:
        if isinstance(self.end, Relaxed | TerminalCost):
            raise ValueError("Relaxed takes a distribution or samples, not another free end")
        settle(self, end=as_marginal(self.end, "what Relaxed takes"))
        settle(self, weight=as_positive(self.weight, "Relaxed's weight"))
        if getattr(self.end, "atoms", None):
            raise ValueError(
                "a crowd is infinitely far from a few points in KL divergence, so they cannot be "
                "relaxed; spread them with tdcfm.samples(points, bandwidth=...)"
            )

    def cost(self, x: Tensor, population: Population) -> Tensor:
        """The cost (n,) at points (n, d), which is infinite where `end` has no mass."""
        x, crowd = x[:, : self.end.dim], population.leading(self.end.dim)
        paid: Tensor = live(self, "weight") * (crowd.log_density(x) - self.end.log_prob(x))
        return paid
