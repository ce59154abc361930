"""Forces that push sampled paths (steps + 1, n, d) off each other and off the walls."""

import math
from collections.abc import Sequence

import numpy as np

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, closest_approach, dot, near_misses, norm, unit
from tdcfm.swarm.body import WALL_ROOM
from tdcfm.swarm.floor import flying_height
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.movers import shifts
from tdcfm.swarm.walls import Walls

_MARGIN = 1.08  # radii that a body asks for, so that its radius is reached in few iterations
_DEEP = 0.5  # radii of room, below which a path may have passed through a wall
_PAIR_WEIGHT = 0.5  # each of two bodies gives way by half


class PairPenalty:
    """Half the squared overlap of each pair, at its closest approach within each step."""

    def __init__(self, limits: SafetyLimits) -> None:
        self.limits, self.wanted = limits, 2 * _MARGIN * limits.radius
        self._first = self._second = np.zeros(0, np.intp)

    def look_around(self, x: Array) -> float:
        """List the pairs that may soon overlap. Returns the least distance, in diameters."""
        x, count, reach = self.limits.squashed(x), x.shape[1], self.wanted + self.limits.radius
        found = [near_misses(x[step], x[step + 1], reach) for step in range(len(x) - 1)]
        self._first, self._second = (
            np.concatenate([step * count + pairs[side] for step, pairs in enumerate(found)])
            for side in (0, 1)
        )
        return min(pairs[3].min(initial=reach) for pairs in found) / (2 * self.limits.radius)

    def push(self, x: Array, force: Array) -> None:
        """Add the penalty's downhill direction to `force`."""
        count, dim = x.shape[1:]
        flat, i, j = self.limits.squashed(x).reshape(-1, dim), self._first, self._second
        offset = flat.take(i, 0) - flat.take(j, 0)
        later = flat.take(i + count, 0) - flat.take(j + count, 0)
        when, closest = closest_approach(offset, later - offset)
        hit = np.flatnonzero(dot(closest, closest) < self.wanted**2)
        i, j, when, closest = i[hit], j[hit], when[hit, None], closest[hit]
        # The shortest move that clears an ellipsoid is along its normal.
        slope = self.limits.squashed(unit(closest))
        depth = (self.wanted - norm(closest)) / np.maximum(norm(slope), 1 / self.limits.downwash)
        apart = _PAIR_WEIGHT * depth[:, None] * unit(slope)
        for rows, share in ((i, 1 - when), (i + count, when), (j, when - 1), (j + count, -when)):
            np.add.at(force.reshape(-1, dim), rows, share * apart)


class WallPenalty:
    """Half the squared lack of room at each sample, for one obstacle."""

    def __init__(self, wall: Obstacle, radius: float, x: Array) -> None:
        self.wall, self.radius, self._shape = wall, radius, Walls([wall.shape])
        self._shift, self._wanted = np.zeros(x.shape[-1]), np.zeros(x.shape[:2])
        # Room changes no faster than a point moves, so most samples need no new look at the wall.
        self._seen_at, self._room = x.copy(), np.full(x.shape[:2], -math.inf)
        self._clear = x.copy()  # each body's latest path that was outside the wall

    def look_around(self, x: Array, times: Array) -> float:
        """Follow the obstacle to `times`. Returns the least room of any sample, in radii."""
        if self.wall.motion is not None:
            self._shift = shifts(self.wall, times)[:, None]
        steps = np.pad(norm(np.diff(x - self._shift, axis=0)), ((1, 1), (0, 0)))
        # A chord between two samples with this much room clears any corner, even where the shape
        # understates its distance, as an intersection does at its edges.
        combine = np.hypot if self.wall.shape.exact else np.add
        self._wanted = combine(_MARGIN * self.radius, np.maximum(steps[:-1], steps[1:]) / 2)
        room = self.push(x, force := np.zeros_like(x))
        # In a gap, ask only for its middle: more would throw a sample from side to side.
        tight = (self._room < self._wanted) & (self._room > _DEEP * self.radius)
        wanted, found = self._wanted[tight], self._shape.room((x - self._shift + force)[tight])
        self._wanted[tight] = np.clip((wanted + found) / 2, WALL_ROOM * self.radius, wanted)
        outside = (self._room > _DEEP * self.radius).all(0)
        self._clear[:, outside] = x[:, outside]
        return room / self.radius

    def push(self, x: Array, force: Array) -> float:
        """Add the penalty's downhill direction to `force`. Returns the least room that it saw."""
        x = x - self._shift
        unsure = np.nonzero(self._room - norm(x - self._seen_at) < self._wanted)
        room, normal = self._shape.probe(x[unsure])
        self._seen_at[unsure], self._room[unsure] = x[unsure], room
        force[unsure] += np.maximum(self._wanted[unsure] - room, 0)[:, None] * normal
        if self.wall.motion is None:
            # Where a path cuts through a thin wall, normals point along it and cannot free it.
            deep = tuple(index[room < _DEEP * self.radius] for index in unsure)
            force[deep] += self._clear[deep] - x[deep]
        return float(room.min(initial=math.inf))


class Penalties:
    """All that paths must keep clear of, starting from a draft x that is outside still walls."""

    def __init__(self, limits: SafetyLimits, walls: Sequence[Obstacle], x: Array) -> None:
        self.limits, self._pairs = limits, PairPenalty(limits)
        self._height: Array | None = None
        self._walls = [WallPenalty(wall, limits.radius, x) for wall in walls]

    def look_around(self, x: Array, times: Array) -> float:
        """Prepare for paths near x. Returns the worst clearance, as a share of what is needed."""
        if self.limits.floor > -math.inf:
            self._height = flying_height(x, self.limits)
        return min([self._pairs.look_around(x), *(w.look_around(x, times) for w in self._walls)])

    def force(self, x: Array) -> Array:
        """The downhill direction (steps + 1, n, d) of the sum of the penalties."""
        force = np.zeros_like(x)
        if self._height is not None:
            force[..., -1] = _PAIR_WEIGHT * np.maximum(self._height - x[..., -1], 0)
        self._pairs.push(x, force)
        for wall in self._walls:
            wall.push(x, force)
        return force
