"""Polygons in the plane."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.geometry.outline import EdgeIndex, offsets
from tdcfm.geometry.shape import Shape
from tdcfm.support.checks import as_array, settle
from tdcfm.support.gradients import needs_gradient

_FEW_EDGES = 12  # up to here every edge is tried, in torch alone: tracers cannot follow the index


class Outlined(Shape):
    """A planar shape that is bounded by line segments."""

    exact = True

    @property
    @abstractmethod
    def edges(self) -> Tensor:
        """The outline, (e, 4) in float64: each edge's start, then its direction and length."""

    @abstractmethod
    def _encloses(self, points: Tensor) -> Tensor:
        """Which of `points` (n, 2), float64 on the CPU, are inside."""

    @property
    def dim(self) -> int:
        return 2

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.edges[:, :2].amin(0), self.edges[:, :2].amax(0)

    def distance(self, x: Tensor) -> Tensor:
        across, up, sign, _ = self._measure(x)
        return (sign * _length(across, up)).to(x)

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        across, up, sign, edge = self._measure(x)
        length = _length(across, up)
        # On the outline itself the offset has no direction; the outside is to the edge's right.
        on_edge = length <= self._rounding
        across = torch.where(on_edge, edge[..., 3], sign * across)
        up = torch.where(on_edge, -edge[..., 2], sign * up)
        normal = torch.stack([across, up], -1) / _length(across, up)[..., None]
        return (sign * length).to(x), normal.to(x)

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Both parts of the offset from the outline, the distance's sign and the nearest edge."""
        if x.shape[-1:] != (2,):
            raise ValueError(f"a planar shape takes points of shape (..., 2), not {tuple(x.shape)}")
        # Maps may lie far from their origin, where float32 would lose the offsets.
        shaped = x.to("cpu", torch.float64)
        rows, inside = self._locate(shaped.detach().reshape(-1, 2))
        edge = self.edges.index_select(0, rows).reshape(*x.shape[:-1], 4)
        across, up = offsets(shaped[..., 0], shaped[..., 1], edge)
        return across, up, 1 - 2 * inside.reshape(x.shape[:-1]).double(), edge

    def _locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._index.nearest(points.numpy())), self._encloses(points)

    @cached_property
    def _rounding(self) -> float:
        return 1e-12 * float(self.edges.abs().max())

    @cached_property
    def _index(self) -> EdgeIndex:
        return EdgeIndex(self.edges.numpy())


def _length(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y + 1e-300).sqrt()  # never exactly 0, so that its gradient is finite


@dataclass(frozen=True, eq=False)
class Polygon(Outlined):
    """The inside of `vertices` (n, 2), less the inside of each of `holes`.

    The vertices may run either way round, and may repeat the first at the end.

    >>> triangle = Polygon([(0, 0), (4, 0), (0, 3)])
    >>> triangle.distance(torch.tensor([[1.0, 0.5], [4.0, 3.0]]))
    tensor([-0.5000,  2.4000])
    """

    vertices: Any
    holes: Sequence[Any] = ()

    def __post_init__(self) -> None:
        import shapely

        holes = tuple(_ring(hole, "a Polygon's hole") for hole in self.holes)
        settle(self, vertices=_ring(self.vertices, "a Polygon's outline"), holes=holes)
        if not self.geometry.is_valid:
            raise ValueError(
                f"the polygon is not valid ({shapely.is_valid_reason(self.geometry)}): list the "
                "vertices in order round it, and keep holes inside it and apart from each other"
            )

    @cached_property
    def geometry(self) -> Any:
        """The same polygon as a shapely geometry."""
        import shapely

        return shapely.Polygon(self.vertices.numpy(), [hole.numpy() for hole in self.holes])

    @cached_property
    def edges(self) -> Tensor:
        outer = _edges(self.vertices, anticlockwise=True)
        return torch.cat([outer, *(_edges(hole, anticlockwise=False) for hole in self.holes)])

    def _encloses(self, points: Tensor) -> Tensor:
        import shapely

        shapely.prepare(self.geometry)
        return torch.from_numpy(shapely.contains_xy(self.geometry, points.numpy()))

    def _locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.edges) > _FEW_EDGES:
            return super()._locate(points)
        x, y = points.T.contiguous()
        least, rows = torch.full_like(x, torch.inf), torch.zeros_like(x, dtype=torch.long)
        inside = torch.zeros_like(x, dtype=torch.bool)
        for row, edge in enumerate(self.edges):
            across, up = offsets(x, y, edge)
            square = across * across + up * up
            rows, least = torch.where(square < least, row, rows), torch.minimum(square, least)
        for ring in (self.vertices, *self.holes):
            for (x0, y0), (x1, y1) in zip(ring, ring.roll(-1, 0), strict=True):
                leftward = ((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)) * (y1 - y0) < 0
                inside = inside ^ (((y0 > y) != (y1 > y)) & leftward)
        return rows, inside


def _ring(vertices: Any, name: str) -> Tensor:
    if needs_gradient(vertices):
        raise ValueError(f"{name} cannot carry gradients; to place it, use an Obstacle's motion")
    ring = as_array(vertices, name)
    if ring.ndim != 2 or ring.shape[1] != 2:
        raise ValueError(f"{name} must be (x, y) pairs of shape (n, 2), not {tuple(ring.shape)}")
    ring = ring[(ring != ring.roll(-1, 0)).any(-1)]
    if len(ring) < 3:
        raise ValueError(f"{name} must hold at least 3 different points, not {len(ring)}")
    return ring


def _edges(ring: Tensor, anticlockwise: bool) -> Tensor:
    x, y = (ring - ring[0]).unbind(-1)
    if bool((x * y.roll(-1) - y * x.roll(-1)).sum() > 0) != anticlockwise:
        ring = ring.flip(0)
    return torch.cat([ring, ring.roll(-1, 0) - ring], -1)
