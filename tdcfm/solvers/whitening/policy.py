"""A policy that was found in whitened coordinates, in the user's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.solution.policy import Policy
from tdcfm.solvers.whitening.parts import LinearMap, MappedCrowd


@dataclass(frozen=True, eq=False)
class MappedPolicy(Policy):
    """`policy` acts on z, and `back` gives x = M z. The density's Jacobian goes to Y-hat."""

    policy: Policy
    back: LinearMap

    differentiable = property(lambda self: self.policy.differentiable)  # type: ignore
    takes_times = property(lambda self: self.policy.takes_times)  # type: ignore

    @property
    def dtype(self) -> torch.dtype:
        return self.policy.dtype

    @property
    def device(self) -> torch.device:
        return self.policy.device

    def to(self, device: torch.device | str) -> MappedPolicy:
        return replace(self, policy=self.policy.to(device))

    def check_starts(self, x: Tensor, backward: bool) -> None:
        with whitened_errors():
            self.policy.check_starts(self.back.inverse(x), backward)

    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        return self.back(self.policy.drift(t, self.back.inverse(x), backward))

    def velocity(self, t: float, x: Tensor) -> Tensor:
        return self.back(self.policy.velocity(t, self.back.inverse(x)))

    def log_density(self, t: float, x: Tensor) -> Tensor:
        return self.policy.log_density(t, self.back.inverse(x)) - self.back.log_volume

    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        value = self.policy.value(t, self.back.inverse(x), backward)
        return value - backward * self.back.log_volume

    def population(self, t: float) -> Population | None:
        crowd = self.policy.population(t)
        return crowd and MappedCrowd(crowd, self.back)


@contextmanager
def whitened_errors() -> Iterator[None]:
    """Say of an error's points that they are not in the user's coordinates."""
    try:
        yield
    except ValueError as error:
        if ", at (" in str(error) or "point (" in str(error):
            error.args = (f"{error} (coordinates are scaled to make the noise round)",)
        raise
