"""The floor, on which centres may rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tdcfm.geometry.primitives import SignedDistance
from tdcfm.geometry.shape import Shape, Union
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, norm
from tdcfm.swarm.body import TOLERANCE, WALL_ROOM, Body
from tdcfm.swarm.limits import SafetyLimits

_STANDING = 1.25  # radii above the floor, from where a body on it sees the ground


@dataclass(frozen=True, eq=False)
class Ground(Shape):
    """A wall that includes the ground, as seen from no lower than `height`."""

    shape: Shape
    height: float

    def distance(self, x: Tensor) -> Tensor:
        return self.shape.distance(torch.cat([x[..., :2], x[..., 2:].clamp_min(self.height)], -1))


def with_ground(walls: Sequence[Obstacle], places: Array, limits: SafetyLimits) -> list[Obstacle]:
    """The walls, such that `places` (n, 3) may stand on those whose surface is the floor."""
    if limits.floor == -math.inf:
        return list(walls)
    x, slack = torch.from_numpy(places), 2 * TOLERANCE * limits.radius

    def seen(part: Shape) -> Shape:
        room, ground = part.distance(x), Ground(part, limits.floor + _STANDING * limits.radius)
        near, above = room < WALL_ROOM * limits.radius, room > x[:, 2] - limits.floor - slack
        clear = ground.distance(x) > _STANDING * limits.radius - slack
        return ground if (near & above & clear).any() else part

    def parted(wall: Obstacle) -> Obstacle:
        return replace(wall, shape=Union(tuple(map(seen, Union((wall.shape,)).parts))))

    return [wall if wall.motion else parted(wall) for wall in walls]


def floor_as_wall(limits: SafetyLimits) -> list[Shape]:
    """A wall, if there is a floor, from which a body that rests on the floor has its margin."""
    top = limits.floor - Body(limits.radius, limits.radius).margin
    return [SignedDistance(lambda x: x[:, 2] - top)] if top > -math.inf else []


def flying_height(x: Array, limits: SafetyLimits) -> Array:
    """The least heights (k, n) at which paths x (k, n, 3) do not drag along the floor."""
    aside = np.minimum(*(norm((x - end)[..., :2]) for end in x[[0, -1]]))
    return limits.floor + np.minimum(aside, 2 * limits.radius)
