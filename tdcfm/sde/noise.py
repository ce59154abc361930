"""Noise that differs between axes: σ as a number for each axis, or as a matrix B."""

from typing import Any

import torch
from torch import Tensor

from tdcfm.support.checks import as_array, as_positive

RANK_TOLERANCE = 1e-7  # of the largest singular value, below which float32 would see only rounding


def as_sigma(sigma: Any) -> Any:
    """A function of t as it is, a positive float, or a tensor (d,) or (d, m)."""
    if callable(sigma):
        return sigma
    array = as_array(sigma, "sigma")
    if array.numel() == 1:
        return as_positive(sigma, "sigma")
    if array.ndim > 2 or not array.any() or (array.ndim == 1 and (array < 0).any()):
        raise ValueError(
            "sigma must be a positive number, one number for each axis (none negative), or a "
            "matrix of shape (d, m), and may not be all zero"
        )
    return array


def factorise(sigma: Tensor) -> tuple[float, Tensor | None]:
    """The noise's largest deviation s, and a matrix M (d, r) of full rank with s² M M' = B B'.

    M is None where B B' = s² I.

    >>> level, mixing = factorise(torch.tensor([[0.0], [2.0]]))
    >>> level, mixing.abs().tolist()
    (2.0, [[0.0], [1.0]])
    """
    if sigma.ndim == 1:
        values, axes = sigma, None
    else:
        axes, values, _ = torch.linalg.svd(sigma, full_matrices=False)
    level = float(values.max())
    if len(values) == len(sigma) and values.min() >= level * (1 - RANK_TOLERANCE):
        return level, None
    mixing = values.diag() if axes is None else axes * values
    return level, mixing[:, values > level * RANK_TOLERANCE] / level
