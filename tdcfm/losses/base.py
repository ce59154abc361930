"""The contract for a loss, and sums of losses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from tdcfm.losses.batch import Batch
from tdcfm.support.terms import Term

PARTS = ("bridges", "on_policy", "replay")


class Loss(Term, ABC):
    """A subclass supplies `__call__`, and names in `uses` the parts of a batch that it reads."""

    uses: tuple[str, ...] = PARTS

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """A scalar to minimise."""

    def check(self) -> None:
        """Raise a ValueError for a term that training would otherwise ignore, wholly or in part."""
        for _, term in self.terms():
            name = type(term).__name__
            if isinstance(term.uses, str) or not term.uses or set(term.uses) - set(PARTS):
                raise ValueError(
                    f"{name}.uses is {term.uses!r}; make it a tuple of some of {PARTS}"
                )
            for held in (term, *vars(type(term)).values(), *vars(term).values()):
                weights = held.parameters() if isinstance(held, nn.Module) else [held]
                if any(isinstance(w, nn.Parameter) and w.requires_grad for w in weights):
                    raise ValueError(
                        f"{name} holds a Parameter, and only the net is trained: move it into "
                        "your ValueNet, or freeze it with requires_grad_(False)"
                    )

    def _sum(self, terms: list[tuple[float, Any]]) -> LossSum:
        return LossSum(tuple(weight for weight, _ in terms), tuple(term for _, term in terms))


def scalar_of(loss: Loss, batch: Batch) -> Tensor:
    """`loss(batch)`, checked."""
    value = loss(batch)
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(
            f"{type(loss).__name__} returned {got}; a loss must return one number as a tensor, "
            "such as the .mean() over the batch"
        )
    return value.reshape(())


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
