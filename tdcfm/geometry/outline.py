"""The nearest of many line segments, exactly, at a cost that hardly grows with their number.

It answers tens of times as fast as shapely's STRtree (`benchmarks/libraries.py`).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CHUNK = 1 << 14  # points that are handled at once
_FEWEST_SPLITS, _MOST_SPLITS = 7, 10  # an index near the edges has 2**7 to 2**10 cells a side
_TIGHT = 1.25  # width of the first index, which is the finest
_NEAR = 32.0  # widths up to which an index is fine; further out, few points are asked about
_WIDENING = 4.0  # of the next index, which serves the points that lie outside this one


def offsets(x: Any, y: Any, edges: Any) -> tuple[Any, Any]:
    """The vector to (x, y) from the nearest point of each edge (..., 4): start, then direction."""
    x0, y0, dx, dy = (edges[..., k] for k in range(4))  # of arrays or tensors
    x, y = x - x0, y - y0
    along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clip(0, 1)
    return x - along * dx, y - along * dy


@dataclass(frozen=True, eq=False)
class EdgeIndex:
    """A square of cells round `edges` (e, 4), each listing the edges that can be nearest in it."""

    edges: Array
    width: float = _TIGHT  # of the square, over the edges' extent

    def nearest(self, points: Array) -> Array:
        """The row of the edge that is nearest to each of `points` (n, 2)."""
        low, side = self._square
        place = (points - low) / side
        place[~np.isfinite(place)] = 0.5
        outside = np.maximum(*abs(place - 0.5).T) > 0.5
        if self.width >= 1e9 or not outside.any():
            return self._in_chunks(points, place)
        found, inside = np.empty(len(points), np.intp), ~outside
        found[inside] = self._in_chunks(points.compress(inside, 0), place.compress(inside, 0))
        found[outside] = self._wider.nearest(points.compress(outside, 0))
        return found

    def _in_chunks(self, points: Array, place: Array) -> Array:
        found = np.empty(len(points), np.intp)
        for first in range(0, len(points), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            found[chunk] = self._look_up(points[chunk], place[chunk])
        return found

    def _look_up(self, points: Array, place: Array) -> Array:
        cells, first, counts, listed = self._lists
        i, j = (place * cells).clip(0, cells - 1).astype(np.intp).T
        cell = i * cells + j
        count = counts[cell]
        begins = count.cumsum() - count
        skip = (first[cell] - begins).repeat(count)
        edge = listed[skip + np.arange(len(skip))]
        x, y = points.T.repeat(count, 1)
        x, y = offsets(x, y, self.edges.take(edge, 0))
        return edge[_least_of_each(x * x + y * y, np.arange(len(cell)).repeat(count), len(cell))]

    @cached_property
    def _wider(self) -> EdgeIndex:
        return EdgeIndex(self.edges, self.width * _WIDENING)

    @cached_property
    def _square(self) -> tuple[Array, float]:
        ends = np.concatenate([self.edges[:, :2], self.edges[:, :2] + self.edges[:, 2:]])
        low, high = ends.min(0), ends.max(0)
        side = self.width * float((high - low).max())
        return (low + high - side) / 2, side

    @cached_property
    def _lists(self) -> tuple[int, Array, Array, Array]:
        """Cells a side; where each cell's list starts; its length; all lists end to end."""
        low, side = self._square
        edge = np.arange(len(self.edges))
        cell, cells = np.zeros_like(edge), 1
        wanted = math.ceil(math.log2(len(edge)) / 2) + (3 if self.width == _TIGHT else 1)
        wanted = max(wanted, _FEWEST_SPLITS if self.width < _NEAR else 0)
        for _ in range(min(wanted, _MOST_SPLITS)):
            i, j, cells = 2 * (cell // cells), 2 * (cell % cells), 2 * cells
            kept = []
            for di, dj in ((0, 0), (0, 1), (1, 0), (1, 1)):
                x, y = ((k + 0.5) * side / cells for k in (i + di, j + dj))
                x, y = offsets(x + low[0], y + low[1], self.edges.take(edge, 0))
                keep = _can_be_nearest(x, y, cell, cells**2 // 4, side / cells / 2)
                kept.append((((i + di) * cells + j + dj)[keep], edge[keep]))
            cell, edge = (np.concatenate(parts) for parts in zip(*kept, strict=True))
        counts = np.bincount(cell, minlength=cells**2)
        return cells, counts.cumsum(0) - counts, counts, edge[cell.argsort(kind="stable")]


def _least_of_each(values: Array, group: Array, groups: int) -> Array:
    """The position of the least value in each group."""
    least, found = np.full(groups, np.inf), np.empty(groups, np.intp)
    np.minimum.at(least, group, np.fmin(values, np.inf))
    (ties,) = (~(values > least[group])).nonzero()
    found[group[ties]] = ties
    return found


def _can_be_nearest(x: Array, y: Array, cell: Array, cells: int, half: float) -> Array:
    """Which edges, at offsets (x, y) from their cells' centres, may be nearest in that cell.

    The distance to an edge is convex, so it lies above its tangent plane. Where that plane
    exceeds the distance to the centre's nearest point at all four corners, it does so throughout.
    """
    distance = np.sqrt(x * x + y * y)
    best = _least_of_each(distance, cell, cells)[cell]
    best_x, best_y = x[best], y[best]
    scale = 1 / np.maximum(distance, 1e-9 * half)
    keep = np.zeros(len(cell), bool)
    for dx, dy in ((-half, -half), (-half, half), (half, -half), (half, half)):
        tangent = distance + (x * dx + y * dy) * scale
        keep |= tangent <= np.sqrt((best_x + dx) ** 2 + (best_y + dy) ** 2) + 1e-6 * half
    return keep
