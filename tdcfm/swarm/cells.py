"""Plans from cell to cell, on a map whose cells each hold one body."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from tdcfm.geometry import OccupancyMap
from tdcfm.geometry.graph import Graph
from tdcfm.swarm.arrays import Array, Index, close_pairs, dot, norm
from tdcfm.swarm.body import WALL_ROOM
from tdcfm.swarm.lacam import lacam
from tdcfm.swarm.refusals import no_way
from tdcfm.swarm.roster import Roster
from tdcfm.swarm.tswap import tswap
from tdcfm.swarm.walls import Walls

TICKS = 8  # frames of a plan for each move from cell to cell
_TOLLS = (0.1, 1.0, 4.0)  # on busy cells, tried in turn while queues delay the last arrival
_SEARCHES = 4  # at most, for groups whose plan takes over twice their longest journey


@dataclass(frozen=True)
class CellGraph(Graph):
    """The centres of the cells where a body fits, linked to their four neighbours."""

    side: float
    radius: float

    @classmethod
    def of(cls, walls: Walls, radius: float) -> CellGraph | None:
        """The graph of the occupancy map among `walls`, if there is one with cells that large."""
        maps = (shape for shape in walls.parts if isinstance(shape, OccupancyMap))
        grid = next((grid for grid in maps if grid.resolution >= 2 * WALL_ROOM * radius), None)
        if grid is None:
            return None
        side, cos, sin = grid.resolution, math.cos(grid.yaw), math.sin(grid.yaw)
        cells = np.argwhere(~grid.blocked.numpy()) + 0.5
        centres = side * cells @ [[cos, sin], [-sin, cos]] + grid.origin
        centres = centres[walls.room(centres) >= WALL_ROOM * radius]
        i, j = close_pairs(centres, 1.1 * side)
        free = walls.admit(centres[i], centres[j], radius)
        links = cls.linked(len(centres), i[free], j[free], np.ones(free.sum()))
        return cls(centres, links, side, radius)

    def has(self, *points: Array) -> bool:
        """Whether all the points (n, 2) are centres."""
        off = KDTree(self.nodes).query(np.vstack(points))[0]
        return bool(off.max() < 1e-3 * self.side)

    def plan(
        self,
        starts: Array,
        goals: Array,
        exact: bool,
        roster: Roster,
        rng: np.random.Generator,
        tell: Callable[[float], None],
    ) -> Array | None:
        """Frames (k, n, 2) from `starts` to `goals`, or to their cells' centres unless `exact`.

        There are none only if bodies lack cells of their own. `tell` gets the share that is done.
        """
        first, last = self._cells_for(starts), self._cells_for(goals)
        if first is None or last is None:
            return None
        assigned, lengths = last.copy(), np.empty(len(last))
        for rows in roster.rows:
            order, lengths[rows] = self.matched(first[rows], last[rows])
            assigned[rows] = last[rows][order]
        for row in np.flatnonzero(np.isinf(lengths))[:1]:
            raise no_way(int(row), starts, roster, self.radius)
        if roster.groups.any():
            searches = _searches(partial(lacam, self, first, assigned, roster.groups, rng, tell))
            frames = self._quickest(searches, 2 * lengths.max())
        else:
            searches = self._unlabelled(first, assigned, lengths, tell)
            frames = self._quickest(searches, 1.05 * lengths.max())
        ends = goals[KDTree(self.nodes[last]).query(frames[-1])[1]] if exact else frames[-1]
        entry, leaving = self._line(starts, frames[0]), self._line(frames[-1], ends)
        return np.concatenate([entry, frames[1:-1], leaving])

    def _quickest(self, searches: Iterator[Index], enough: float) -> Array:
        """The best of a few plans, or the first that lasts no longer than `enough` cells take."""
        plans = []
        for nodes in searches:
            plans.append(self._closed_up(nodes))
            if len(plans[-1]) - 1 <= TICKS * enough:
                break
        return min(plans, key=len)

    def _unlabelled(
        self, starts: Index, goals: Index, lengths: Array, tell: Callable[[float], None]
    ) -> Iterator[Index]:
        """Plans for bodies that are all alike."""
        for tried, toll in enumerate(_TOLLS, 1):
            tell(tried / (len(_TOLLS) + 1))
            yield tswap(self._routes(starts, goals, lengths, toll))

    def _line(self, a: Array, b: Array) -> Array:
        """Frames from a to b, both included, at no more than a cell in `TICKS`."""
        return np.linspace(a, b, 1 + math.ceil(TICKS * norm(b - a).max() / self.side - 1e-9))

    def _cells_for(self, x: Array) -> Index | None:
        """A cell of its own for each point (n, 2), within one step of it, if there are enough."""
        if len(x) > len(self.nodes):
            return None
        near = KDTree(x).sparse_distance_matrix(KDTree(self.nodes), self.side, 2, "ndarray")
        ends = near["i"].astype(np.int32), near["j"].astype(np.int32)
        costs = csr_array((1 + (near["v"] / self.side) ** 2, ends), (len(x), len(self.nodes)))
        try:
            return min_weight_full_bipartite_matching(costs)[1]
        except ValueError:
            return None

    def _closed_up(self, nodes: Index) -> Array:
        """Retime a plan in whole steps so that bodies follow as closely as is safe (MAPF-POST).

        Bodies visit each cell in the same order. One may be a diameter behind another in line, and
        sqrt(2) diameters behind one that leaves the cell at right angles.
        """
        diameter = 2 * TICKS * self.radius / self.side
        in_line, across = math.ceil(1.1 * diameter), math.ceil(1.02 * 2**0.5 * diameter)
        arrived = np.zeros(nodes.shape[1], int)
        left_at, left_by = np.full(len(self.nodes), -across), np.zeros_like(self.nodes)
        moves = []
        for before, after in pairwise(nodes):
            who = np.flatnonzero(before != after)
            cell, entered = before[who], after[who]
            left_by[cell] = move = self.nodes[entered] - self.nodes[cell]
            straight = dot(move, left_by[entered]) > self.side**2 / 2
            headway, leaves = np.where(straight, in_line, across) - TICKS, arrived[who]
            left_at[cell] = leaves
            while ((later := np.maximum(leaves, left_at[entered] + headway)) > leaves).any():
                left_at[cell] = leaves = later
            arrived[who] = leaves + TICKS
            moves.append((who, leaves, move))
        change = np.zeros((arrived.max() + 1, *self.nodes[nodes[0]].shape))
        for who, leaves, move in moves:
            change[leaves + np.arange(1, TICKS + 1)[:, None], who] = move / TICKS
        return self.nodes[nodes[0]] + change.cumsum(0)

    def _routes(self, starts: Index, goals: Index, lengths: Array, toll: float) -> list[list[int]]:
        """Cheapest routes, the longest journey first, where each makes its cells dearer."""
        routes, load = [[int(start)] for start in starts], np.zeros(len(self.nodes))
        for body in np.argsort(-lengths, kind="stable"):
            tree = self.tree(goals[body], (1 + toll * load**2 / len(starts))[self.links.indices])
            routes[body] = tree.way_from(starts[body])
            load[routes[body]] += 1
        return routes


def _searches(search: Callable[[], Index]) -> Iterator[Index]:
    """A few random searches: in a maze, one's plan may be thrice another's."""
    yield search()
    with suppress(RuntimeError):  # a later search that gives up takes nothing from the first
        for _ in range(_SEARCHES - 1):
            yield search()
