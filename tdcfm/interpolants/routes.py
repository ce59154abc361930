"""First routes for the bridges: straight, with one sidestep, or by way of a roadmap."""

import math

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interactions.obstacle import WALL_COST
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.roadmap import adopt, scatter, search
from tdcfm.interpolants.terrain import TRIES, Terrain

HUBS = 24  # ends from which routes are searched
SMALL_DETOUR = 20.0  # nats; a dearer sidestep calls for the global search
STRAGGLERS = 0.02  # share of pairs that may keep a dear sidestep rather than start it
ATTEMPTS = ((600, 0.3), (2000, 1.0), (6000, 0.3), (6000, 4.0))  # nodes, and margin round the ends


def find_routes(scene: Scene, x0: Tensor, x1: Tensor) -> Tensor:
    """Corners (corners, n, d) of a cheap way from each start to its end; corners may repeat."""
    terrain, straight = Terrain(scene, x0, x1), length(x1 - x0)
    routes, cost = torch.stack([x0, x1, x1]), terrain.cost(x0, x1)

    def take(rows: Tensor, corners: Tensor, price: Tensor) -> Tensor:
        better = price <= cost[rows]
        longer = torch.cat([routes, x1.expand(len(corners) - len(routes), -1, -1)])
        longer[:, rows[better]], cost[rows[better]] = corners[:, better], price[better]
        return longer

    rows = (cost > 1.02 * straight).nonzero()[:, 0]
    if not len(rows):
        return routes
    axes = _axes(terrain, x0[rows], x1[rows])
    routes = take(rows, *_sidestep(terrain, x0[rows], x1[rows], axes))
    excess = (cost.square() - straight.square()) / (2 * terrain.noise)
    rows = (excess > SMALL_DETOUR).nonzero()[:, 0]
    if len(rows) <= STRAGGLERS * len(x0) and cost.isfinite().all():
        return routes
    a, b = x0[rows], x1[rows]
    for nodes, margin in ATTEMPTS:
        found = search(terrain, a[:HUBS], b[:HUBS], scatter(terrain, a, b, axes, nodes, margin))
        if found is not None:
            return take(rows, *adopt(terrain, found, a, b))
    if cost.isinf().double().mean() > 0.5:
        raise ValueError(
            "the target cannot be reached: no way leads to it from the source between the "
            "walls; open one, lower the clearance, or give a wall a weight of less than "
            f"{WALL_COST / terrain.horizon:.3g} so that it can be crossed"
        )
    return routes


def _axes(terrain: Terrain, a: Tensor, b: Tensor) -> Tensor:
    """The three directions (d, 3) in which the walls and the journey mostly lie."""
    if a.shape[1] <= 3:
        return torch.eye(a.shape[1]).to(a)
    normals = terrain.room(a.lerp(b, torch.rand_like(a[:, :1])))[1]
    hints = torch.cat([normals, 0.3 * (b - a) / length(b - a).mean()])
    return torch.linalg.eigh(hints.T @ hints).eigenvectors[:, -3:]


def _sidestep(terrain: Terrain, a: Tensor, b: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """The best of some random detours with one corner. It favours neither side of an obstacle."""
    best, cost = b.clone(), torch.full_like(a[:, 0], math.inf)
    rows, reach = torch.arange(len(a), device=a.device), length(b - a)[:, None]
    for _ in range(4):
        start, end = a[rows].expand(TRIES, -1, -1), b[rows].expand(TRIES, -1, -1)
        size = start.new_empty(TRIES, len(rows), 1).uniform_(-3, -1.3).exp() * reach[rows]
        aside = size * start.new_empty(TRIES, len(rows), axes.shape[1]).normal_() @ axes.T
        corner = start.lerp(end, torch.empty_like(size).uniform_(0.25, 0.75)) + aside
        legs = torch.cat([start, corner]).flatten(0, 1), torch.cat([corner, end]).flatten(0, 1)
        price, pick = terrain.cost(*legs).reshape(2, TRIES, -1).sum(0).min(0)
        better = price < cost[rows]
        best[rows[better]] = corner[pick, torch.arange(len(rows))][better]
        cost[rows[better]] = price[better]
    return torch.stack([a, best, b]), cost
