"""Ends that fill a region evenly."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.geometry.shape import Shape
from tdcfm.marginals.distributions import Marginal

_PROBES = 1 << 15  # points with which the region's size is measured
_LEAST_HITS = 16
_MOST_NUMBERS = 1 << 22  # drawn in one round


@dataclass(frozen=True, eq=False)
class Uniform(Marginal):
    """Uniform over what is inside `shape` and not inside `outside`. See `uniform`."""

    shape: Shape
    outside: Shape | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Shape) or not isinstance(self.outside, Shape | None):
            raise ValueError("uniform takes shapes, such as Box(low, high) or a loaded map")
        if self.outside is not None and self.outside.dim not in (None, self.dim):
            raise ValueError(f"the region has {self.dim} dimensions, outside {self.outside.dim}")
        low, high = self._bounds
        if self._holds(torch.stack([2 * low - high, 2 * high - low])).any():
            raise ValueError(
                "the region has no end: for the free part of a map, use uniform(~walls) or "
                "uniform(Box(low, high), outside=walls)"
            )
        _ = self._box

    @property
    def dim(self) -> int:
        return len(self._bounds[0])

    def sample(self, n: int) -> Tensor:
        low, high, share = self._box
        found, missing = [low.new_empty(0, self.dim)], n
        while missing > 0:
            tries = min(int(1.1 * missing / share) + 16, _MOST_NUMBERS // self.dim)
            x = low + (high - low) * torch.rand(tries, self.dim, dtype=torch.float64, device="cpu")
            found.append(x[self._holds(x)])
            missing -= len(found[-1])
        return torch.cat(found)[:n]

    def log_prob(self, x: Tensor) -> Tensor:
        low, high, share = self._box
        log_volume = float((high - low).log().sum()) + math.log(share)
        return x.new_full(x.shape[:-1], -log_volume).masked_fill(~self._holds(x), -math.inf)

    def _holds(self, x: Tensor) -> Tensor:
        inside = self.shape.contains(x)
        return inside if self.outside is None else inside & ~self.outside.contains(x)

    @property
    def _bounds(self) -> tuple[Tensor, Tensor]:
        if self.shape.bounds is None:
            raise ValueError("the region's extent is unknown: use shape & Box(low, high)")
        return self.shape.bounds

    @cached_property
    def _box(self) -> tuple[Tensor, Tensor, float]:
        """The box to draw from, and the share of it that the region fills."""
        low, high = self._bounds
        unit = torch.quasirandom.SobolEngine(self.dim, scramble=True, seed=0)
        probes = unit.draw(_PROBES, dtype=torch.float64).cpu()
        hits = int(self._holds(low + (high - low) * probes).sum())
        if hits < _LEAST_HITS:
            raise ValueError(
                f"(almost) nothing between {low.tolist()} and {high.tolist()} is inside the region "
                "and free: move the region off the walls, or give this end as samples"
            )
        return low, high, hits / _PROBES


def uniform(shape: Shape, outside: Shape | None = None) -> Uniform:
    """An end that is uniform over the part of `shape` that is not in `outside`, such as a map.

    >>> from tdcfm.geometry import Box
    >>> half = uniform(Box([0, 0], [2, 1]), outside=Box([1, -1], [3, 2]))
    >>> bool((half.sample(100) <= 1).all())
    True
    """
    return Uniform(shape, outside)
