"""Divergence estimators: ∇·v(x) = tr ∂v/∂x, for a field v that treats each row on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import vjp, vmap

Field = Callable[[Tensor], Tensor]


class Divergence(ABC):
    @abstractmethod
    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the field's values (n, d) and its divergence (n,) at x (n, d)."""


@dataclass(frozen=True, eq=False)
class Exact(Divergence):
    chunk: int | None = None

    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        values, pull_back = vjp(field, x)[:2]
        axes = torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        terms = vmap(lambda e: pull_back(e.expand_as(x))[0] @ e, chunk_size=self.chunk)(axes)
        return values, terms.sum(0)


@dataclass(frozen=True, eq=False)
class Hutchinson(Divergence):
    probes: int = 1
    kind: str = "rademacher"

    def __call__(self, field: Field, x: Tensor) -> tuple[Tensor, Tensor]:
        values, pull_back = vjp(field, x)[:2]
        probes = torch.randn(self.probes, *x.shape, dtype=x.dtype, device=x.device)
        if self.kind == "rademacher":
            probes = probes.sign()
        return values, vmap(lambda e: (pull_back(e)[0] * e).sum(1))(probes).mean(0)


def along_step(before: Tensor, after: Tensor, noise: Tensor, variance: float | Tensor) -> Tensor:
    """Estimate ∇·v from one step of a path: (v(X + δX) − v(X))·σδW / σ²δt."""
    return ((after - before) * noise).sum(-1) / variance
