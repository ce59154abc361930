"""Maps: shapes that block everything but a bounded free area."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdcfm.geometry.polygon import Outlined, Polygon
from tdcfm.support.checks import as_number, as_point, as_positive, settle

MAX_CELLS = 8192**2


def check_cells(width: int, height: int) -> None:
    """Refuse a map with more cells than the limit."""
    if width * height > MAX_CELLS:
        raise ValueError(
            f"{width} x {height} cells are more than the limit of {MAX_CELLS:,}: "
            "crop the map or lower its resolution"
        )


class Map(Outlined):
    """What is blocked on a map. Everything outside the map is blocked too."""


@dataclass(frozen=True, eq=False)
class FloorPlan(Map):
    """Everything but the `walkable` polygons, which must not overlap.

    >>> room = FloorPlan([Polygon([(0, 0), (4, 0), (4, 3), (0, 3)])])
    >>> room.distance(torch.tensor([[1.0, 1.5], [6.0, 1.5]]))
    tensor([ 1., -2.])
    """

    walkable: Sequence[Polygon]

    def __post_init__(self) -> None:
        settle(self, walkable=tuple(self.walkable))
        if not self.walkable or not all(isinstance(part, Polygon) for part in self.walkable):
            raise ValueError("walkable must be a list of at least one Polygon")
        if not self._area.is_valid:
            raise ValueError("the walkable polygons overlap or share an edge: merge them first")

    @cached_property
    def edges(self) -> Tensor:
        edges = torch.cat([part.edges for part in self.walkable])
        return torch.cat([edges[:, :2] + edges[:, 2:], -edges[:, 2:]], -1)

    def _encloses(self, points: Tensor) -> Tensor:
        import shapely

        shapely.prepare(self._area)
        return ~torch.from_numpy(shapely.contains_xy(self._area, points.numpy()))

    @cached_property
    def _area(self) -> Any:
        import shapely

        return shapely.MultiPolygon([part.geometry for part in self.walkable])


@dataclass(frozen=True, eq=False)
class OccupancyMap(Map):
    """Square cells of side `resolution`, of which `blocked[i, j]` is the i-th along x.

    Cell (0, 0) has its lowest corner at `origin`, about which the map is turned anticlockwise
    by `yaw` radians.

    >>> corridor = OccupancyMap([[False], [False], [True]], resolution=2.0)
    >>> corridor.distance(torch.tensor([[3.5, 1.0], [4.5, 1.0]]))
    tensor([ 0.5000, -0.5000])
    """

    blocked: Any
    resolution: float = 1.0
    origin: Sequence[float] = (0.0, 0.0)
    yaw: float = 0.0

    def __post_init__(self) -> None:
        cells = np.asarray(self.blocked)
        if cells.ndim != 2:
            raise ValueError(f"blocked must be a 2-D array, not of shape {cells.shape}")
        check_cells(*cells.shape)
        blocked = torch.from_numpy(cells.astype(bool)).contiguous()
        settle(
            self,
            blocked=blocked,
            resolution=as_positive(self.resolution, "a map's resolution"),
            origin=tuple(as_point(self.origin, "a map's origin").tolist()),
            yaw=as_number(self.yaw, "a map's yaw"),
        )
        if blocked.all():
            raise ValueError("every cell of the map is blocked: check its colours and thresholds")
        if len(self.origin) != 2:
            raise ValueError(f"a map's origin must be (x, y), not {self.origin}")

    @cached_property
    def edges(self) -> Tensor:
        cells = self._rimmed.numpy().view(np.int8)
        along_y = _straight_runs(cells[:-1] - cells[1:], 1)
        along_x = _straight_runs(cells[:, 1:] - cells[:, :-1], 0)[:, [1, 0, 3, 2]]
        edges = torch.from_numpy(np.concatenate([along_y, along_x]).astype(float, order="C"))
        starts = edges[:, :2] @ self._axes + edges.new_tensor(self.origin)
        return torch.cat([starts, edges[:, 2:] @ self._axes], -1)

    def _encloses(self, points: Tensor) -> Tensor:
        place = (points - points.new_tensor(self.origin)) @ self._axes.T / self.resolution**2
        i, j = (
            (along.nan_to_num(-1.0) + 1).clamp(0, size - 1).long()
            for along, size in zip(place.unbind(-1), self._rimmed.shape, strict=True)
        )
        return self._rimmed[i, j]

    @cached_property
    def _rimmed(self) -> Tensor:
        return torch.nn.functional.pad(self.blocked, (1, 1, 1, 1), value=True)

    @cached_property
    def _axes(self) -> Tensor:
        cos, sin = self.resolution * math.cos(self.yaw), self.resolution * math.sin(self.yaw)
        return torch.tensor([[cos, sin], [-sin, cos]], dtype=torch.float64, device="cpu")


def _straight_runs(sense: np.ndarray, axis: int) -> np.ndarray:
    """Join cell sides (1 or -1: their direction; 0: none) along `axis` into edges."""
    edges = []
    for direction in (1, -1):
        change = np.diff(sense == direction, axis=axis)
        places = np.unravel_index(np.flatnonzero(change), change.shape)
        line, along = places[1 - axis], places[axis]
        order = np.lexsort((along, line))  # the rim closes every run, so its two ends pair up
        line, (first, last) = line[order][::2], along[order].reshape(-1, 2).T
        start = first if direction == 1 else last
        edges.append(np.stack([line, start, 0 * line, direction * (last - first)], -1))
    return np.concatenate(edges)
