"""Divergence estimators: ∇·v(x) = tr ∂v/∂x, for a field v that treats each row on its own."""

from tdcfm.divergence.estimators import (
    Divergence,
    Exact,
    Field,
    Gradient,
    Hutchinson,
    VarianceReduced,
    along_step,
)

__all__ = [
    "Divergence",
    "Exact",
    "Field",
    "Gradient",
    "Hutchinson",
    "VarianceReduced",
    "along_step",
]
