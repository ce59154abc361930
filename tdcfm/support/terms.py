"""Weighted sums, shared by interactions and losses."""

import numbers
from collections.abc import Sequence
from typing import Any, Self, cast

from tdcfm.support.checks import as_number
from tdcfm.support.gradients import needs_gradient, stacked, track, tracked


class Term:
    """Something that adds and scales: `2 * a + b`."""

    def terms(self) -> list[tuple[float, Any]]:
        """The weights and the plain terms that make this up."""
        return [(1.0, self)]

    def tracked_terms(self) -> list[tuple[Any, Any]]:
        """`terms`, with a tensor for each weight that carries a gradient."""
        weights, parts = ([pair[side] for pair in self.terms()] for side in (0, 1))
        return list(zip(tracked(self).get("weights", weights), parts, strict=True))

    def _sum(self, terms: list[tuple[float, Any]]) -> Any:
        raise NotImplementedError

    def combine(self, terms: list[tuple[Any, Any]]) -> Any:
        """The sum of `terms`, which are of this one's kind. Their weights may be tensors."""
        whole = self._sum([(as_number(weight, "a weight"), term) for weight, term in terms])
        track(whole, "weights", [weight for weight, _ in terms])
        return whole

    def __add__(self, other: Any) -> Self:
        if isinstance(other, numbers.Real) and other == 0:  # where `sum` starts
            return self
        if not isinstance(other, Term) or type(other._sum([])) is not type(self._sum([])):
            return NotImplemented
        return total([self, cast(Self, other)])

    def __mul__(self, factor: Any) -> Self:
        scale: Any = as_number(factor, f"the weight of {type(self).__name__}")
        if needs_gradient(factor):
            scale = stacked(factor).squeeze()
        elif scale == 0:
            return self.combine([])
        return self.combine([(scale * weight, term) for weight, term in self.tracked_terms()])

    def __truediv__(self, divisor: Any) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: Self) -> Self:
        return self + -other

    __radd__, __rmul__ = __add__, __mul__


def total[Kind: Term](terms: Sequence[Kind]) -> Kind:
    """The sum of terms of one kind. Added one by one, the earlier ones are copied each time."""
    whole: Kind
    if any("weights" in tracked(term) for term in terms):
        whole = terms[0].combine([pair for term in terms for pair in term.tracked_terms()])
    else:  # their weights are checked already
        whole = terms[0]._sum([pair for term in terms for pair in term.terms()])
    return whole
