"""A first look at a problem: where the crowd may go, how far it has to, and how tight it gets."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tdcfm.problem import Problem
from tdcfm.solvers.grid.ends import Unreachable, points_of
from tdcfm.solvers.grid.mesh import Array, Mesh
from tdcfm.solvers.grid.terrain import Terrain

_DRAWS = 1 << 14
_FIRST_NODES, _MOST_NODES = 20_000, 2_500_000
_WIDEST = 8.0  # times the ends' box, in search of a way round walls of unknown extent
MOST_STRANDED = 0.02  # of the crowd, beyond what the luck of sampling explains
_DETOUR = 1.08  # a way that is at most this much longer than the shortest will do


@dataclass(frozen=True)
class Survey:
    """The box from `low` to `high` holds the journey, and `pad` of space round it.

    Nobody need go further than `length`. The ways worth taking can keep `room` from the walls.
    `spreads` are the two ends' deviations in their narrowest directions, and `variance` is
    that of the noise over the whole horizon.
    """

    low: Array
    high: Array
    pad: float
    length: float
    room: float
    spreads: tuple[float, float]
    variance: float


def survey(problem: Problem, variance: float) -> Survey:
    """Look over a problem whose noise has `variance` in all. Refuse it if walls bar the way."""
    ends, low, high, pad = _ends_and_box(problem, variance)
    room = math.inf
    levels = np.linspace(0.001, 0.999, 200)
    gaps = np.quantile(ends[0], levels, axis=0) - np.quantile(ends[1], levels, axis=0)
    length = float(np.linalg.norm(np.abs(gaps).max(0)))
    if any(wall.motion is None for wall in problem.walls):
        low, high, way, room = _explore(problem, ends, low, high, pad)
        length = max(length, way)
    first, last = (np.linalg.eigvalsh(np.atleast_2d(np.cov(end.T, bias=True)))[0] for end in ends)
    spreads = math.sqrt(max(first, 0)), math.sqrt(max(last, 0))
    return Survey(low, high, pad, length, room, spreads, variance)


def require_a_way(problem: Problem) -> None:
    """Refuse a problem on a line or in the plane whose target is cut off by fixed walls."""
    if problem.dim <= 2 and any(wall.motion is None for wall in problem.walls):
        ends, low, high, _ = _ends_and_box(problem, sum(problem.clock(2).variance))
        _connect(problem, ends, low, high)


def _ends_and_box(problem: Problem, variance: float) -> tuple[list[Array], Array, Array, float]:
    """Points of both ends, the box round them, and the space that it leaves on each side."""
    source = points_of(problem, problem.source, 0.0, _DRAWS)
    target = points_of(problem, problem.target, problem.horizon, _DRAWS)
    low, high = np.minimum(source.min(0), target.min(0)), np.maximum(source.max(0), target.max(0))
    pad = max(2 * math.sqrt(variance), 0.04 * float((high - low).max()))
    outer_low, outer_high = _enclosure(problem)
    ends = [points[:: math.ceil(len(points) / _DRAWS)] for points in (source, target)]
    return ends, np.maximum(low - pad, outer_low), np.minimum(high + pad, outer_high), pad


def _explore(
    problem: Problem, ends: list[Array], low: Array, high: Array, pad: float
) -> tuple[Array, Array, float, float]:
    """The box that holds the shortest ways, the longest of those, and the room along them."""
    outer_low, outer_high = _enclosure(problem)
    if np.prod(outer_high - outer_low) < 6 * np.prod(high - low):
        low, high = outer_low, outer_high  # so that agents may start anywhere on a small map
    terrain, marks = _connect(problem, ends, low, high)
    lengths = _lengths(terrain, marks)

    # A way of length L between points D apart strays at most sqrt(L^2 - D^2) / 2 from them.
    nodes, (way, nearest) = terrain.mesh.points.numpy(), terrain.ways(marks[1])
    (starts,) = (marks[0] & np.isfinite(way)).nonzero()
    straight = np.linalg.norm(nodes[starts] - nodes[nearest[starts]], axis=1)
    stray = np.sqrt(np.maximum((way[starts] / 1.09) ** 2 - straight**2, 0))[:, None] / 2
    pairs = nodes[starts], nodes[nearest[starts]]
    mesh = terrain.mesh
    low = np.minimum(mesh.low, (np.minimum(*pairs) - stray).min(0) - pad * (stray.max() > 0))
    high = np.maximum(mesh.high, (np.maximum(*pairs) + stray).max(0) + pad * (stray.max() > 0))
    low, high = np.maximum(low, outer_low), np.minimum(high, outer_high)
    if np.prod(high - low) > 1.1 * np.prod(mesh.high - mesh.low):
        terrain, marks = _connect(problem, ends, low, high)
        lengths = _lengths(terrain, marks)

    room = _room(terrain, marks, lengths)
    # A coarse look misses narrow doors, and misjudges those that it only just finds.
    for enough in (6, 2, 2):
        if room > enough * terrain.mesh.spacing or terrain.mesh.size > _MOST_NODES / 8:
            break
        terrain, marks = _connect(problem, ends, low, high, terrain.mesh.spacing / 2)
        lengths = _lengths(terrain, marks)
        room = _room(terrain, marks, lengths)
    return low, high, float(lengths[np.isfinite(lengths)].max()), room


def _enclosure(problem: Problem) -> tuple[Array, Array]:
    """The box outside which fixed walls block everything; it may be infinite."""
    low, high = np.full(problem.dim, -np.inf), np.full(problem.dim, np.inf)
    for wall in problem.walls:
        if wall.motion is None and (bounds := wall.shape.bounds) is not None:
            a, b = bounds
            beyond = torch.cartesian_prod(*torch.stack([2 * a - b, 2 * b - a], 1))
            if wall.shape.contains(beyond.reshape(-1, problem.dim).to(problem.dtype)).all():
                low, high = np.maximum(low, a.numpy()), np.minimum(high, b.numpy())
    return low, high


def _connect(
    problem: Problem, ends: list[Array], low: Array, high: Array, spacing: float | None = None
) -> tuple[Terrain, list[Array]]:
    """Widen and refine a mesh until it joins the ends; return it and the nodes under each end."""
    outer_low, outer_high = _enclosure(problem)
    known = [wall.shape.bounds for wall in problem.walls if wall.shape.bounds is not None]
    corners = np.array([low, high, *(corner.numpy() for pair in known for corner in pair)])
    widest = _WIDEST * (high - low).max() + 2 * np.ptp(corners, axis=0).max()
    luck = math.sqrt(sum(1 / len(end) for end in ends))
    nodes = _FIRST_NODES if spacing is None else np.prod((high - low) / spacing)
    while True:
        box, stranded = (low, high), 1.0
        while (box[1] - box[0]).max() < widest:
            spacing = (np.prod(box[1] - box[0]) / nodes) ** (1 / problem.dim)
            terrain = Terrain(problem, Mesh.over(*box, spacing), noise=0.0)
            if not terrain.open.any():
                break
            located = (terrain.around(end) for end in ends)
            masses = [np.bincount(n.ravel(), w.ravel(), terrain.mesh.size) for n, w in located]
            shared = np.intersect1d(terrain.parts[masses[0] > 0], terrain.parts[masses[1] > 0])
            stranded, allowed = _stranded(terrain.parts, masses), MOST_STRANDED
            allowed += luck * (len(shared) > 1)
            if stranded <= allowed:
                return terrain, [mass > 0 for mass in masses]
            # A wider box can join only those parts that reach its edge.
            inner = np.pad(np.ones(np.subtract(terrain.mesh.shape, 2), bool), 1).ravel()
            outward = np.isin(terrain.parts, terrain.parts[~inner])
            step = (box[1] - box[0]).max() / 2
            wider = np.maximum(box[0] - step, outer_low), np.minimum(box[1] + step, outer_high)
            if _stranded(terrain.parts * ~outward, masses) > allowed or np.array_equal(wider, box):
                break
            box = wider
        if nodes * 4 > _MOST_NODES:
            raise Unreachable(
                f"the target cannot be reached: walls cut {stranded:.0%} of the crowd off from it. "
                "Keep both ends out of closed rooms, open a way, or lower the obstacle's clearance"
            )
        nodes *= 4


def _stranded(parts: Array, masses: list[Array]) -> float:
    """The share of the crowd that would have to move from one part to another."""
    source, target = (np.bincount(parts, mass / mass.sum()) for mass in masses)
    return float(np.abs(source - target).sum() / 2)


def _lengths(terrain: Terrain, marks: list[Array], margin: float = -math.inf) -> Array:
    """The length of the way to the other end from each node of either."""
    usable = [mark & terrain.open & (terrain.room > margin) for mark in marks]
    if not all(mark.any() for mark in usable):
        return np.full(sum(mark.sum() for mark in marks), np.inf)
    return np.concatenate([terrain.ways(usable[1 - k], margin)[0][marks[k]] for k in (0, 1)])


def _room(terrain: Terrain, marks: list[Array], shortest: Array) -> float:
    """The widest margin round the walls that makes the ways little longer."""
    own = np.concatenate([terrain.room[mark] for mark in marks])
    least, most = terrain.mesh.spacing / 2, max(float(np.quantile(own, 0.75)), terrain.mesh.spacing)
    while most > 1.25 * least:
        margin = math.sqrt(least * most)
        counted = (own > margin) & np.isfinite(shortest)
        longer = _lengths(terrain, marks, margin)[counted] - _DETOUR * shortest[counted]
        fits = counted.any() and np.mean(longer < 2 * margin) > 0.9
        least, most = (margin, most) if fits else (least, margin)
    return least
