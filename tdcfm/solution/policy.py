"""The functions that a solver finds."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from tdcfm.density.population import Population


class Policy(ABC):
    """Fields at points (n, d) of the policy's own dtype and device. `t` is always forward time."""

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype: ...

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    def to(self, device: torch.device | str) -> "Policy":
        """This policy on another device."""
        raise NotImplementedError(f"a {type(self).__name__} cannot change its device")

    @abstractmethod
    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        """f + sigma Z for a step from t onwards, or -f + sigma Z-hat for a step back from t."""

    @abstractmethod
    def velocity(self, t: float, x: Tensor) -> Tensor:
        """The noise-free flow with the same densities."""

    @abstractmethod
    def log_density(self, t: float, x: Tensor) -> Tensor:
        """Y + Y-hat, (n,)."""

    @abstractmethod
    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        """Y or Y-hat, (n,)."""

    @abstractmethod
    def population(self, t: float) -> Population | None:
        """The crowd that agents react to, if they do."""
