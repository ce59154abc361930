"""Shortest ways for a body where the density plan's own way is too narrow for it."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from tdcfm.geometry.graph import Graph
from tdcfm.swarm.arrays import Array, Index, close_pairs, norm
from tdcfm.swarm.walls import Walls, covered

_MOST_NODES = 300_000
_PADDINGS = (0.25, 1.0, 3.0)  # of the journey's extent; a wider map is drawn only if need be
_ENTRANCES = 8
_MOST_SEARCH = 2e8  # links visited to assign goals afresh: a few seconds


@dataclass(frozen=True)
class _Lattice(Graph):
    """A graph over the places, within a box, where a body fits."""

    cell: float

    @classmethod
    def draw(cls, walls: Walls, low: Array, high: Array, radius: float) -> _Lattice:
        cell = max(radius, float(np.prod(high - low) / _MOST_NODES) ** (1 / len(low)))
        axes = [np.arange(a, b + cell, cell) for a, b in zip(low, high, strict=True)]
        nodes = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(low))
        # Easing the nodes off the walls lines them up in gaps that the lattice would miss.
        nodes, room = walls.ease(nodes[walls.room(nodes) > 0.3 * radius], 1.1 * radius)
        nodes, room = nodes[room > 1.01 * radius], room[room > 1.01 * radius]
        i, j = close_pairs(nodes, 1.8 * cell)
        length = norm(nodes[i] - nodes[j])
        free = covered(length, room[i], room[j], radius)
        free[~free] = walls.admit(nodes[i[~free]], nodes[j[~free]], radius, bend=True)
        links = cls.linked(len(nodes), i[free], j[free], length[free] + 1e-6 * cell)
        return cls(nodes, links, cell)

    def entrances(self, walls: Walls, x: Array, radius: float) -> Index:
        """For each point, the nearest node that a body can go to, or -1."""
        if len(self.nodes) < _ENTRANCES:
            return np.full(len(x), -1)
        near = KDTree(self.nodes, balanced_tree=False).query(x, _ENTRANCES)[1]
        free = walls.admit(x.repeat(_ENTRANCES, 0), self.nodes[near.ravel()], radius, bend=True)
        free = free.reshape(near.shape)
        return np.where(free.any(1), near[np.arange(len(x)), free.argmax(1)], -1)

    def ways(self, first: Index, last: Index) -> dict[int, Array]:
        """Near-shortest ways between nodes, by their number, for the pairs that have one."""
        found, waiting = {}, np.flatnonzero((first >= 0) & (last >= 0))
        while len(waiting):
            # One search serves all the goals that are near its root, for their journey's length.
            tree = self.tree(last[waiting[0]])
            out, back = tree.far[first[waiting]], tree.far[last[waiting]]
            served = np.isfinite(back) & (back <= 0.04 * out + 2 * self.cell)
            for k in waiting[served & np.isfinite(out)]:
                down, up = tree.way_from(first[k]), tree.way_from(last[k])
                while min(len(down), len(up)) > 1 and down[-2] == up[-2]:
                    del down[-1], up[-1]
                found[int(k)] = self.nodes[down + up[::-1]]
            waiting = waiting[~served]
        return found


@dataclass
class DetourFinder:
    """Finds ways among `walls` near the box from `low` to `high`. Draws nothing until asked."""

    walls: Walls
    low: Array
    high: Array
    radius: float
    _lattices: dict[float, _Lattice] = field(default_factory=dict)

    def rematched(self, starts: Array, goals: Array) -> Array:
        """The goals (n, d) in the order that shortens the longest way, if that is quick to find."""
        for padding in _PADDINGS if len(starts) > 1 else ():
            lattice, first, last = self._entered(padding, starts, goals)
            if len(starts) * lattice.links.nnz > _MOST_SEARCH or min(*first, *last) < 0:
                break
            taken, lengths = lattice.matched(first, last)
            if np.isfinite(lengths).all() or padding == _PADDINGS[-1]:
                return goals[taken]
        return goals

    def ways(self, starts: Array, goals: Array) -> dict[int, Array]:
        """Polylines from starts (n, d) to goals (n, d), by row, for the rows that have a way."""
        found: dict[int, Array] = {}
        for padding in _PADDINGS:
            rows = np.setdiff1d(np.arange(len(starts)), list(found))
            if not len(rows):
                break
            lattice, first, last = self._entered(padding, starts[rows], goals[rows])
            for k, way in lattice.ways(first, last).items():
                found[int(rows[k])] = np.vstack([starts[rows[k]], way, goals[rows[k]]])
        return found

    def _entered(self, padding: float, *ends: Array) -> tuple[_Lattice, Index, Index]:
        """The lattice of that padding, and the entrances of the starts and of the goals."""
        if padding not in self._lattices:
            pad = padding * (self.high - self.low).max() + 4 * self.radius
            box = self.low - pad, self.high + pad
            self._lattices[padding] = _Lattice.draw(self.walls, *box, self.radius)
        lattice = self._lattices[padding]
        first, last = (lattice.entrances(self.walls, x, 0.95 * self.radius) for x in ends)
        return lattice, first, last
