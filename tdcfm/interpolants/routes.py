"""The route finder: straight, with one sidestep, or by way of a roadmap."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interactions.obstacle import WALL_COST
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.roadmap import Roadmap, join_routes, sample_nodes
from tdcfm.interpolants.terrain import TRIES, TravelCost, on_clock
from tdcfm.marginals.empirical import MOST_ATOMS
from tdcfm.problem import Problem

HUBS = 24  # pairs of ends whose routes are searched, for the rest to join
SMALL_DETOUR = 20.0  # nats; a dearer sidestep calls for the roadmap
STRAGGLERS = 0.02  # share of pairs that may keep a dear sidestep, or none
ROADMAPS = ((600, 0.3), (2000, 1.0), (6000, 0.3), (6000, 4.0))  # nodes and padding, in turn
SURVEY_STEPS = 100  # of the clock on whose noise a survey keeps off the walls
SURVEY_PAIRS, SURVEY_POINTS = 64, 400


class RouteSurvey(NamedTuple):
    """Of a typical route: its length, and the distance from wall to middle where it is tightest."""

    journey: float
    passage: float


def find_routes(scene: Scene, x0: Tensor, x1: Tensor, strict: bool = True) -> Tensor:
    """Corners (corners, n, d) of a cheap way from each start to its end; corners may repeat.

    If `strict`, raises a ValueError for starts that lead to no end, and ends that none leads to.
    """
    return _routes(TravelCost(scene.problem, scene.steps, x0, x1), x0, x1, strict)


def survey_routes(problem: Problem, x0: Tensor, x1: Tensor) -> RouteSurvey:
    """Measure the ways between a few of the pairs (n, d), among the walls that stand still."""
    x0, x1 = x0[:SURVEY_PAIRS], x1[:SURVEY_PAIRS]
    travel = TravelCost(problem, SURVEY_STEPS, x0, x1)
    x = on_clock(_routes(travel, x0, x1), torch.arange(SURVEY_POINTS).to(x0))
    journey = float(length(x.diff(dim=0)).sum(0).mean())
    distance, normal = travel.space.distance_and_normal(0.0, x)
    for _ in range(8):  # climb towards the medial axis
        further = x + travel.step_noise * normal
        gained, turned = travel.space.distance_and_normal(0.0, further)
        better = (gained > distance)[..., None]
        x, normal = torch.where(better, further, x), torch.where(better, turned, normal)
        distance = gained.maximum(distance)
    return RouteSurvey(journey, float(distance.amin(0).median()))


def first_cut_off(problem: Problem, x: Tensor, served: Tensor) -> int | None:
    """The first of the points (n, d) from which no way between the walls leads to one `served`."""
    from scipy.spatial import KDTree

    travel, rows = TravelCost(problem, SURVEY_STEPS, served, served.flip(0)), torch.arange(len(x))
    x, served = _clear(travel, x), _clear(travel, served)
    while True:
        nearest = served[KDTree(served.numpy()).query(x[rows].numpy())[1]]
        rows = rows[travel.space.touches(0.0, x[rows], 0.0, nearest)]
        if not len(rows):
            return None
        some, rows = rows[:MOST_ATOMS], rows[MOST_ATOMS:]
        ends = torch.cat([x[some], served])
        axes = _axes(travel, ends, ends.flip(0))
        for count, padding in ROADMAPS:
            labels = _components(travel, ends, axes, count, padding)
            if (joined := torch.isin(labels[: len(some)], labels[len(some) :])).all():
                break
        else:
            return int(some[~joined][0])
        served = ends


def _components(
    travel: TravelCost, ends: Tensor, axes: Tensor, count: int, padding: float
) -> Tensor:
    """A label (n,) for each of the `ends`, the same for all that a roadmap connects."""
    nodes = torch.cat([ends, sample_nodes(travel, ends, axes, count, padding)])
    return Roadmap(travel, nodes).components()[: len(ends)]


def _routes(travel: TravelCost, starts: Tensor, ends: Tensor, strict: bool = True) -> Tensor:
    x0, x1 = _clear(travel, starts), _clear(travel, ends)
    routes, cost, straight = torch.stack([x0, x1, x1]), travel(x0, x1), length(x1 - x0)

    def improved(rows: Tensor, corners: Tensor, price: Tensor) -> Tensor:
        better, count = price <= cost[rows], max(len(corners), len(routes))
        longer = _padded(routes, count)
        longer[:, rows[better]] = _padded(corners[:, better], count)
        cost[rows[better]] = price[better]
        return longer

    rows = (cost > 1.02 * straight).nonzero()[:, 0]
    if len(rows):
        axes = _axes(travel, x0[rows], x1[rows])
        routes = improved(rows, *_sidestep(travel, x0[rows], x1[rows], axes))
        excess = (cost.square() - straight.square()) / (2 * travel.noise)
        rows = (excess > SMALL_DETOUR).nonzero()[:, 0]
        needed = len(rows) > STRAGGLERS * len(x0) or cost.isinf().any()
        for count, padding in ROADMAPS if needed else ():
            a, b = x0[rows], x1[rows]
            nodes = sample_nodes(travel, torch.cat([a, b]), axes, count, padding)
            found = Roadmap(travel, torch.cat([a[:HUBS], b[:HUBS], nodes])).routes(len(a[:HUBS]))
            if found is not None:
                routes = improved(rows, *join_routes(travel, found, a, b))
                rows = cost.isinf().nonzero()[:, 0]
                if len(rows) <= STRAGGLERS * len(x0):
                    break
        if strict and cost.isinf().any():
            _refuse_stranded(travel, x0, x1, cost.isinf(), axes)
    # A leg out of a clearance would take a step of its own, so it joins the next one.
    routes = torch.where((routes == x1).all(-1, keepdim=True), ends, routes)
    routes = torch.where((routes == x0).all(-1, keepdim=True), starts, routes)
    routes[0], routes[-1] = starts, ends
    return routes


def _clear(travel: TravelCost, x: Tensor) -> Tensor:
    """Ends, of which any within a wall's clearance are moved just out of it."""
    if not any(wall.clearance for wall in travel.space.walls):
        return x
    for _ in range(3):  # a corner has a second face
        within = travel.space.distance(0.0, x) < 0
        x = torch.where(within[:, None], travel.to_distance(x, travel.step_noise / 2), x)
    return x


def _padded(corners: Tensor, count: int) -> Tensor:
    return torch.cat([corners, corners[-1].expand(count - len(corners), -1, -1)])


def _axes(travel: TravelCost, a: Tensor, b: Tensor) -> Tensor:
    """The three directions (d, 3) in which the walls and the journey mostly lie."""
    if a.shape[1] <= 3:
        return torch.eye(a.shape[1]).to(a)
    normals = travel.space.distance_and_normal(0.0, a.lerp(b, torch.rand_like(a[:, :1])))[1]
    hints = torch.cat([normals, 0.3 * (b - a) / length(b - a).mean()])
    return torch.linalg.eigh(hints.T @ hints).eigenvectors[:, -3:]


def _sidestep(travel: TravelCost, a: Tensor, b: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """The best of some random detours with one corner. It favours neither side of an obstacle."""
    best, cost = b.clone(), torch.full_like(a[:, 0], math.inf)
    start, end = a.expand(TRIES, -1, -1), b.expand(TRIES, -1, -1)
    for _ in range(4 if travel.problem.obstacles else 1):  # a gradient leads round a field
        size = a.new_empty(TRIES, len(a), 1).uniform_(-3, -1.3).exp() * length(b - a)[:, None]
        aside = size * a.new_empty(TRIES, len(a), axes.shape[1]).normal_() @ axes.T
        corner = start.lerp(end, torch.empty_like(size).uniform_(0.25, 0.75)) + aside
        price, pick = travel.of_routes(torch.stack([start, corner, end])).min(0)
        best = torch.where((price < cost)[:, None], corner[pick, torch.arange(len(a))], best)
        cost = cost.minimum(price)
    return torch.stack([a, best, b]), cost


def _refuse_stranded(
    travel: TravelCost, x0: Tensor, x1: Tensor, lost: Tensor, axes: Tensor
) -> None:
    """Raise a ValueError for an end whose part of the free space holds none of the other end.

    The pairs that are `lost` may only have been ill matched, and a density may have a stray tail.
    """
    constraints = travel.problem.constraints
    allowed = [0.0 if each.atoms else STRAGGLERS for each in constraints]
    if float(lost.float().mean()) <= min(allowed):
        return
    # Of a density a sample will do, but none of a few points may be missed.
    sides = [
        _clear(travel, each.atoms.points.to(x)) if each.atoms else x[:: 1 + len(x) // MOST_ATOMS]
        for x, each in zip((x0, x1), constraints, strict=True)
    ]
    ends = torch.cat(sides)
    for count, padding in ROADMAPS:
        labels = _components(travel, ends, axes, count, padding).split([len(x) for x in sides])
        stranded = [~torch.isin(own, other) for own, other in (labels, labels[::-1])]
        faults = [k for k in (0, 1) if float(stranded[k].float().mean()) > allowed[k]]
        if not faults:
            return
    k = faults[0]
    point = sides[k][int(stranded[k].nonzero()[0])]
    ways = ("leads from {} to the {}", "leads to {} from the {}")
    way = ways[k].format(constraints[k].describe(point), constraints[1 - k].name)
    raise ValueError(
        f"the {constraints[1].name} cannot be reached: no way between the walls {way}; move that "
        "point, open a way, lower the clearance, or give a wall a weight of less than "
        f"{WALL_COST / travel.problem.horizon:.3g} so that it can be crossed"
    )
