"""One step of a crowd: bend the moves that bodies wish for so that none collide.

For a pair with unit vector n from j to i, the condition  n·(u_i − u_j) ≥ 2r − |x_i − x_j|  on
their moves u keeps a plane between them. It is linear in time, so it holds throughout the step.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from tdcfm.swarm.arrays import TINY, Array, Index, capped, close_pairs, dot, norm
from tdcfm.swarm.body import Body

_SWEEPS = 60
_RATE, _MOMENTUM = 0.22, 0.8  # stable in the densest packing
_MEMORY = 0.9  # of the last step's pressure, with which this step's search starts
_RECOVERY = 0.5  # of a lost margin, in one step
_GENTLE_BRAKINGS = 30


class Pairs(NamedTuple):
    """Neighbouring bodies i and j, with the direction from j to i."""

    i: Index
    j: Index
    distance: Array
    normal: Array

    @classmethod
    def among(cls, x: Array, within: float) -> Pairs:
        """Find the centres (n, d) that are `within` that distance of each other."""
        i, j = close_pairs(x, within)
        offset = x.take(i, 0) - x.take(j, 0)
        distance = norm(offset)
        return cls(i, j, distance, offset / distance[:, None])

    def approach(self, move: Array) -> tuple[Array, Array]:
        """How far each of the two moves towards the other."""
        return -dot(self.normal, move.take(self.i, 0)), dot(self.normal, move.take(self.j, 0))


class Planes(NamedTuple):
    """Conditions  normal·u ≥ least  on the moves of the bodies `who`."""

    who: Index
    normal: Array
    least: Array


class ContactSolver:
    """Solves for the pressures between bodies, starting from those of the step before."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self._keys, self._pressure = np.full(1, -1), np.zeros(1)

    def give_way(self, wish: Array, pairs: Pairs, planes: Planes) -> Array:
        """The moves (n, d) nearest to `wish` that keep the spacing and respect the planes.

        This is a quadratic programme, solved roughly by accelerated ascent on its dual.
        No move is longer than a stride, so a longer wish only pushes harder.
        """
        body, (count, dim) = self.body, wish.shape
        slack = pairs.distance - body.spacing
        slack = np.where(slack < 0, _RECOVERY * slack, slack)
        toward_j, toward_i = pairs.approach(capped(wish, body.stride))
        near = slack < np.maximum(toward_j, 0) + np.maximum(toward_i, 0) + 0.8 * body.stride
        if not (near.any() or len(planes.who)):
            return capped(wish, body.stride)

        # One row a condition, on two bodies; a plane's second body has no weight.
        first = np.concatenate([pairs.i[near], planes.who])
        second = np.concatenate([pairs.j[near], planes.who])
        normal = np.concatenate([pairs.normal[near], planes.normal])
        least = np.concatenate([-slack[near], planes.least])
        weights = np.concatenate([normal, -normal], 1)
        weights[len(first) - len(planes.who) :, dim:] = 0
        columns = (np.stack([first, second], 1)[..., None] * dim + np.arange(dim)).ravel()
        layout = weights.ravel(), columns, np.arange(0, len(columns) + 1, 2 * dim)
        measure = csr_array(layout, (len(first), wish.size))
        push = csc_array(layout, (wish.size, len(first)))

        keys = first * count + second
        known = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        pressure = _MEMORY * self._pressure[known] * (self._keys[known] == keys)
        before = pressure
        for sweep in range(_SWEEPS):
            trial = pressure + _MOMENTUM * (pressure - before)
            move = capped(wish + (push @ trial).reshape(wish.shape), body.stride)
            shortfall = least - measure @ move.ravel()
            before, pressure = pressure, np.maximum(trial + _RATE * shortfall, 0)
            if sweep % 4 == 3 and shortfall.max() < 0.02 * body.radius:
                break
        order = keys.argsort()
        self._keys, self._pressure = keys[order], pressure[order]
        return move


def brake(move: Array, pairs: Pairs, radius: float) -> Array:
    """Shorten moves (n, d) until no two bodies overlap at any instant of the step.

    This is the guarantee. It always succeeds, since standing still is safe.
    """
    gap = np.maximum(pairs.distance - 2.002 * radius, 0)
    toward_j, toward_i = pairs.approach(move)
    risky = np.maximum(toward_j, 0) + np.maximum(toward_i, 0) > gap
    who = np.stack([pairs.i[risky], pairs.j[risky]])
    approach, gap = np.stack([toward_j[risky], toward_i[risky]]), gap[risky]
    pace, rounds = np.ones(len(move)), 0
    while True:
        braked = approach * pace[who]
        excess = braked[0] + braked[1] - gap
        clash = np.flatnonzero(excess > 1e-12 * radius)
        if not len(clash):
            return move * pace[:, None]
        closing, rounds = np.maximum(braked[:, clash], 0), rounds + 1
        kept = 1 - 1.02 * excess[clash] / (closing.sum(0) + TINY)
        kept = np.maximum(kept, 0) if rounds < _GENTLE_BRAKINGS else 0 * kept
        culprits = who[:, clash]
        np.minimum.at(pace, culprits, pace[culprits] * np.where(closing > 0, kept, 1))
