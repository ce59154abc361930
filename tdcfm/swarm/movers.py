"""Keeping out of the way of obstacles that move."""

import itertools
from collections.abc import Sequence

import numpy as np

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, Index, capped, norm, unit
from tdcfm.swarm.body import Body
from tdcfm.swarm.contacts import Planes
from tdcfm.swarm.walls import Walls

_FORESIGHT = np.r_[1:8, 8:20:2, 20:41:3]  # steps


def shifts(obstacle: Obstacle, times: Array) -> Array:
    """An obstacle's displacement (k, d) at k times."""
    return obstacle.displacement(times.tolist()).numpy()


class Movers:
    """Moving obstacles on a clock of steps `dt`. Their motion goes on past the horizon.

    `caution`, from 1 up, scales how early and how widely bodies avoid them.
    """

    def __init__(
        self, obstacles: Sequence[Obstacle], walls: Walls, body: Body, dt: float, caution: int
    ) -> None:
        self.obstacles, self.walls, self.body, self.dt = obstacles, walls, body, dt
        self.caution, self.margin = caution, body.margin + 0.5 * body.stride
        # A crowd gets out of the way more slowly than one body, so what is far off gets more room.
        self._berth = (caution - 1) * np.minimum(0.2 * _FORESIGHT, 2)
        self._shapes = [Walls([obstacle.shape]) for obstacle in obstacles]
        self._tracks: list[list[Array]] = [[] for _ in obstacles]

    def planes(self, step: int, x: Array) -> list[Planes]:
        """Conditions that keep bodies at `x` clear during one step."""
        found = []
        for shape, track in zip(self._shapes, self._ahead(step), strict=True):
            (room, normal), carried = shape.probe(x - track[0]), track[1] - track[0]
            lack = self.margin - room
            close = np.flatnonzero(lack > -self.body.stride - norm(carried))
            least = np.minimum(lack, 0.3 * lack)[close] + normal[close] @ carried
            found.append(Planes(close, normal[close], least))
        return found

    def dodge(self, step: int, x: Array, wish: Array, left: Array) -> tuple[Index, Array]:
        """Which bodies are on course for a collision, and the better moves for those.

        A body that only backed away would be run over, so each tries a fan of courses and
        weighs their danger against their distance from its `wish`. It has `left` to go.
        """
        tracks, stride = self._ahead(step), self.body.stride
        course = x[:, None] + capped(_FORESIGHT[:, None] * wish[:, None], left[:, None])
        danger = self._danger(course, tracks)
        who = np.flatnonzero(danger > 0.2)
        fan = unit(np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=x.shape[1]))))
        nudged = capped(wish[who, None] + 0.5 * stride * fan, stride)
        moves = np.concatenate([nudged, np.broadcast_to(stride * fan, nudged.shape)], 1)
        courses = self._stopped(x[who, None, None], moves[:, :, None])
        cost = self._danger(courses, tracks) + norm(moves - wish[who, None]) / stride
        better = cost.min(1) < danger[who]
        return who[better], moves[better, cost[better].argmin(1)]

    def _stopped(self, x: Array, moves: Array) -> Array:
        """Where bodies will be if they keep to `moves` until they meet a wall."""
        blocked = self.walls.room(x + _FORESIGHT[:, None] * moves) < self.body.radius
        free_steps = np.where(blocked, np.r_[0, _FORESIGHT[:-1]], np.inf).min(-1, keepdims=True)
        return x + np.minimum(_FORESIGHT, free_steps)[..., None] * moves

    def _danger(self, courses: Array, tracks: list[Array]) -> Array:
        """Grows with the depth of a course's worst contact, and falls with the time until it."""
        rooms = [s.room(courses - t[_FORESIGHT]) for s, t in zip(self._shapes, tracks, strict=True)]
        depth = np.maximum((self.margin - np.min(rooms, 0)) / self.body.stride + self._berth, 0)
        return 4 * self.caution * ((depth + np.minimum(depth, 1)) / _FORESIGHT).max(-1)

    def _ahead(self, step: int) -> list[Array]:
        end = step + _FORESIGHT[-1] + 1
        for obstacle, track in zip(self.obstacles, self._tracks, strict=True):
            if len(track) < end:
                track.extend(shifts(obstacle, self.dt * np.arange(len(track), end)))
        return [np.array(track[step:end]) for track in self._tracks]
