"""A first look at a problem: where the crowd may go, how far it has to, and how tight it gets."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch

from tdcfm.geometry import OccupancyMap
from tdcfm.geometry.shape import Union
from tdcfm.interactions.base import Sum
from tdcfm.interpolants import Scene
from tdcfm.interpolants.sampler import COARSEST
from tdcfm.interpolants.scouts import PAIRS, Scouts
from tdcfm.marginals.empirical import MOST_ATOMS, Samples
from tdcfm.problem import Problem
from tdcfm.solvers.grid.domain import Domain, enclosure
from tdcfm.solvers.grid.ends import SURVEY_DRAWS, PointCloud, Unreachable, stranded
from tdcfm.solvers.grid.mesh import Array, Mesh
from tdcfm.solvers.grid.scouting import backed_off, finest_width, scout

_FIRST_NODES, _SEARCHED_NODES, _MOST_NODES = 20_000, 320_000, 2_500_000
_WIDEST = 8.0  # times the ends' box, in search of a way round walls of unknown extent
_OUTLYING = 0.0025  # of an end, on each side: leaving it out costs the default tolerance
_CROWDED = 0.1  # of a target, which may lie nearer to a wall than noisy agents can go
_FAR = 4.0  # times the size of the rest of the journey
_OCTILE = 1 / math.cos(math.pi / 8) + 0.01  # a way in eight directions over a straight one
_DETOUR = 1.08  # a way that is at most this much longer than the shortest will do


@dataclass(frozen=True)
class Survey:
    """The box from `low` to `high` holds the journey, and `pad` of space round it.

    Nobody need go further than `length`. The ways worth taking can keep `half_width` from walls.
    `spreads` are the two ends' deviations in their narrowest directions, and `variance` is
    that of the noise over the whole horizon. `ends` are the points that stand for the two ends.
    `cell` is the side of the cells of an occupancy map that the box is aligned with, or 0.
    `detail` is the width of the target's finest structure, and `berth` its distance from walls.
    """

    low: Array
    high: Array
    pad: float
    length: float
    half_width: float
    spreads: tuple[float, float]
    variance: float
    ends: list[PointCloud]
    cell: float
    detail: float
    berth: float


def survey(problem: Problem, variance: float, before: Survey | None = None) -> Survey:
    """Look over a leg whose noise has `variance` in all. Refuse it if walls bar the way.

    `before` is the survey of the leg that leads to this one.
    """
    source, target = problem.constraints
    if before and not source.is_hard:
        ends = [replace(before.ends[1], end=source)]
    else:
        ends = [PointCloud.of(problem, source, SURVEY_DRAWS)]
    if target.is_hard:
        ends.append(PointCloud.of(problem, target, SURVEY_DRAWS))
    else:
        ends = scout(problem, ends[0], variance)
    ends, low, high, pad = _ends_and_box(problem, ends, variance)
    half_width, points = math.inf, [end.points for end in ends]
    levels = np.linspace(0.001, 0.999, 200)
    gaps = np.subtract(*(end.quantiles(levels) for end in ends))
    length = float(np.linalg.norm(np.abs(gaps).max(0)))
    if (ways := _detours(problem, ends)).size:
        outer = enclosure(problem)
        low = np.minimum(low, ways.min((0, 1)) - pad).clip(*outer)
        high = np.maximum(high, ways.max((0, 1)) + pad).clip(*outer)
        length = max(length, float(np.abs(np.diff(ways, axis=0)).max()) * (len(ways) - 1))
    if problem.free_space.still.walls:
        clear = [backed_off(problem, end, math.sqrt(variance) / 3) for end in ends]
        low, high, way, half_width = _explore(problem, clear, low, high, pad)
        length = max(length, way)
    first, last = (np.linalg.eigvalsh(np.atleast_2d(np.cov(x.T, bias=True)))[0] for x in points)
    spreads, cell = (math.sqrt(max(first, 0)), math.sqrt(max(last, 0))), 0.0
    if (cells := _cells(problem)) is not None:
        cell, origin = cells.resolution, np.array(cells.origin)
        low = origin + cell * np.floor((low - origin) / cell + 1e-6)
        high = origin + cell * np.ceil((high - origin) / cell - 1e-6)
        if all(wall.shape is cells for wall in problem.walls):  # no passage is under a cell wide
            half_width = max(half_width, cell / 2 - max(wall.clearance for wall in problem.walls))
    if target.is_hard:
        detail = _detail(ends[1], spreads[1])
    else:
        detail = finest_width(problem, ends[1], variance, length)
    berth = _berth(problem, ends[1])
    return Survey(low, high, pad, length, half_width, spreads, variance, ends, cell, detail, berth)


def _detours(problem: Problem, ends: list[PointCloud]) -> Array:
    """Paths (instants, k, d) that costs or a drift draw far from the straight way, walls aside."""
    terms = [(1.0, each) for each in problem.soft_obstacles] + problem.fields.terms()
    open_, instants = problem.changed(interaction=Sum.of(terms)), list(range(COARSEST + 1))
    x0, x1 = (torch.from_numpy(end.points).to(problem.dtype) for end in ends)
    x0, x1 = (x[torch.randint(len(x), (PAIRS,))].T for x in (x0, x1))
    lines = x0.lerp(x1, torch.linspace(0, 1, len(instants)).to(x0)[:, None, None])
    scouts = Scouts(Scene(open_, open_.clock(COARSEST), COARSEST), instants, lines)
    return scouts.ways.mT.double().numpy()


def _cells(problem: Problem) -> OccupancyMap | None:
    """A fixed wall whose cells a mesh can be aligned with."""
    for wall in problem.free_space.still.walls:
        for shape in wall.shape.parts if isinstance(wall.shape, Union) else [wall.shape]:
            if isinstance(shape, OccupancyMap) and not shape.yaw:
                return shape
    return None


def _ends_and_box(
    problem: Problem, ends: list[PointCloud], variance: float
) -> tuple[list[PointCloud], Array, Array, float]:
    """Points of both ends, the box round them, and the space that it leaves on each side."""
    corners = np.concatenate([end.quantiles(np.array([_OUTLYING, 1 - _OUTLYING])) for end in ends])
    far = _FAR * (np.ptp(corners, axis=0).max() + 4 * math.sqrt(variance))
    ends = [_without_outliers(end, corners.min(0) - far, corners.max(0) + far) for end in ends]
    points = np.concatenate([end.points for end in ends])
    low, high = points.min(0), points.max(0)
    pad = max(2 * math.sqrt(variance), 0.04 * float((high - low).max()))
    outer_low, outer_high = enclosure(problem)
    return ends, np.maximum(low - pad, outer_low), np.minimum(high + pad, outer_high), pad


def _without_outliers(cloud: PointCloud, low: Array, high: Array) -> PointCloud:
    """The points in a box. Only a target's few strays, or a density's last tail, may be lost."""
    outside = ~cloud.within(low, high)
    if not (cloud.end.is_hard and outside.any()):
        return cloud
    fault = f"{cloud.naming(outside)} lies too far from the rest for one mesh to hold both"
    share = cloud.weights[outside].sum()
    if not cloud.is_given:
        if share > _OUTLYING / 10:
            raise ValueError(f"{fault}; cut off such heavy tails, or use tdcfm.FBSDESolver()")
    elif cloud.is_atomic or not cloud.end.time:
        raise ValueError(f"{fault}; remove it, or use tdcfm.FBSDESolver()")
    else:
        warnings.warn(f"{fault}, so {share:.2%} of the target is left out", stacklevel=2)
    return cloud.only(~outside)


def _detail(cloud: PointCloud, spread: float) -> float:
    """The width of an end's finest structure: the gap between atoms, or a mode's deviation."""
    marginal, x = cloud.end.marginal, torch.from_numpy(cloud.points[:256])
    if cloud.end.atoms is not None:
        return cloud.end.atoms.spacing
    if isinstance(marginal, Samples):
        return marginal.bandwidth if len(marginal.points) <= MOST_ATOMS else spread
    # A Gaussian's log-density has the curvature -1 / deviation^2.
    nudges = spread / 100 * torch.eye(x.shape[1], dtype=x.dtype, device="cpu")
    bends = [
        2 * marginal.log_prob(x) - marginal.log_prob(x + nudge) - marginal.log_prob(x - nudge)
        for nudge in nudges
    ]
    bend = float(torch.stack(bends).nan_to_num(0, 0, 0).amax(0).median())
    return spread / max(100 * math.sqrt(max(bend, 0)), 1)


def _berth(problem: Problem, cloud: PointCloud) -> float:
    """How far from walls to keep out of every atom of an end stays, or most of its density."""
    x = torch.from_numpy(cloud.points).to(problem.dtype)
    distances = problem.free_space.keep_out.distance(cloud.end.time, x).sort().values
    share = _CROWDED * (1 if cloud.end.is_hard else 2)  # scouts do not know that noise shuns walls
    return max(float(distances[0 if cloud.is_atomic else int(share * len(x))]), 0.0)


def _explore(
    problem: Problem, ends: list[PointCloud], low: Array, high: Array, pad: float
) -> tuple[Array, Array, float, float]:
    """The box that holds the shortest ways, the longest of those, and their half-width."""
    outer_low, outer_high = enclosure(problem)
    if np.prod(outer_high - outer_low) < 6 * np.prod(high - low):
        low, high = outer_low, outer_high  # so that agents may start anywhere on a small map
    domain, marks = _connect(problem, ends, low, high)
    lengths = _lengths(domain, marks)

    # A way of length L between points D apart strays at most sqrt(L^2 - D^2) / 2 from them.
    nodes, (way, nearest) = domain.mesh.points.numpy(), domain.ways(marks[1])
    (starts,) = (marks[0] & np.isfinite(way)).nonzero()
    offsets = nodes[starts] - nodes[nearest[starts]]
    straight = np.linalg.norm(offsets, axis=1)
    stray = np.sqrt(np.maximum((way[starts] / _OCTILE) ** 2 - straight**2, 0))[:, None] / 2
    pairs = nodes[starts], nodes[nearest[starts]]
    mesh = domain.mesh
    low = np.minimum(mesh.low, (np.minimum(*pairs) - stray).min(0) - pad * (stray.max() > 0))
    high = np.maximum(mesh.high, (np.maximum(*pairs) + stray).max(0) + pad * (stray.max() > 0))
    low, high = np.maximum(low, outer_low), np.minimum(high, outer_high)
    if np.prod(high - low) > 1.1 * np.prod(mesh.high - mesh.low):
        domain, marks = _connect(problem, ends, low, high)
        lengths = _lengths(domain, marks)

    # A coarse look may miss a narrow door, if it finds a long way round.
    if stray.max() > 4 * domain.mesh.spacing and domain.mesh.size < _SEARCHED_NODES:
        spacing = (np.prod(high - low) / _SEARCHED_NODES) ** (1 / problem.dim)
        finer, finer_marks = _connect(problem, ends, low, high, spacing)
        ways = finer.ways(finer_marks[1])[0][finer.node_of(nodes[starts])]
        if np.mean(_DETOUR * ways + 4 * domain.mesh.spacing < way[starts]) > _CROWDED:
            domain, marks, lengths = finer, finer_marks, _lengths(finer, finer_marks)

    half_width = _half_width(domain, marks, lengths)
    # It also misjudges the doors that it only just finds.
    for enough in (6, 2, 2):
        if half_width > enough * domain.mesh.spacing or domain.mesh.size > _MOST_NODES / 8:
            break
        domain, marks = _connect(problem, ends, low, high, domain.mesh.spacing / 2)
        lengths = _lengths(domain, marks)
        half_width = _half_width(domain, marks, lengths)
    return low, high, float(lengths[np.isfinite(lengths)].max()), half_width


def _connect(
    problem: Problem, ends: list[PointCloud], low: Array, high: Array, spacing: float | None = None
) -> tuple[Domain, list[Array]]:
    """Widen and refine a mesh until it joins the ends; return it and the nodes under each end."""
    outer_low, outer_high = enclosure(problem)
    known = [wall.shape.bounds for wall in problem.walls if wall.shape.bounds is not None]
    corners = np.array([low, high, *(corner.numpy() for pair in known for corner in pair)])
    widest = _WIDEST * (high - low).max() + 2 * np.ptp(corners, axis=0).max()
    nodes = _FIRST_NODES if spacing is None else np.prod((high - low) / spacing)
    while True:
        box, fault = (low, high), "walls fill the space"
        while (box[1] - box[0]).max() < widest:
            spacing = (np.prod(box[1] - box[0]) / nodes) ** (1 / problem.dim)
            domain = Domain(problem, Mesh.over(*box, spacing), noise=0.0)
            if not domain.open.any():
                break
            if not (found := stranded(domain, ends, domain.parts)):
                under = (domain.around(end.points) for end in ends)
                return domain, [np.bincount(n[w > 0], None, domain.mesh.size) > 0 for n, w in under]
            fault = found
            # A wider box can join only those parts that reach its edge.
            inner = np.pad(np.ones(np.subtract(domain.mesh.shape, 2), bool), 1).ravel()
            outward = np.isin(domain.parts, domain.parts[~inner])
            step = (box[1] - box[0]).max() / 2
            wider = np.maximum(box[0] - step, outer_low), np.minimum(box[1] + step, outer_high)
            if np.array_equal(wider, box) or stranded(domain, ends, domain.parts * ~outward):
                break
            box = wider
        if nodes * 4 > _MOST_NODES:
            raise Unreachable(
                f"the target cannot be reached: {fault}. Keep both ends out of closed rooms, "
                "open a way, or lower the obstacle's clearance"
            )
        nodes *= 4


def _lengths(domain: Domain, marks: list[Array], margin: float = -math.inf) -> Array:
    """The length of the way to the other end from each node of either."""
    usable = [mark & domain.open & (domain.distance > margin) for mark in marks]
    if not all(mark.any() for mark in usable):
        return np.full(sum(mark.sum() for mark in marks), np.inf)
    return np.concatenate([domain.ways(usable[1 - k], margin)[0][marks[k]] for k in (0, 1)])


def _half_width(domain: Domain, marks: list[Array], shortest: Array) -> float:
    """The widest margin round the walls that makes the ways little longer."""
    own = np.concatenate([domain.distance[mark] for mark in marks])
    least, most = domain.mesh.spacing / 2, max(float(np.quantile(own, 0.75)), domain.mesh.spacing)
    while most > 1.25 * least:
        margin = math.sqrt(least * most)
        counted = (own > margin) & np.isfinite(shortest)
        longer = _lengths(domain, marks, margin)[counted] - _DETOUR * shortest[counted]
        fits = counted.any() and np.mean(longer < 2 * margin) > 0.9
        least, most = (margin, most) if fits else (least, margin)
    return least
