"""The functions that a solver finds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population


class Policy(ABC):
    """Fields at points (n, d) of the policy's own dtype and device. `t` is always forward time."""

    @property
    def differentiable(self) -> bool:
        """Whether autograd can follow the fields to x. If not, `Solution` takes differences."""
        return False

    @property
    def takes_times(self) -> bool:
        """Whether `t` may be a float64 tensor (n,). If not, `Solution` asks time by time."""
        return False

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype: ...

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    def to(self, device: torch.device | str) -> Policy:
        """This policy on another device."""
        raise NotImplementedError(f"a {type(self).__name__} cannot change its device")

    def check_starts(self, x: Tensor, backward: bool) -> None:  # noqa: B027
        """Refuse starts (n, d) from which the policy knows no way."""

    @abstractmethod
    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        """f + sigma Z for a step from t onwards, or -f + sigma Z-hat for a step back from t."""

    @abstractmethod
    def velocity(self, t: float, x: Tensor) -> Tensor:
        """The probability flow f + sigma (Z - Z-hat) / 2, which has the same densities."""

    @abstractmethod
    def log_density(self, t: float, x: Tensor) -> Tensor:
        """Y + Y-hat, (n,)."""

    @abstractmethod
    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        """Y or Y-hat, (n,)."""

    @abstractmethod
    def population(self, t: float) -> Population | None:
        """The crowd that agents react to, if they do."""


def by_group(keys: Tensor, compute: Callable[[Any, Tensor], Tensor]) -> Tensor:
    """`compute(key, rows)` for the rows that share each of `keys` (n,), in the rows' own order."""
    ordered, order = keys.sort()
    distinct, counts = ordered.unique_consecutive(return_counts=True)
    groups = zip(distinct.tolist(), order.split(counts.tolist()), strict=True)
    return torch.cat([compute(key, rows) for key, rows in groups])[order.argsort()]
