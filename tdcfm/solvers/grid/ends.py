"""The source and the target as masses on a mesh."""

import math

import numpy as np
import torch

from tdcfm.marginals import Marginal, Samples
from tdcfm.problem import Problem
from tdcfm.solvers.grid.diffusion import Diffusion, padded
from tdcfm.solvers.grid.mesh import NOTHING, Array, alive
from tdcfm.solvers.grid.terrain import Terrain
from tdcfm.support.randomness import seeded

TAIL = 36.0  # nats below its peak, where an end is cut off
_THINNEST = 2e-5  # of an end


class Unreachable(ValueError):
    """Walls cut the target off from the source."""


def points_of(problem: Problem, end: Marginal, t: float, n: int) -> Array:
    """An end's own samples, or n of its draws, less those in a wall. Always the same ones."""
    with seeded(0):
        points = end.points if isinstance(end, Samples) else end.sample(n)
    return points[~problem.blocked(t, points)].numpy()


def log_masses(terrain: Terrain) -> tuple[Array, Array]:
    """The logarithm of each node's share of the source and of the target.

    Each part of the terrain that walls close off gets as much of the target as of the source.
    """
    problem = terrain.problem
    ends = [_log_mass(terrain, problem.source, 0.0)]
    ends.append(_log_mass(terrain, problem.target, problem.horizon))
    shares = [np.bincount(terrain.parts, np.exp(end)) for end in ends]
    used = np.minimum(*shares) > 1e-9
    if not used.any():
        raise Unreachable("the target cannot be reached on this grid: lower its spacing")
    wanted = np.log(np.where(used, shares[0] / shares[0][used].sum(), 1))
    source, target = (
        end + np.where(used, wanted - np.log(share + 1e-300), NOTHING)[terrain.parts]
        for end, share in zip(ends, shares, strict=True)
    )
    return source, target


def bulk(log_mass: Array) -> Array:
    """An end without its thinnest nodes."""
    rising = np.sort(log_mass[alive(log_mass)])
    least = rising[np.searchsorted(np.exp(rising).cumsum(), _THINNEST)]
    return np.where(log_mass >= least, log_mass, NOTHING)


def _log_mass(terrain: Terrain, end: Marginal, t: float) -> Array:
    mesh, problem = terrain.mesh, terrain.problem
    log_mass = None
    if not isinstance(end, Samples):
        log_mass = end.log_prob(mesh.points).nan_to_num(NOTHING, NOTHING, NOTHING).numpy()
        log_mass = log_mass + mesh.log_volume
    # A density that the nodes do not resolve shows itself by a wrong total.
    if log_mass is None or abs(_log_total(log_mass)) > 0.1:
        log_mass = _smoothed(terrain, points_of(problem, end, t, 1 << 17))
    else:
        for wall in problem.walls:
            log_mass += np.log(np.maximum(1 - terrain.covered(wall, t), 1e-300))
    log_mass[~terrain.open_during(t, t)] = NOTHING
    log_mass[log_mass < log_mass.max() - TAIL] = NOTHING
    return np.where(alive(log_mass), log_mass - _log_total(log_mass), NOTHING)


def _log_total(log_mass: Array) -> float:
    return float(torch.from_numpy(log_mass).logsumexp(0))


def _smoothed(terrain: Terrain, points: Array) -> Array:
    """Points spread over the gaps between them, but not through walls."""
    from scipy.spatial import KDTree

    mesh = terrain.mesh
    nodes, weights = terrain.around(points)
    mass = np.bincount(nodes.ravel(), weights.ravel(), mesh.size)
    field = padded(np.where(mass > 0, np.log(mass + 1e-300), NOTHING))
    few = points[:: 1 + len(points) // 4096]
    gap = np.median(KDTree(few).query(few, [min(3, len(few))])[0])
    width = max(gap * (len(few) / len(points)) ** (1 / mesh.dim) / mesh.spacing, 0.5)
    diffusion = Diffusion(mesh, terrain.open, math.ceil(5 * width))
    for axis in range(mesh.dim):
        field = diffusion.along(axis, field, width)
    return field[: mesh.size]
