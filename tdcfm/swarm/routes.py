"""The flow's paths, made fit for bodies: off the walls, and ending at the spread goals."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, minimum_filter1d

from tdcfm.swarm.arrays import TINY, Array, Index, Mask, capped, norm, unit
from tdcfm.swarm.body import Body
from tdcfm.swarm.detours import DetourFinder
from tdcfm.swarm.refusals import no_way
from tdcfm.swarm.roster import Roster
from tdcfm.swarm.walls import Walls, covered

_RELAYINGS = 4  # of a route whose points easing has torn apart
_OPEN = 1e6  # strides of room, where there is no wall


class Routes:
    """One route for each goal, as evenly spaced points, with the flow's timetable.

    A place on a route is the share of its length that lies behind, from 0 to 1.
    """

    def __init__(
        self, times: Array, flow: Array, goals: Array, walls: Walls, body: Body, roster: Roster
    ) -> None:
        """Take the flow's paths (steps + 1, n, d), which pass at `times`, to `goals` (n, d)."""
        self.goals, self.walls, self.body, self.roster = goals.copy(), walls, body, roster
        visited = np.concatenate([flow.min(0), flow.max(0), goals])
        self._detours = DetourFinder(walls, visited.min(0), visited.max(0), body.radius)
        gone = _distance_gone(flow)
        self._times = times
        moving = gone[-1] > 1e-6 * body.radius
        steady = np.broadcast_to((times / times[-1])[:, None], gone.shape)
        self._timetable = np.where(moving, gone / (gone[-1] + TINY), steady)

        lines = self._turn_to_goals(flow, gone)
        self.points, self.length = np.empty((len(goals), 0, goals.shape[1])), np.empty(len(goals))
        everyone = np.arange(len(goals))
        self._lay(everyone, lines)
        for _ in range(_RELAYINGS):
            if len(uneven := everyone[self._jumps().any(1)]):
                self._lay(uneven, list(self.points[uneven]))
        self.blocked = everyone[~self._passable()]

    def take_detours(self, starts: Array) -> None:
        """Give the `blocked` routes the shortest ways from their `starts` that are wide enough.

        Their goals were chosen for ways that are closed, so they are assigned afresh.
        """
        rows = self.blocked
        for own in (np.intersect1d(rows, group) for group in self.roster.rows):
            self.goals[own] = self._detours.rematched(starts[own], self.goals[own])
        for row in rows[self.find_again(rows, starts[rows])][:1]:
            raise no_way(row, starts, self.roster, self.body.radius)

    def due(self, t: float) -> Array:
        """The place (n,) that the flow has reached on each route at time t."""
        step = float(np.interp(t, self._times, np.arange(len(self._times))))
        before = min(int(step), len(self._times) - 2)
        early, late = self._timetable[before : before + 2]
        return early + (step - before) * (late - early)

    def is_over(self, t: float) -> bool:
        """Whether the flow has ended by time t."""
        return bool(t >= (1 - 1e-9) * self._times[-1])

    def at(self, route: Index, place: Array) -> tuple[Array, Array]:
        """The points (..., d) at places (...) on routes (...), and their room."""
        count = self.room.shape[1]
        position = place * (count - 1)
        before = np.minimum(position.astype(np.intp), count - 2)
        share, flat = position - before, route * count + before
        points = self.points.reshape(self.room.size, -1)
        early, early_room = points.take(flat, 0), self.room.take(flat)
        point = early + share[..., None] * (points.take(flat + 1, 0) - early)
        return point, early_room + share * (self.room.take(flat + 1) - early_room)

    def margin_at(self, route: Index, place: Array) -> Array:
        """The margin from walls that the way affords round those places."""
        return self.narrowest[route, (place * (self.room.shape[1] - 1)).astype(np.intp)]

    def find_again(self, routes: Index, starts: Array) -> Mask:
        """Replace routes by shortest ways from `starts`. Returns which of them have none."""
        ways = self._detours.ways(starts, self.goals[routes])
        if ways:
            self._lay(routes[list(ways)], [self._rounded(way) for way in ways.values()])
        return ~np.isin(np.arange(len(routes)), list(ways))

    def _turn_to_goals(self, flow: Array, gone: Array) -> list[Array]:
        """Each path leaves the flow for its goal as gently as the walls allow."""
        shift, leaves = norm(self.goals - flow[-1]), np.full(flow.shape[1], len(flow) - 1)
        rows = np.arange(flow.shape[1])
        for lead in (4.0, 2.0, 1.0):
            step = (gone[:, rows] < gone[-1, rows] - lead * shift[rows]).sum(0)
            free = self.walls.admit(flow[step, rows], self.goals[rows], self.body.radius)
            leaves[rows[free]], rows = step[free], rows[~free]
        return [np.vstack([flow[: last + 1, k], self.goals[k]]) for k, last in enumerate(leaves)]

    def _rounded(self, way: Array) -> Array:
        """Take the lattice's zigzags out of a way, as far as the room allows."""
        spare = np.maximum(self.walls.room(way) - self.body.radius, 0)
        spare[[0, -1]] = 0
        return way + capped(gaussian_filter1d(way, 4, axis=0, mode="nearest") - way, spare)

    def _lay(self, routes: Index, lines: list[Array]) -> None:
        longest = max(_distance_gone(line)[-1] for line in lines)
        count = max(int(longest / self.body.stride), 64)
        if count > 1.5 * self.points.shape[1]:  # too few points would cut the corners
            every = list(self.points)
            for route, line in zip(routes, lines, strict=True):
                every[route] = line
            routes, lines, shape = np.arange(len(every)), every, (len(every), count)
            self.points = np.empty((*shape, self.goals.shape[1]))
            self.room, self.narrowest = np.empty(shape), np.empty(shape)
        points = np.stack([_evenly(line, self.points.shape[1]) for line in lines])
        along = unit(np.gradient(points, axis=1))
        along[:, [0, -1]] = 0
        dim = points.shape[-1]
        eased, room = self.walls.ease(
            points.reshape(-1, dim), self.body.margin, along.reshape(-1, dim)
        )
        eased = eased.reshape(points.shape)
        room = room.reshape(len(routes), -1)
        eased[:, -1], room[:, -1] = points[:, -1], self.walls.room(points[:, -1])
        self.points[routes] = eased
        self.length[routes] = norm(np.diff(eased, axis=1)).sum(1) + 1e-9 * self.body.radius
        self.room[routes] = np.minimum(room, _OPEN * self.body.stride)
        narrowest = minimum_filter1d(self.room[routes], 7, axis=1)
        self.narrowest[routes] = narrowest.clip(1.01 * self.body.radius, self.body.margin)

    def _jumps(self) -> Mask:
        """The segments (n, points - 1) that easing has stretched, and that may cut a corner."""
        lengths = norm(np.diff(self.points, axis=1))
        return lengths > 2 * np.maximum(lengths.mean(1, keepdims=True), self.body.stride)

    def _passable(self) -> Mask:
        a, b, radius = self.points[:, :-1], self.points[:, 1:], self.body.radius
        free = covered(norm(b - a), self.room[:, :-1], self.room[:, 1:], radius)
        short = ~free & ~self._jumps()
        free[short] = self.walls.admit(a[short], b[short], radius, bend=True)
        return np.all(free, axis=1)


def _distance_gone(line: Array) -> Array:
    pieces = norm(np.diff(line, axis=0, prepend=line[:1]))
    return pieces.cumsum(0)


def _evenly(line: Array, count: int) -> Array:
    gone = _distance_gone(line)
    places = np.linspace(0, gone[-1], count)
    return np.stack([np.interp(places, gone, axis) for axis in line.T], -1)
