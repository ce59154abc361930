"""Square meshes on a line or in the plane. A field holds one value a node, in a flat array."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

NOTHING = -1e30  # the logarithm of zero, kept finite so that differences are never NaN
_SUBCELLS = 8  # a side, to average over a cell that an edge cuts


def alive(log_field: Array) -> Array:
    """Where a logarithm is that of something."""
    return log_field > NOTHING / 1e3


@dataclass(frozen=True, eq=False)
class Mesh:
    """`shape` nodes, `spacing` apart, the first of them at `low`."""

    low: tuple[float, ...]
    spacing: float
    shape: tuple[int, ...]

    @classmethod
    def over(cls, low: Array, high: Array, spacing: float) -> Mesh:
        """The smallest mesh that covers a box and shares its centre."""
        cells = np.maximum(np.ceil((high - low) / spacing - 1e-6), 2)
        first = (low + high - cells * spacing) / 2
        return cls(tuple(first.tolist()), float(spacing), tuple(int(n) + 1 for n in cells))

    @property
    def dim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def high(self) -> Array:
        return np.add(self.low, (np.array(self.shape) - 1) * self.spacing)

    @property
    def strides(self) -> list[int]:
        """How far apart neighbours along each axis lie in a field."""
        return [math.prod(self.shape[axis + 1 :]) for axis in range(self.dim)]

    @property
    def log_volume(self) -> float:
        """Of one cell."""
        return self.dim * math.log(self.spacing)

    @property
    def half_diagonal(self) -> float:
        """No point of a cell is further than this from all of its corners."""
        return self.spacing * math.sqrt(self.dim) / 2

    @cached_property
    def points(self) -> Tensor:
        """The nodes, (size, dim) in float64."""
        index = np.indices(self.shape).reshape(self.dim, -1).T
        return torch.from_numpy(np.ascontiguousarray(index * self.spacing + self.low))

    def nodes(self, dtype: torch.dtype) -> Tensor:
        """The nodes in float32 or float64; always the same tensor."""
        return self.points if dtype == torch.float64 else self._float32_points

    @cached_property
    def _float32_points(self) -> Tensor:
        return self.points.float()

    def subcells(self, nodes: Array) -> Array:
        """Points (n * m, dim) spread evenly over the cell of each of n nodes in turn."""
        steps = ((np.arange(_SUBCELLS) + 0.5) / _SUBCELLS - 0.5) * self.spacing
        offsets = np.array(list(itertools.product(steps, repeat=self.dim)))
        return (self.points.numpy()[nodes, None] + offsets).reshape(-1, self.dim)

    def corners(self, x: Array) -> tuple[Array, Array]:
        """The nodes round points (n, dim), and their multilinear weights: both (2**dim, n)."""
        nodes, weights = [np.zeros(len(x), np.intp)], [np.ones(len(x))]
        for axis, (count, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            place = (x[:, axis] - self.low[axis]) / self.spacing
            place = np.fmin(np.fmax(place, 0), count - 1)
            cell = np.minimum(place.astype(np.intp), count - 2)
            share, offset = place - cell, cell * stride
            nodes = [n + o for n, o in itertools.product(nodes, (offset, offset + stride))]
            weights = [w * s for w, s in itertools.product(weights, (1 - share, share))]
        return np.array(nodes), np.array(weights)

    def closest(self, x: Array) -> Array:
        """The node that is closest to each of points (n, dim)."""
        cells = (x - self.low) / self.spacing + 0.5
        place = np.fmin(np.fmax(cells, 0), self.shape).astype(np.intp)
        return np.ravel_multi_index(tuple(place.T), self.shape, mode="clip")

    def gradient(self, field: Array) -> Array:
        """(dim, size): central differences, which are one-sided next to a node without a value."""
        known = alive(field).reshape(self.shape)
        slopes = np.empty((self.dim, *self.shape), np.float32)
        for axis in range(self.dim):
            values, has = (np.moveaxis(a.reshape(self.shape), axis, 0) for a in (field, known))
            linked = has[1:] & has[:-1]
            rise = (values[1:] - values[:-1]) * linked
            total, count = np.zeros_like(values), np.zeros_like(values)
            for side in (slice(1, None), slice(None, -1)):
                total[side] += rise
                count[side] += linked
            slopes[axis] = np.moveaxis(total / (np.maximum(count, 1) * self.spacing), 0, axis)
        return slopes.reshape(self.dim, -1)

    def nearest_of(self, nodes: Array) -> Array:
        """For every node, the nearest of those marked in `nodes`."""
        from scipy.ndimage import distance_transform_edt

        if nodes.all():
            return np.arange(self.size)
        outside = ~nodes.reshape(self.shape)
        index = distance_transform_edt(outside, return_distances=False, return_indices=True)
        return np.ravel_multi_index(tuple(index), self.shape).ravel()

    def grown(self, nodes: Array, length: float) -> Array:
        """The marked nodes and all within `length` of them."""
        from scipy.ndimage import distance_transform_edt

        if not nodes.any():
            return nodes
        return distance_transform_edt(~nodes.reshape(self.shape)).ravel() * self.spacing <= length
