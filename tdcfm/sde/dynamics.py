"""The uncontrolled motion dX = f(t, X, population) dt + sigma dW."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.sde.noise import as_sigma, factorise
from tdcfm.support.checks import as_array, as_point, check_arguments, settle
from tdcfm.support.gradients import live
from tdcfm.support.times import Time, at_times, batched

Sigma = Any  # a number, a function of t, a number for each axis, or a matrix


class Dynamics(ABC):
    """A subclass supplies `drift`, and sets `sigma` as `Brownian` takes it."""

    sigma: Sigma = 1.0

    @abstractmethod
    def drift(self, t: float, x: Tensor, population: Population) -> Tensor:
        """The base drift f (n, d) at points (n, d)."""

    def noise(self, t: float) -> float:
        """sigma(t); for a matrix B, its largest singular value."""
        if self._factors:
            return self._factors[0]
        try:
            return float(_level_at(self.sigma, t) if callable(self.sigma) else self.sigma)
        except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
            raise ValueError(
                "a sigma that is a function must take t alone and return one number: noise that "
                "depends on x cannot be solved for, and a matrix must be constant and given as "
                f"it is ({error})"
            ) from error

    @property
    def mixing(self) -> Tensor | None:
        """M (d, r), of full rank, where the noise is `noise(t)` M dW. None stands for I."""
        return self._factors[1] if self._factors else None

    @property
    def positions(self) -> int | None:
        """How many coordinates are positions, if as many velocities follow them."""
        return None

    @cached_property
    def _factors(self) -> tuple[float, Tensor | None] | None:
        sigma = as_sigma(self.sigma)
        return factorise(sigma) if isinstance(sigma, Tensor) else None

    @property
    def has_drift(self) -> bool:
        """False only if f is known to be zero."""
        return True

    @property
    def uses_population(self) -> bool:
        """False spares the solver the mean-field iteration."""
        return True


def _level_at(schedule: Callable[[Any], Any], t: float) -> Any:
    try:
        return schedule(t)
    except TypeError:  # written with torch functions, which refuse a float
        return schedule(torch.tensor(t, dtype=torch.float64))


@dataclass(frozen=True, eq=False, init=False)
class Brownian(Dynamics):
    """dX = drift(t, X) dt + sigma (Z dt + dW). The base drift is optional.

    `sigma` is a number, a function of t, one number for each axis, or a (d, m) matrix of any rank.

    >>> Brownian(sigma=lambda t: 1 + t, drift=lambda t, x: -x).noise(0.5)
    1.5
    """

    sigma: Sigma = 1.0
    field: Callable[..., Tensor] | None = None

    def __init__(
        self,
        sigma: Sigma = 1.0,
        drift: Callable[..., Tensor] | None = None,
        *,
        field: Callable[..., Tensor] | None = None,
    ) -> None:
        # The method `drift` owns that name, so the function is kept, and copied, as `field`.
        field = field if drift is None else drift
        if field is not None and type(self) in (Brownian, MeanField):
            needed = "t, x, population" if isinstance(self, MeanField) else "t, x"
            check_arguments(field, needed, f"the drift of {type(self).__name__}")
        settle(self, sigma=as_sigma(sigma), field=field)

    @batched
    def drift(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return torch.zeros_like(x) if self.field is None else at_times(self.field, t, x)

    @property
    def has_drift(self) -> bool:
        return self.field is not None or type(self).drift is not Brownian.drift

    @property
    def uses_population(self) -> bool:
        return type(self).drift is not Brownian.drift


@dataclass(frozen=True, eq=False, init=False)
class MeanField(Brownian):
    """Like `Brownian`, with a drift that sees the crowd: `drift(t, x, population)`.

    >>> flock = MeanField(drift=lambda t, x, population: population.particles.mean(0) - x)
    """

    @batched
    def drift(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return torch.zeros_like(x) if self.field is None else at_times(self.field, t, x, population)


@dataclass(frozen=True, eq=False)
class LinearDrift:
    """f(t, x) = matrix x + offset, as a part that can be saved. A number scales every axis.

    >>> LinearDrift(-2.0, offset=[1, 0])(0.0, torch.ones(1, 2))
    tensor([[-1., -2.]])
    """

    matrix: Any = 0.0
    offset: Any = 0.0

    def __post_init__(self) -> None:
        matrix = as_array(self.matrix, "a LinearDrift's matrix")
        if matrix.ndim and matrix.shape != (len(matrix), len(matrix)):
            raise ValueError("a LinearDrift's matrix must be one number or a square matrix")
        settle(self, matrix=matrix, offset=as_point(self.offset, "a LinearDrift's offset"))

    @batched
    def __call__(self, t: Time, x: Tensor) -> Tensor:
        if {len(self.offset), self.matrix.ndim and len(self.matrix)} - {0, 1, x.shape[-1]}:
            raise ValueError(f"this LinearDrift does not fit points of dimension {x.shape[-1]}")
        matrix = live(self, "matrix").to(x)
        return (x @ matrix.T if matrix.ndim else x * matrix) + live(self, "offset").to(x)


@dataclass(frozen=True, eq=False)
class ReversedDynamics(Dynamics):
    """`forward` seen on the clock s = horizon - t, where its drift points the other way."""

    forward: Dynamics
    horizon: float

    @batched
    def drift(self, t: Time, x: Tensor, population: Population) -> Tensor:
        return -at_times(self.forward.drift, self.horizon - t, x, population)

    def noise(self, t: float) -> float:
        return self.forward.noise(self.horizon - t)

    @property
    def mixing(self) -> Tensor | None:
        return self.forward.mixing

    @property
    def positions(self) -> int | None:
        return self.forward.positions

    @property
    def has_drift(self) -> bool:
        return self.forward.has_drift

    @property
    def uses_population(self) -> bool:
        return self.forward.uses_population
