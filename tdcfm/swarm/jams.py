"""Who pushes and who gives way, so that queues keep moving.

Bodies that all press towards a door form an arch across it, which pressure only makes firmer.
So effort fades from the front of a queue to its back. Where bodies stick all the same, one near
the front pushes on while the others ease off, and if that fails they back away.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tdcfm.swarm.arrays import TINY, Array, Mask, dot, unit
from tdcfm.swarm.body import Body
from tdcfm.swarm.contacts import Pairs

_PUSH, _USUAL, _EASE, _BACK = 5.0, 1.0, 0.03, -0.3  # a body's role, as its effort
_FADE = 0.5  # from one body of a queue to the next
_FAINTEST = 0.05
_FLOWING = 2.0  # strides of headway by any one body, which show that its jam is clearing


class Efforts:
    """How hard each of `count` bodies presses on with its wish."""

    def __init__(self, count: int, body: Body, rng: np.random.Generator) -> None:
        self.body, self.rng = body, rng
        self._in_queue, self._role = np.ones(count), np.full(count, _USUAL)

    def now(self, pairs: Pairs, wish: Array, last_move: Array) -> Array:
        """This step's efforts (n,). Each call carries the fading one body further back."""
        toward_j, toward_i = pairs.approach(unit(wish))
        queued = self._touching(pairs) & (np.maximum(toward_j, toward_i) > 0.3)
        i, j, i_follows = pairs.i[queued], pairs.j[queued], (toward_j > toward_i)[queued]
        ahead, self._in_queue = self._in_queue[np.where(i_follows, j, i)], np.ones(len(wish))
        np.minimum.at(
            self._in_queue, np.where(i_follows, i, j), np.maximum(_FADE * ahead, _FAINTEST)
        )
        # A queue that is on the move needs no holding back.
        pace = np.maximum(dot(last_move, wish), 0) / (dot(wish, wish) + TINY)
        usual = np.minimum(self._in_queue + 2.5 * pace, 1)
        other = np.where(self._role == _EASE, _EASE + 0.4 * self._in_queue, self._role)
        return np.where(self._role == _USUAL, usual, other)

    def review(
        self, pairs: Pairs, heading: Array, stuck: Mask, headway: Array, walled: Array, dire: bool
    ) -> None:
        """Choose in each jam the body that pushes, until the next review.

        `heading` (n, d) is a unit vector, or zero once parked; `headway` (n,) is the way made
        along it, and `walled` (n,) how squarely it meets a wall. If `dire`, every jam backs away.
        """
        if not stuck.any():
            self._role = np.full(len(stuck), _USUAL)
            return
        touching, under_way = self._touching(pairs), dot(heading, heading) > 0
        links = touching & under_way[pairs.i] & under_way[pairs.j]
        graph = coo_array((links[links], (pairs.i[links], pairs.j[links])), (len(stuck),) * 2)
        jam = connected_components(graph, directed=False)[1]
        failed = stuck & (self._role == _PUSH)
        flowing = np.bincount(jam, headway > _FLOWING * self.body.stride) > 0
        stalled = (np.bincount(jam, stuck if dire else failed) > 0) & ~flowing

        hindrance = 0.5 * self.rng.random(len(stuck)) + walled + failed
        for who, toward in zip((pairs.i, pairs.j), pairs.approach(heading), strict=True):
            np.add.at(hindrance, who, np.maximum(toward, 0) * touching)
        ranked = np.flatnonzero(stuck)[hindrance[stuck].argsort()]
        self._role = np.where(stalled[jam], _BACK, np.where(stuck, _EASE, _USUAL))
        self._role[ranked[np.unique(jam[ranked], return_index=True)[1]]] = _PUSH

    def _touching(self, pairs: Pairs) -> Mask:
        return pairs.distance < self.body.spacing + 0.25 * self.body.radius
