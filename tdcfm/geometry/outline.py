"""The nearest of many line segments, exactly, at a cost that hardly grows with their number."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_CHUNK = 1 << 16  # points, or pairs of a cell and an edge, that are handled at once
_MOST_SPLITS = 10  # the index has at most 2**10 cells a side
_WIDENING = 16.0  # of the next index, which serves the points that lie outside this one


def offsets(x: Tensor, y: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """The vector to (x, y) from the nearest point of each edge (..., 4): start, then direction."""
    x0, y0, dx, dy = edges.unbind(-1)
    x, y = x - x0, y - y0
    along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clamp(0, 1)
    return x - along * dx, y - along * dy


@dataclass(frozen=True, eq=False)
class EdgeIndex:
    """A square of cells round `edges` (e, 4), each listing the edges that can be nearest in it."""

    edges: Tensor
    width: float = 1.25  # of the square, over the edges' extent

    def nearest(self, points: Tensor) -> Tensor:
        """The row of the edge that is nearest to each of `points` (n, 2), float64 on the CPU."""
        low, side = self._square
        place = ((points - low) / side).nan_to_num(0.5, 0.5, 0.5)
        found = torch.cat(
            [self._look_up(*pair) for pair in zip(points.split(_CHUNK), place.split(_CHUNK))]
        )
        outside = ((place < 0) | (place > 1)).any(-1)
        if self.width < 1e9 and outside.any():
            found[outside] = self._wider.nearest(points[outside])
        return found

    def _look_up(self, points: Tensor, place: Tensor) -> Tensor:
        cells, first, counts, listed = self._lists
        i, j = (place * cells).clamp(0, cells - 1).long().unbind(-1)
        cell = i * cells + j
        count = counts[cell]
        owner = torch.repeat_interleave(count)
        skip = first[cell] - (count.cumsum(0) - count)
        edge = listed[skip[owner] + torch.arange(len(owner), device="cpu")]
        x, y = offsets(*points.index_select(0, owner).unbind(-1), self.edges.index_select(0, edge))
        return edge[_least_of_each((x * x + y * y).nan_to_num(), owner, len(points))]

    @cached_property
    def _wider(self) -> "EdgeIndex":
        return EdgeIndex(self.edges, self.width * _WIDENING)

    @cached_property
    def _square(self) -> tuple[Tensor, float]:
        ends = torch.cat([self.edges[:, :2], self.edges[:, :2] + self.edges[:, 2:]])
        low, high = ends.aminmax(dim=0)
        side = self.width * float((high - low).max())
        return (low + high - side) / 2, side

    @cached_property
    def _lists(self) -> tuple[int, Tensor, Tensor, Tensor]:
        """Cells a side; where each cell's list starts; its length; all lists end to end."""
        low, side = self._square
        edge = torch.arange(len(self.edges), device="cpu")
        cell, cells = torch.zeros_like(edge), 1
        wanted = math.ceil(math.log2(len(edge)) / 2) + (3 if self.width < _WIDENING else 1)
        for _ in range(min(wanted, _MOST_SPLITS)):
            i, j, cells = 2 * (cell // cells), 2 * (cell % cells), 2 * cells
            kept = []
            for di, dj in ((0, 0), (0, 1), (1, 0), (1, 1)):
                x, y = ((k.double() + 0.5) * side / cells for k in (i + di, j + dj))
                x, y = offsets(x + low[0], y + low[1], self.edges.index_select(0, edge))
                keep = _can_be_nearest(x, y, cell, cells**2 // 4, side / cells / 2)
                kept.append((((i + di) * cells + j + dj)[keep], edge[keep]))
            cell, edge = (torch.cat(parts) for parts in zip(*kept))
        counts = torch.bincount(cell, minlength=cells**2)
        return cells, counts.cumsum(0) - counts, counts, edge[cell.argsort(stable=True)]


def _least_of_each(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """The position of the least value in each group."""
    least = values.new_full((groups,), math.inf).scatter_reduce_(0, group, values, "amin")
    (ties,) = (values == least[group]).nonzero(as_tuple=True)
    return ties.new_zeros(groups).scatter_reduce_(0, group[ties], ties, "amax")


def _can_be_nearest(x: Tensor, y: Tensor, cell: Tensor, cells: int, half: float) -> Tensor:
    """Which edges, at offsets (x, y) from their cells' centres, may be nearest in that cell.

    The distance to an edge is convex, so it lies above its tangent plane. Where that plane
    exceeds the distance to the centre's nearest point at all four corners, it does so throughout.
    """
    distance = (x * x + y * y).sqrt()
    best = _least_of_each(distance, cell, cells)[cell]
    best_x, best_y = x[best], y[best]
    scale = 1 / distance.clamp_min(1e-9 * half)
    keep = torch.zeros_like(cell, dtype=torch.bool)
    for dx, dy in ((-half, -half), (-half, half), (half, -half), (half, half)):
        tangent = distance + (x * dx + y * dy) * scale
        keep |= tangent <= ((best_x + dx) ** 2 + (best_y + dy) ** 2).sqrt() + 1e-6 * half
    return keep
