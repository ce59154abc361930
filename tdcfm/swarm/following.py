"""Which route each body follows, and the point on it that the body heads for.

Two bodies of one group that are in each other's way trade routes:
a body parked in a door walks on, and the one behind it parks there instead.
"""

import numpy as np

from tdcfm.swarm.arrays import Array, Index, dot, norm, unit
from tdcfm.swarm.contacts import Pairs
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.walls import covered

_ADVANCES = np.array([0.0, 0.4, 1.0, 1.6, 3.0])  # strides by which an aim may move in one step
_LOOK = 6.0  # strides along its route that a body looks ahead
_SIGHT = 0.7  # of the radius: a line of sight may graze a corner, as the body slides round it
_REJOINS = 24


class RouteFollower:
    """Leads bodies along routes. Each has an `aim`: a point on its route that it can see."""

    def __init__(self, routes: Routes) -> None:
        self.routes, self.body, self.walls = routes, routes.body, routes.walls
        self.route = np.arange(len(routes.goals))
        self.place = np.zeros(len(routes.goals))
        self.aim, self.aim_room = routes.at(self.route, self.place)

    def advance(self, x: Array, room: Array, due: Array) -> None:
        """Move each aim on, as far as its body can see and the timetable `due` allows."""
        stride, length = self.body.stride, self.routes.length[self.route]
        places = self.place[:, None] + _ADVANCES * (stride / length)[:, None]
        places = np.minimum(places, np.maximum(due[self.route], self.place)[:, None])
        points, rooms = self.routes.at(self.route[:, None], places)
        offset = points - x[:, None]
        distance = norm(offset)
        ahead = dot(offset, unit(points[:, -1] - points[:, 0])[:, None])
        # A body pushed far to one side looks further ahead, and so rejoins at a shallow angle.
        near = (ahead <= _LOOK * stride) | (ahead <= 0.9 * distance)
        allowed = near & covered(distance, room[:, None], rooms, _SIGHT * self.body.radius)
        allowed[:, 1] |= distance[:, 0] < 0.5 * stride
        chosen = np.arange(len(x)), (allowed * np.arange(len(_ADVANCES))).argmax(1)
        self.place, self.aim, self.aim_room = places[chosen], points[chosen], rooms[chosen]

    def beyond_aim(self, due: Array | float) -> Array:
        """The length of each body's route from its aim to the place `due` for that body."""
        return np.maximum(due - self.place, 0) * self.routes.length[self.route]

    def left(self, x: Array) -> Array:
        """How far each body has still to go."""
        return norm(self.aim - x) + self.beyond_aim(1.0)

    def trade(self, x: Array, room: Array, due: Array, pairs: Pairs) -> None:
        """Let neighbours swap routes where that lowers the sum of their squared delays."""
        groups = self.routes.roster.groups
        close = pairs.distance < self.body.spacing + self.body.stride
        close &= groups[pairs.i] == groups[pairs.j]
        i, j, distance = pairs.i[close], pairs.j[close], pairs.distance[close]
        beyond = self.beyond_aim(due[self.route])
        delay = (norm(self.aim - x) + beyond) ** 2
        gain = delay[i] + delay[j]
        for taker, giver in ((i, j), (j, i)):
            gain -= (norm(self.aim.take(giver, 0) - x.take(taker, 0)) + beyond[giver]) ** 2
        # Without a threshold, bodies abreast would trade back and forth for nothing.
        radius = self.body.radius
        worth = gain > 0.05 * radius * (np.sqrt(delay[i] + delay[j]) + radius)
        worth &= distance < 0.98 * (room[i] + room[j])  # no wall between them
        best_first = np.flatnonzero(worth)[np.argsort(-gain[worth])]
        if not len(best_first):
            return
        source = np.arange(len(x))
        taken: set[int] = set()
        for a, b in zip(i[best_first].tolist(), j[best_first].tolist(), strict=True):
            if a not in taken and b not in taken:
                source[a], source[b] = b, a
                taken.update((a, b))
        self._hand_over(source)

    def _hand_over(self, source: Index) -> None:
        self.route, self.place = self.route[source], self.place[source]
        self.aim, self.aim_room = self.aim[source], self.aim_room[source]

    def recover(self, x: Array, room: Array, stuck: Index) -> None:
        """Find a new aim for those of the `stuck` bodies that a wall cuts off from theirs."""
        sight = 0.9 * self.body.radius
        offset = self.aim[stuck] - x[stuck]
        unsure = stuck[~covered(norm(offset), room[stuck], self.aim_room[stuck], sight)]
        lost = unsure[~self.walls.admit(x[unsure], self.aim[unsure], sight)]
        if not len(lost):
            return
        route = self.route[lost]
        back = np.geomspace(1, 60, _REJOINS) * self.body.stride / self.routes.length[route, None]
        places = np.maximum(self.place[lost, None] - back, 0)
        points = self.routes.at(route[:, None], places)[0].reshape(-1, x.shape[1])
        seen = self.walls.admit(x[lost].repeat(_REJOINS, 0), points, sight).reshape(places.shape)
        found = seen.any(1)
        self.place[lost[found]] = places[found, seen[found].argmax(1)]
        lost = lost[~found]
        self.place[lost[~self.routes.find_again(self.route[lost], x[lost])]] = 0
        self.aim, self.aim_room = self.routes.at(self.route, self.place)
