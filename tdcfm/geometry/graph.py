"""The route finder: Dijkstra's shortest ways on a graph of free places.

Meshes, roadmaps, lattices and maps of cells differ only in how they choose nodes and links.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array = NDArray[Any]

_POWER = 8  # of the distances, so that the longest all but decides an assignment


class Tree(NamedTuple):
    """How `far` each node is from its nearest `root`, and its `parent` on the way there."""

    far: Array
    parent: Array
    root: Array

    def way_from(self, node: int) -> list[int]:
        """The nodes up to the root."""
        way = [int(node)]
        while (node := self.parent[node]) >= 0:
            way.append(int(node))
        return way


@dataclass(frozen=True)
class Graph:
    """Points `nodes` (k, d), and the lengths of the `links` between them, which go both ways."""

    nodes: Array
    links: csr_array

    @staticmethod
    def linked(count: int, i: Array, j: Array, lengths: Array) -> csr_array:
        """Links between the nodes i and j, of `count` in all. No pair may be listed twice."""
        from scipy.sparse import csr_array

        ends = np.array([np.r_[i, j], np.r_[j, i]], np.int32)  # as SciPy before 1.15 needs them
        return csr_array((np.r_[lengths, lengths], tuple(ends)), (count, count))

    def tree(self, roots: int | Array, prices: Array | None = None) -> Tree:
        """The shortest ways to `roots`, with `prices` in place of the links' own `data`."""
        from scipy.sparse.csgraph import dijkstra

        links = self.links if prices is None else self.links.copy()
        if prices is not None:
            links.data = prices
        return Tree(*dijkstra(links, indices=roots, return_predecessors=True, min_only=True))

    def matched(self, starts: Array, goals: Array) -> tuple[Array, Array]:
        """Which of the nodes `goals` each start takes, and how far it is: nearly the bottleneck
        assignment. If some must take a goal that they cannot reach, their distance is infinite.
        """
        from scipy.optimize import linear_sum_assignment

        far = np.stack([self.tree(start).far[goals] for start in starts])
        longest = far.max(where=np.isfinite(far), initial=1e-300)
        rows, taken = linear_sum_assignment(np.minimum((far / longest) ** _POWER, len(far) + 1))
        return taken, far[rows, taken]
