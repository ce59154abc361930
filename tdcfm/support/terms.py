"""Weighted sums, shared by interactions and losses."""

import numbers
from typing import Any, Self

from tdcfm.support.checks import as_number


class Term:
    """Something that adds and scales: `2 * a + b`."""

    def terms(self) -> list[tuple[float, Any]]:
        """The weights and the plain terms that make this up."""
        return [(1.0, self)]

    def _sum(self, terms: list[tuple[float, Any]]) -> Any:
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        if isinstance(other, numbers.Real) and other == 0:  # where `sum` starts
            return self
        if not isinstance(other, Term) or type(other._sum([])) is not type(self._sum([])):
            return NotImplemented
        total: Self = self._sum(self.terms() + other.terms())
        return total

    def __mul__(self, factor: float) -> Self:
        scale = as_number(factor, f"the weight of {type(self).__name__}")
        total: Self = self._sum([(scale * w, term) for w, term in self.terms() if scale])
        return total

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: Self) -> Self:
        return self + -other

    __radd__, __rmul__ = __add__, __mul__
