"""The array types and vector helpers that the swarm planner shares."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Array = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]

TINY = 1e-300


def dot(a: Array, b: Array) -> Array:
    """Inner products along the last axis."""
    return np.einsum("...d,...d->...", a, b)


def norm(v: Array) -> Array:
    """Lengths along the last axis."""
    return np.sqrt(dot(v, v))


def unit(v: Array) -> Array:
    """Directions along the last axis; zero stays zero."""
    return v / (norm(v) + TINY)[..., None]


def capped(v: Array, most: float | Array) -> Array:
    """Vectors shortened, where need be, to the length `most`."""
    return v * (most / np.maximum(norm(v), most + TINY))[..., None]


def close_pairs(x: Array, within: float) -> tuple[Index, Index]:
    """The indices i < j of the points (n, d) that lie `within` that distance of each other."""
    i, j = KDTree(x, balanced_tree=False).query_pairs(within, output_type="ndarray").T
    return i, j


def closest_approach(offset: Array, change: Array) -> tuple[Array, Array]:
    """The share s of a step, from 0 to 1, at which offset + s change is shortest; that vector."""
    when = np.clip(-dot(offset, change) / (dot(change, change) + TINY), 0, 1)
    return when, offset + when[:, None] * change


def near_misses(before: Array, after: Array, within: float) -> tuple[Index, Index, Array, Array]:
    """The pairs i < j that come `within` that distance as points (n, d) move straight.

    Also returns the share of the step at which each pair is closest, and its distance then.
    """
    move = after - before
    i, j = close_pairs(before + move / 2, within + norm(move - move.mean(0)).max())
    offset, change = before.take(i, 0) - before.take(j, 0), move.take(i, 0) - move.take(j, 0)
    when, closest = closest_approach(offset, change)
    distance = norm(closest)
    near = distance < within
    return i[near], j[near], when[near], distance[near]
