"""The contract for a loss, and sums of losses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tdcfm.losses.batch import Batch
from tdcfm.support.terms import Term


class Loss(Term, ABC):
    """A subclass supplies `__call__`, and names in `uses` the parts of a batch that it reads."""

    uses: tuple[str, ...] = ("bridges", "on_policy", "replay")

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """A scalar to minimise."""

    def _sum(self, terms: list[tuple[float, Any]]) -> "LossSum":
        return LossSum(tuple(weight for weight, _ in terms), tuple(term for _, term in terms))


@dataclass(frozen=True, eq=False)
class LossSum(Loss):
    """A weighted sum of losses."""

    weights: tuple[float, ...]
    parts: tuple[Loss, ...]

    def terms(self) -> list[tuple[float, Any]]:
        return list(zip(self.weights, self.parts, strict=True))

    def __call__(self, batch: Batch) -> Tensor:
        first, *others = (weight * part(batch) for weight, part in self.terms())
        total: Tensor = sum(others, first)
        return total
