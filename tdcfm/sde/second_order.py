"""Bodies with momentum: the underdamped Langevin equation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tdcfm.density.population import Population
from tdcfm.sde.dynamics import Dynamics
from tdcfm.sde.noise import as_sigma
from tdcfm.support.checks import (
    MAX_DIM,
    as_count,
    as_positive,
    check_arguments,
    checked_output,
    settle,
)
from tdcfm.support.gradients import live
from tdcfm.support.times import Time, at_times, batched


@dataclass(frozen=True, eq=False)
class SecondOrder(Dynamics):
    """dP = V dt and dV = (force(t, P) − drag V) dt + sigma (Z dt + dW), in `dim` dimensions.

    The state is (position, velocity). `force` maps a time and positions (n, dim) to accelerations,
    and `sigma` is as for `Brownian`, on the velocities.

    >>> SecondOrder(1, drag=0.5).drift(0.0, torch.tensor([[0.0, 2.0]]), None)
    tensor([[ 2., -1.]])
    """

    dim: int
    sigma: Any = 1.0
    drag: float = 0.0
    force: Callable[[float, Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        settle(self, dim=as_count(self.dim, "SecondOrder's dim", most=MAX_DIM // 2))
        settle(self, sigma=as_sigma(self.sigma))
        settle(self, drag=as_positive(self.drag, "drag", or_zero=True))
        if self.force is not None:
            check_arguments(self.force, "t, positions", "the force of SecondOrder")
        if isinstance(self.sigma, Tensor) and len(self.sigma) != self.dim:
            raise ValueError(
                f"sigma has {len(self.sigma)} rows, and SecondOrder's velocities {self.dim} "
                "coordinates; give it one row for each"
            )

    @batched
    def drift(self, t: Time, x: Tensor, population: Population) -> Tensor:
        position, velocity = x[..., : self.dim], x[..., self.dim :]
        acceleration = velocity * -live(self, "drag")
        if self.force is not None:
            pushed = at_times(self.force, t, position.contiguous())
            acceleration = acceleration + checked_output(
                pushed, position.shape, position, "the force of SecondOrder"
            )
        return torch.cat([velocity, acceleration], -1)

    @property
    def positions(self) -> int:
        return self.dim

    @cached_property
    def mixing(self) -> Tensor:
        own = self._factors[1] if self._factors else None
        own = torch.eye(self.dim, dtype=torch.float64, device="cpu") if own is None else own
        return pad(own, (0, 0, self.dim, 0))

    @property
    def uses_population(self) -> bool:
        return type(self).drift is not SecondOrder.drift
