"""What a round body needs to know about the walls that stand still."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tdcfm.geometry.shape import Pieces, Shape, Union
from tdcfm.swarm.arrays import Array, Mask, dot, norm, unit

_HALVINGS = 16
_CLIMBS = 8


def covered(length: Array, room_a: Array, room_b: Array, radius: float | Array) -> Mask:
    """Whether the free balls round a segment's two ends hold a body all along it.

    They do if  sqrt(room_a² − radius²) + sqrt(room_b² − radius²) ≥ length,  whatever the walls.
    """
    reach_a = np.sqrt(np.maximum(room_a * room_a - radius * radius, 0))
    reach_b = np.sqrt(np.maximum(room_b * room_b - radius * radius, 0))
    return (np.minimum(room_a, room_b) >= radius) & (reach_a + reach_b >= length)


@dataclass(frozen=True)
class Walls:
    """Shapes seen through NumPy. A point's *room* is its distance from the nearest of them."""

    shapes: Sequence[Shape]

    @property
    def parts(self) -> tuple[Shape, ...]:
        """The shapes, with unions taken apart."""
        return self._shape.parts if self.shapes else ()

    @cached_property
    def _shape(self) -> Union:
        return Union(tuple(self.shapes))

    def room(self, x: Array) -> Array:
        """The room of points (..., d); infinite where there are no walls."""
        if not (self.shapes and x.size):
            return np.full(x.shape[:-1], np.inf)
        return self._shape.distance(torch.from_numpy(x)).detach().numpy()

    def probe(self, x: Array) -> tuple[Array, Array]:
        """The room of points (n, d), and the direction away from the nearest wall."""
        if not (self.shapes and x.size):
            return self.room(x), np.zeros_like(x)
        room, normal = self._shape.distance_and_normal(torch.from_numpy(x))
        return room.detach().numpy(), normal.detach().numpy()

    def ease(self, x: Array, want: float, along: Array | None = None) -> tuple[Array, Array]:
        """Move points (n, d) until they have the room they `want`, or as much as is near.

        With unit vectors `along`, each moves only across its vector, so a point in a gap finds
        the gap's middle instead of backing out. Returns the points and their room.
        """
        x, room = x.copy(), self.room(x)
        tight = np.flatnonzero(room < want)
        normal, step_size = self.probe(x[tight])[1], np.ones(len(tight))
        for _ in range(_CLIMBS):
            if not len(tight):
                break
            if along is not None:
                normal = normal - dot(normal, along[tight])[:, None] * along[tight]
            step = step_size * (1.01 * want - room[tight]) / np.maximum(norm(normal), 0.5)
            tried = x[tight] + step[:, None] * unit(normal)
            tried_room, tried_normal = self.probe(tried)
            better = tried_room > room[tight]
            x[tight[better]], room[tight[better]] = tried[better], tried_room[better]
            normal = np.where(better[:, None], tried_normal, normal)
            step_size = np.where(better, step_size, step_size / 2)
            left = room[tight] < want
            tight, normal, step_size = tight[left], normal[left], step_size[left]
        return x, room

    def admit(self, a: Array, b: Array, radius: float, bend: bool = False) -> Mask:
        """Whether a body can go from each of `a` to each of `b`, both (n, d).

        It goes straight, or with `bend` may swerve a little round corners and into gaps.
        """
        if not (self.shapes and len(a)):
            return np.ones(len(a), bool)
        pieces = Pieces.of(self._shape, radius, torch.from_numpy(a), torch.from_numpy(b))
        admitted = (pieces.distance_a >= 0) & (pieces.distance_b >= 0)
        for _ in range(_HALVINGS):
            pieces = pieces.where(admitted[pieces.owner] & pieces.doubtful(radius))
            if not len(pieces.owner):
                break
            a, b, middle = pieces.a.numpy(), pieces.b.numpy(), None
            if bend:
                middle = torch.from_numpy(self.ease((a + b) / 2, 1.05 * radius, unit(b - a))[0])
            pieces = pieces.halved(self._shape, radius, middle)
            admitted[pieces.owner[pieces.distance_a < 0]] = False
        admitted[pieces.owner] = False
        return admitted.numpy()
