"""Shortest ways between the places where a body fits, by Dijkstra's algorithm."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tdcfm.swarm.arrays import TINY, Array, Index

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_POWER = 8  # of the distances, so that the longest all but decides an assignment


class Tree(NamedTuple):
    """How `far` each node is from a root, and its `parent` on the shortest way there."""

    far: Array
    parent: Index

    def way_from(self, node: int) -> list[int]:
        """The nodes up to the root."""
        way = [int(node)]
        while (node := self.parent[node]) >= 0:
            way.append(int(node))
        return way


@dataclass(frozen=True)
class Graph:
    """Points `nodes` (k, d), and the lengths of the `links` between them."""

    nodes: Array
    links: "csr_array"

    @staticmethod
    def linked(count: int, i: Index, j: Index, lengths: Array) -> "csr_array":
        """Links both ways between the nodes i and j, of `count` in all."""
        from scipy.sparse import csr_array

        ends = np.array([np.r_[i, j], np.r_[j, i]], np.int32)
        return csr_array((np.r_[lengths, lengths], tuple(ends)), (count, count))

    def tree(self, root: int, prices: Array | None = None) -> Tree:
        """The shortest ways to `root`, with `prices` in place of the links' own `data`."""
        from scipy.sparse.csgraph import dijkstra

        links = self.links if prices is None else self.links.copy()
        if prices is not None:
            links.data = prices
        return Tree(*dijkstra(links, indices=root, return_predecessors=True))

    def matched(self, starts: Index, goals: Index) -> tuple[Index, Array]:
        """Which of the nodes `goals` each start takes, and how far it is: nearly the bottleneck
        assignment. If some must take a goal that they cannot reach, their distance is infinite.
        """
        from scipy.optimize import linear_sum_assignment

        far = np.stack([self.tree(start).far[goals] for start in starts])
        longest = far.max(where=np.isfinite(far), initial=TINY)
        rows, taken = linear_sum_assignment(np.minimum((far / longest) ** _POWER, len(far) + 1))
        return taken, far[rows, taken]
