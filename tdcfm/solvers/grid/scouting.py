"""Where a crowd goes when its end is free, roughly: enough to lay a mesh over the journey.

A Brownian agent from x ends at y with a probability in proportion to exp(−g(y) − d(x, y)² / 2v),
where g is the end's cost, v the noise's variance and d the length of the way round the walls.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population, Surrounded
from tdcfm.marginals import Relaxed
from tdcfm.marginals.empirical import MOST_ATOMS
from tdcfm.problem import Problem
from tdcfm.sde import integrate
from tdcfm.solvers.grid.crowd import even_crowd
from tdcfm.solvers.grid.domain import Domain, enclosure
from tdcfm.solvers.grid.ends import SURVEY_DRAWS, PointCloud, log_attraction
from tdcfm.solvers.grid.mesh import Array, Mesh, alive

_LATTICES = 1 << 16, 1 << 18, 1 << 20  # nodes; the finer ones in search of a door
_SHRED = 0.01  # of a density
_SCOUTS = 12  # starts that stand for all
_FARTHEST = 500.0  # deviations of the noise: a straight way that long costs 125,000 nats
_UNLIKELY = 12.0  # nats dearer than the best end
_DETOUR = 3.0  # times the best way: so far may walls, other costs and the crowd send an agent
_SMALL_DETOUR = 0.02  # of a journey: as a width, it adds about 3% to the effort
_RIVALS = 0.01  # the share of a cloud that marks the next best ends


def scout(problem: Problem, starts: PointCloud, variance: float) -> list[PointCloud]:
    """Points that stand for the crowd at both ends of a leg whose end is free."""
    end, random = problem.constraints[-1], np.random.default_rng(0)
    x = starts.points[random.choice(len(starts.points), 1024, p=_shares(starts.weights))]
    x = _drifted(problem, np.concatenate([x, starts.points[:MOST_ATOMS]]))
    pad = math.sqrt(2 * _UNLIKELY * variance)
    low, high = x.min(0) - pad, x.max(0) + pad
    crowd = even_crowd(np.array([low, high]), problem.dtype)
    if isinstance(end.end, Relaxed):
        # The crowd's own entropy is then part of the cost, which acts as more noise.
        wanted, variance = PointCloud.of(problem, end).points, (1 + end.end.weight) * variance
        low, high = np.vstack([low, wanted - pad]).min(0), np.vstack([high, wanted + pad]).max(0)
    else:
        low, high = _worth_going(problem, low, high, x, variance, crowd)

    for nodes in _LATTICES if problem.dim > 1 else _LATTICES[:1]:  # a line has no doors
        domain = Domain(problem, _lattice(problem, *_with_walls(problem, low, high), nodes), 0.0)
        gain = log_attraction(problem, end, domain.mesh.points, crowd)
        parts = domain.parts[domain.node_of(x)]
        # A density's last shreds, as in the hollow of a pillar, should not set the mesh.
        counted = np.bincount(parts, None, domain.parts.max() + 1) > _SHRED * len(x)
        counted |= starts.is_given
        scouts, shares, lengths = _scouts(domain, x[counted[parts]])
        odds = gain - lengths**2 / (2 * variance)
        offsets = domain.mesh.points.numpy() - scouts[:, None]
        straight = np.linalg.norm(offsets, axis=2)
        beyond = np.isinf(lengths) & domain.open
        # A better end behind walls may have a door that this lattice is too coarse to show.
        if not (beyond & (gain - straight**2 / (2 * variance) > odds.max(1)[:, None] + 1)).any():
            break
    if not (reached := alive(odds.max(1))).all():
        raise ValueError(
            f"the {end.name} cannot be reached: walls cut the {starts.end.name} off from it near "
            f"{np.round(scouts[reached.argmin()], 3).tolist()}. Open a way, or widen the {end.name}"
        )
    regret = odds.max(1, keepdims=True) - odds
    chances = shares @ _shares(np.exp(-regret))
    if not problem.has_only_walls or problem.free_space.moving.walls or end.uses_population:
        travel = np.take_along_axis(lengths, odds.argmax(1)[:, None], 1) ** 2 / (2 * variance)
        rivals = _local_minima(
            domain.mesh, (regret / (_DETOUR**2 * (_UNLIKELY / 2 + travel))).min(0)
        )
        rivals &= gain > np.median(gain[domain.node_of(x)]) + 1  # staying needs no way
        chances += _RIVALS * rivals / max(rivals.sum(), 1)
    chosen = random.choice(domain.mesh.size, SURVEY_DRAWS, p=_shares(chances))
    points = domain.mesh.points.numpy()[chosen]
    points = points + (random.random(points.shape) - 0.5) * domain.mesh.spacing
    kept = counted[domain.parts[domain.node_of(starts.points)]] | problem.dynamics.has_drift
    return [starts.only(kept), PointCloud(end, points, np.full(len(points), 1 / len(points)))]


def finest_width(problem: Problem, cloud: PointCloud, variance: float, length: float) -> float:
    """The deviation of the wells that a crowd ends in, or of its layer along a sheer edge.

    Both are read where the cost has risen by 2 nats. Steps must end well clear of an edge, but
    that detour counts for little once it is small beside the journey's `length`.
    """
    x, crowd = cloud.points[:256], even_crowd(cloud.points, problem.dtype)
    lengths = math.sqrt(variance) * np.geomspace(1e-3, 2, 64)
    moves = np.multiply.outer(np.outer([-1, 1], lengths), np.eye(problem.dim))
    level, beside = (
        log_attraction(problem, cloud.end, torch.from_numpy(y.reshape(-1, problem.dim)), crowd)
        for y in (x, x + moves[..., None, :])
    )
    rise = level - beside.reshape(*moves.shape[:3], -1)

    def reach(rise: Array) -> Array:
        return np.asarray(np.where(rise > 2, lengths[:, None, None], lengths[-1]).min(0))

    well = np.median((reach(rise[0]) + reach(rise[1])).min(0)) / 4
    layer = np.median(reach(rise.mean(0)).min(0)) / 2
    return float(min(well, max(layer, _SMALL_DETOUR * length)))


def backed_off(problem: Problem, cloud: PointCloud, length: float) -> PointCloud:
    """A free end's points moved off the walls, where there is room: a wall is not a passage."""
    if cloud.end.is_hard:
        return cloud
    space, x = problem.free_space.still, torch.from_numpy(cloud.points).to(problem.dtype)
    distance, normal = space.distance_and_normal(0.0, x)
    for _ in range(4):
        gained, turned = space.distance_and_normal(0.0, x + length / 4 * normal)
        moves = (distance < length) & (gained > distance + length / 8)
        x = x + length / 4 * normal * moves[:, None]
        distance, normal = gained.where(moves, distance), turned.where(moves[:, None], normal)
    return replace(cloud, points=x.double().numpy())


def _drifted(problem: Problem, x: Array) -> Array:
    """Where the base drift alone carries points (n, d)."""
    if not problem.dynamics.has_drift:
        return x

    def drift(t: float, x: Tensor) -> Tensor:
        return problem.base_drift(t, x, Surrounded(Population(x), lambda name: None))

    clock, starts = problem.clock(problem.steps or 400), torch.from_numpy(x).to(problem.dtype)
    ends = integrate(drift, starts, clock, noise=False, times=[problem.horizon])[0]
    return ends.double().numpy().clip(*enclosure(problem))


def _worth_going(
    problem: Problem, low: Array, high: Array, x: Array, variance: float, crowd: Population
) -> tuple[Array, Array]:
    """Widen a box to every place whose terminal cost may repay the way from the starts `x`."""
    end, outer, points, gains = problem.constraints[-1], enclosure(problem), [], []
    for level in range(math.ceil(math.log2(_FARTHEST / math.sqrt(2 * _UNLIKELY))) + 1):
        reach = (2**level - 1) * math.sqrt(2 * _UNLIKELY * variance)
        nodes = _lattice(problem, low - reach, high + reach, _LATTICES[0]).points
        nodes = nodes[~problem.blocked(end.time, nodes)]
        try:
            gains.append(log_attraction(problem, end, nodes, crowd))
        except ValueError:
            if not level:
                raise
            break  # the user's function overflows this far out
        points.append(nodes.numpy())
        if (low - reach <= outer[0]).all() and (high + reach >= outer[1]).all():
            break
    y, gain = np.concatenate(points), np.concatenate(gains)
    gaps = np.stack([x.min(0) - y, y - x.max(0)])
    nearest = np.square(gaps.max(0).clip(0)).sum(1) / (2 * variance)
    farthest = np.square(np.abs(gaps).max(0)).sum(1) / (2 * variance)
    best, searched = y[(gain - farthest).argmax()], np.array([y.min(0), y.max(0)])
    at_the_rim = np.abs(searched - best) < np.ptp(searched, axis=0) / 100
    if (np.isinf(np.stack(outer)) & at_the_rim).any():
        raise ValueError(
            "the terminal cost falls so fast that no way is too long, and draws the crowd away "
            "without bound; give it a least value, or lower sigma"
        )
    good = y[gain - nearest / _DETOUR**2 > (gain - farthest).max() - _UNLIKELY / 2]
    pad = np.ptp(np.vstack([good, x]), axis=0).max() / 32  # a few cells of their lattice
    return np.minimum(low, good.min(0) - pad), np.maximum(high, good.max(0) + pad)


def _with_walls(problem: Problem, low: Array, high: Array) -> tuple[Array, Array]:
    """A box that also holds the ways round the walls in it."""
    corners, size = [low, high], (high - low).max()
    for wall in problem.free_space.still.walls:
        if (bounds := wall.shape.bounds) is not None:
            corners += [bounds[0].numpy() - size / 16, bounds[1].numpy() + size / 16]
    far = _DETOUR * size
    return np.min(corners, 0).clip(low - far), np.max(corners, 0).clip(None, high + far)


def _lattice(problem: Problem, low: Array, high: Array, nodes: int) -> Mesh:
    low, high = (corner.clip(*enclosure(problem)) for corner in (low, high))
    return Mesh.over(low, high, (np.prod(high - low) / nodes) ** (1 / problem.dim))


def _scouts(domain: Domain, x: Array) -> tuple[Array, Array, Array]:
    """Farthest-point samples of the starts, their shares, and their ways' lengths to every node."""
    own, rows, lengths = domain.node_of(x), [0], list[Array]()
    while True:
        lengths.append(domain.ways(np.arange(domain.mesh.size) == own[rows[-1]])[0])
        apart = np.array([length[own] for length in lengths])
        farthest = apart.min(0).max()
        if not farthest or (len(rows) >= _SCOUTS and np.isfinite(farthest)):
            shares = np.bincount(apart.argmin(0), minlength=len(rows)) / len(x)
            return x[rows], shares, np.array(lengths)
        rows.append(int(apart.min(0).argmax()))


def _local_minima(mesh: Mesh, values: Array) -> Array:
    """Which nodes are lower than their neighbours, and lower than 1."""
    from scipy.ndimage import minimum_filter

    lowest = minimum_filter(values.reshape(mesh.shape), 5, mode="constant", cval=-1).ravel()
    return np.asarray((values <= lowest) & (values < 1))


def _shares(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(-1, keepdims=True))
