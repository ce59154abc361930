"""Which body takes which goal."""

from typing import TYPE_CHECKING

import numpy as np

from tdcfm.swarm.arrays import TINY, Array, Index

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK = 2048  # the most points matched exactly at once
_POWER = 8  # of the distances on a graph, so that the longest all but decides the assignment
_DISTANCES = 10_000_000  # held at once


def matched(points: Array, others: Array) -> Array:
    """`others` in the order of least squared distance from `points`; roughly, for many."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    if len(points) <= _BLOCK:
        return others[linear_sum_assignment(cdist(points, others, "sqeuclidean"))[1]]
    axis, partners = others.var(0).argmax(), np.empty_like(points)
    halves = (np.array_split(v[:, axis].argsort(), 2) for v in (points, others))
    for ours, theirs in zip(*halves, strict=True):
        partners[ours] = matched(points[ours], others[theirs])
    return partners


def matched_on_graph(links: "csr_array", starts: Index, goals: Index) -> tuple[Index, Array]:
    """Which of the nodes `goals` each start takes, and how far it is: nearly the bottleneck
    assignment. If some must take a goal that they cannot reach, their distance is infinite.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse.csgraph import dijkstra

    blocks = np.array_split(starts, 1 + len(starts) * links.shape[0] // _DISTANCES)
    far = np.vstack([dijkstra(links, indices=block)[:, goals] for block in blocks])
    longest = far.max(where=np.isfinite(far), initial=TINY)
    rows, taken = linear_sum_assignment(np.minimum((far / longest) ** _POWER, len(far) + 1))
    return taken, far[rows, taken]
