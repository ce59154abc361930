"""Shapes as signed distances, and their unions and complements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import torch
from torch import Tensor

from tdcfm.support.checks import settle

HALVINGS = 10  # of a doubtful segment, before the doubt counts as a touch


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
        with torch.enable_grad():
            point = x.detach().requires_grad_()
            distance = self.distance(point)
            (slope,) = torch.autograd.grad(distance.sum(), point)
        return distance.detach(), unit(slope.nan_to_num())

    def contains(self, x: Tensor) -> Tensor:
        """Whether each point (..., d) is inside."""
        return self.distance(x) < 0

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        """Whether each segment from `a` to `b` (..., d) comes within `clearance` of the shape."""
        shape, (a, b) = a.shape[:-1], (end.reshape(-1, end.shape[-1]) for end in (a, b))
        room_a, room_b = self.distance(a) - clearance, self.distance(b) - clearance
        touched = (room_a < 0) | (room_b < 0)
        owner = torch.arange(len(a), device=a.device)
        for halving in range(HALVINGS + 1):
            # The free balls round the two ends vouch for the segment if they overlap.
            doubtful = ((room_a + room_b < length(b - a)) & ~touched[owner]).nonzero()[:, 0]
            owner, a, b, room_a, room_b = (v[doubtful] for v in (owner, a, b, room_a, room_b))
            if halving == HALVINGS or not len(owner):
                break
            middle = (a + b) / 2
            room = self.distance(middle) - clearance
            touched[owner[room < 0]] = True
            owner, a, b = owner.repeat(2), torch.cat([a, middle]), torch.cat([middle, b])
            room_a, room_b = torch.cat([room_a, room]), torch.cat([room, room_b])
        touched[owner] = True
        return touched.reshape(shape)

    def __or__(self, other: "Shape") -> "Shape":
        return Union((self, other)) if isinstance(other, Shape) else NotImplemented

    def __and__(self, other: "Shape") -> "Shape":
        return ~(~self | ~other)

    def __invert__(self) -> "Shape":
        return self.shape if isinstance(self, Complement) else Complement(self)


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
