"""Shapes as signed distances, and their unions and complements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.support.checks import settle

HALVINGS = 10  # of a doubtful segment, before the normals at its ends decide


class Shape(ABC):
    """A region of space. Shapes combine as `a | b`, `a & b` and `~a`."""

    @abstractmethod
    def distance(self, x: Tensor) -> Tensor:
        """Signed distance (...) of points (..., d): negative inside, and never overstated."""

    @property
    def exact(self) -> bool:
        """Whether `distance` is known to be the true one, outside the shape."""
        return False

    @property
    def dim(self) -> int | None:
        """The dimension of the space, if the shape knows it."""
        return None

    @property
    def bounds(self) -> tuple[Tensor, Tensor] | None:
        """The lowest and highest corner of a box round the shape's outline, if known."""
        return None

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The distance (...) and the unit vector (..., d) along which it grows."""
        tracked = torch.is_grad_enabled() and x.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            point = x if tracked else x.detach().clone().requires_grad_()
            distance = self.distance(point)
            (slope,) = torch.autograd.grad(distance.sum(), point, create_graph=tracked)
        return distance if tracked else distance.detach(), unit(slope.nan_to_num())

    def contains(self, x: Tensor) -> Tensor:
        """Whether each point (..., d) is inside."""
        return self.distance(x) < 0

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        """Whether each segment from `a` to `b` (..., d) comes within `clearance` of the shape.

        One that only sets off from the surface, or comes to rest on it, does not.
        """
        pieces = Pieces.of(self, clearance, a, b)
        touched = (pieces.distance_a < 0) | (pieces.distance_b < 0)
        for halving in range(HALVINGS + 1):
            pieces = pieces.where(pieces.doubtful(clearance) & ~touched[pieces.owner])
            if not len(pieces.owner):
                return touched.reshape(a.shape[:-1])
            if halving < HALVINGS:
                pieces = pieces.halved(self, clearance)
                touched[pieces.owner[pieces.distance_a < 0]] = True
        # A piece that passes through a sheet approaches it at one end and recedes at the other.
        before, after = self.distance_and_normal(torch.stack([pieces.a, pieces.b]))[1]
        move = pieces.b - pieces.a
        touched[pieces.owner[(dot(before, move) < 0) & (dot(after, move) > 0)]] = True
        return touched.reshape(a.shape[:-1])

    def share_inside(self, a: Tensor, b: Tensor, clearance: float, halvings: int) -> Tensor:
        """An upper bound on the share of each segment (..., d) within `clearance` of the shape.

        Each halving halves its error.
        """
        pieces = Pieces.of(self, clearance, a, b)
        share = torch.zeros_like(pieces.distance_a)
        for halving in range(halvings + 1):
            free = pieces.distance_a.relu() + pieces.distance_b.relu()
            part = (1 - free / length(pieces.b - pieces.a)).relu()
            doubtful = pieces.doubtful(0.0) & (halving < halvings)
            share.index_add_(0, pieces.owner, part.masked_fill(doubtful, 0) / 2**halving)
            if not doubtful.any():
                break
            pieces = pieces.where(doubtful).halved(self, clearance)
        return share.reshape(a.shape[:-1])

    def __or__(self, other: Shape) -> Shape:
        return Union((self, other)) if isinstance(other, Shape) else NotImplemented

    def __and__(self, other: Shape) -> Shape:
        return ~(~self | ~other)

    def __invert__(self) -> Shape:
        return self.shape if isinstance(self, Complement) else Complement(self)


class Pieces(NamedTuple):
    """Pieces (k,) of segments under bisection, with the signed distances at their ends."""

    owner: Tensor  # the segment that each is part of
    a: Tensor
    b: Tensor
    distance_a: Tensor
    distance_b: Tensor

    @classmethod
    def of(cls, shape: Shape, clearance: float, a: Tensor, b: Tensor) -> Pieces:
        a, b = (end.detach().reshape(-1, end.shape[-1]) for end in (a, b))
        distances = shape.distance(torch.stack([a, b])) - clearance
        return cls(torch.arange(len(a), device=a.device), a, b, *distances)

    def doubtful(self, clearance: float) -> Tensor:
        """Which may meet the surface: the balls round their ends that are free of the shape do
        not hold a ball of radius `clearance` all along them.
        """
        reach_a, reach_b = (
            (d * (d + 2 * clearance)).relu().sqrt() if clearance > 0 else d.abs()
            for d in (self.distance_a, self.distance_b)
        )
        return reach_a + reach_b < length(self.b - self.a)

    def where(self, chosen: Tensor) -> Pieces:
        rows = chosen.nonzero()[:, 0]
        return Pieces(*(column[rows] for column in self))

    def halved(self, shape: Shape, clearance: float, middle: Tensor | None = None) -> Pieces:
        middle = (self.a + self.b) / 2 if middle is None else middle
        distance = shape.distance(middle) - clearance
        first = self._replace(b=middle, distance_b=distance)
        second = self._replace(a=middle, distance_a=distance)
        return Pieces(*map(torch.cat, zip(first, second, strict=True)))


@dataclass(frozen=True, eq=False)
class Union(Shape):
    """Everything that is inside one of the parts."""

    parts: tuple[Shape, ...]

    def __post_init__(self) -> None:
        groups = (part.parts if isinstance(part, Union) else (part,) for part in self.parts)
        settle(self, parts=tuple(chain.from_iterable(groups)))
        dims = {part.dim for part in self.parts} - {None}
        if len(dims) > 1 or not self.parts:
            raise ValueError(f"a union needs shapes of one dimension, but got dimensions {dims}")

    @property
    def exact(self) -> bool:
        return all(part.exact for part in self.parts)

    @property
    def dim(self) -> int | None:
        return next((part.dim for part in self.parts if part.dim), None)

    @property
    def bounds(self) -> tuple[Tensor, Tensor] | None:
        corners = [corner for part in self.parts for corner in part.bounds or ()]
        return (reduce(torch.minimum, corners), reduce(torch.maximum, corners)) if corners else None

    def distance(self, x: Tensor) -> Tensor:
        return reduce(torch.minimum, (part.distance(x) for part in self.parts))

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return reduce(nearer, (part.distance_and_normal(x) for part in self.parts))

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        return reduce(torch.logical_or, (part.touches(a, b, clearance) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Complement(Shape):
    """Everything that is outside a shape."""

    shape: Shape

    @property
    def dim(self) -> int | None:
        return self.shape.dim

    @property
    def bounds(self) -> tuple[Tensor, Tensor] | None:
        return self.shape.bounds

    def distance(self, x: Tensor) -> Tensor:
        return -self.shape.distance(x)

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance, normal = self.shape.distance_and_normal(x)
        return -distance, -normal


def nearer(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The distance and normal of whichever of two shapes is nearer."""
    return torch.minimum(a[0], b[0]), torch.where((a[0] <= b[0])[..., None], a[1], b[1])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Inner products along the last axis, which `sum` is slow to reduce if short and dense."""
    product = a * b
    if product.stride(-1) != 1:
        return product.sum(-1)
    return product @ product.new_ones(product.shape[-1])


def length(vectors: Tensor) -> Tensor:
    """Euclidean lengths along the last axis, with a finite gradient at zero."""
    return dot(vectors, vectors).clamp_min(torch.finfo(vectors.dtype).tiny).sqrt()


def unit(vectors: Tensor) -> Tensor:
    """The vectors scaled to length one; zero stays zero."""
    return vectors / length(vectors)[..., None]
