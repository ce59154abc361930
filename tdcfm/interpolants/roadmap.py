"""A global search for routes, since local moves never find the way round a long wall."""

import math

import numpy as np
import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interpolants.terrain import TRIES, Terrain, on_clock

NEIGHBOURS = 12
ALTERNATIVES = 3
NUDGES = 6
WORTH_TRYING = 3.0  # nats: how readily paths start on a dearer route than the best


def scatter(
    terrain: Terrain, a: Tensor, b: Tensor, axes: Tensor, count: int, margin: float
) -> Tensor:
    """Points in the open and along the walls."""
    ends = torch.cat([a, b])
    center = ends.mean(0)
    corners = [corner.to(a)[None] for wall in terrain.walls for corner in wall.shape.bounds or ()]
    seen = (torch.cat([ends, *(corners if margin >= 1 else [])]) - center) @ axes
    low, high = seen.amin(0), seen.amax(0)
    pad = margin * (high - low).max()
    local = (low - pad).lerp(high + pad, a.new_empty(4 * count, len(low)).uniform_())
    points = center + local @ axes.T
    if terrain.walls:
        # Shortest ways bend only at walls, and doors are found by the points that line them.
        hugging = points[count:]
        for _ in range(3):
            distance, normal = terrain.room(hugging)
            hugging += (3 * terrain.step_noise - distance)[:, None] * normal
        points = points[terrain.room(points)[0] > terrain.step_noise / 2]
    cells = ((points - center) @ axes / ((high - low + 2 * pad).max() / count**0.5 / 3)).floor()
    _, first = np.unique(cells.cpu().numpy(), axis=0, return_index=True)
    return points[np.sort(first)[: 2 * count]]


def search(terrain: Terrain, a: Tensor, b: Tensor, points: Tensor) -> Tensor | None:
    """Several routes (corners, routes, d) for each pair of hubs, or None if most have none."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    hubs, nodes = len(a), torch.cat([a, b, points])
    gaps = (_gaps(part, nodes) for part in nodes.split(1024))
    # Besides the nearest, a few farther neighbours carry edges over open ground.
    ranks = [r for r in (*range(1, NEIGHBOURS), 16, 24, 36, 54, 80, 120) if r < len(nodes)]
    near = torch.cat([gap.topk(ranks[-1] + 1, largest=False).indices[:, ranks] for gap in gaps])
    tail = torch.arange(len(nodes), device=a.device).repeat_interleave(len(ranks))
    cost = terrain.cost(nodes[tail], nodes[near.flatten()]).cpu().numpy()
    edges = np.stack([tail.cpu().numpy(), near.flatten().cpu().numpy()])[:, np.isfinite(cost)]
    cost, routes = cost[np.isfinite(cost)].astype(float), []
    for _ in range(ALTERNATIVES):
        graph = csr_array((cost, tuple(edges)), shape=(len(nodes), len(nodes)))
        far, previous = dijkstra(graph, False, np.arange(hubs), return_predecessors=True)
        reached = np.flatnonzero(np.isfinite(far[:, hubs : 2 * hubs].diagonal()))
        if len(reached) < 0.8 * hubs:
            return None
        trail = [reached + hubs]
        while (trail[-1] != reached).any():
            trail.append(np.where(trail[-1] == reached, reached, previous[reached, trail[-1]]))
        routes.append(np.stack(trail[::-1]))
        # Make the ground round the routes so far dearer, so that the next ones differ.
        used = _gaps(nodes, nodes[np.unique(routes[-1])]).amin(1).cpu().numpy()
        cost = cost * (1 + np.exp(-used[edges[0]] / (0.05 * terrain.reach**0.5)))
    longest = max(map(len, routes))
    padded = [np.pad(route, ((0, longest - len(route)), (0, 0)), mode="edge") for route in routes]
    return _relax(terrain, _tighten(terrain, nodes[torch.from_numpy(np.concatenate(padded, 1))]))


def adopt(terrain: Terrain, routes: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give each pair the corners of one of the routes, and say what that costs it."""
    last = (routes != routes[-1]).any(-1).sum(0).clamp_min(2) - 1
    rows = torch.arange(1, max(len(routes) - 1, 2), device=a.device)[:, None].minimum(last)
    inner = routes[rows, torch.arange(routes.shape[1], device=a.device)]
    total = _gaps(a, inner[0]) + length(inner.diff(dim=0)).sum(0) + _gaps(b, inner[-1])
    # A route that was found many times must not be chosen more often for that.
    middles = on_clock(routes, torch.arange(8 * len(routes)).to(a)).mean(0)
    copies = (-2 * _gaps(middles, middles).square() / terrain.noise).exp().sum(1)
    luck = (torch.empty_like(total).exponential_() * copies).log()
    ranked = (total.square() / (2 * terrain.noise * WORTH_TRYING) + luck).argsort(1)
    best = torch.cat([a.expand(2, -1, -1), inner[:, ranked[:, 0]], b.expand(2, -1, -1)])
    cost, unplaced = torch.full_like(a[:, 0], math.inf), torch.arange(len(a), device=a.device)
    for attempt in range(2 * min(ranked.shape[1], 12)):
        pick, start, end = ranked[unplaced, attempt // 2], a[unplaced], b[unplaced]
        corners = inner[:, pick]
        # A pair that cannot see a route's corners takes them wider, or goes by its hubs.
        first, final = (
            (routes[0, pick], routes[-1, pick]) if attempt >= 8 and attempt % 2 else (start, end)
        )
        if attempt < 8 and attempt % 2:
            corners = corners + 4 * terrain.step_noise * terrain.room(corners.flatten(0, 1))[
                1
            ].view_as(corners)
        trial = torch.cat([start[None], first[None], corners, final[None], end[None]])
        legs = terrain.cost(trial[:-1].flatten(0, 1), trial[1:].flatten(0, 1))
        price = legs.reshape(len(trial) - 1, -1).sum(0)
        done = price.isfinite()
        best[:, unplaced[done]], cost[unplaced[done]] = trial[:, done], price[done]
        if not len(unplaced := unplaced[~done]):
            break
    return best, cost


def _tighten(terrain: Terrain, corners: Tensor) -> Tensor:
    """Skip every corner that a straight leg can do without."""
    count, routes = corners.shape[:2]
    legs = terrain.cost(corners[:-1].flatten(0, 1), corners[1:].flatten(0, 1)).reshape(-1, routes)
    so_far = torch.cat([torch.zeros_like(legs[:1]), legs.cumsum(0)])
    index, each = torch.arange(count, device=legs.device), torch.arange(routes, device=legs.device)
    at, kept = torch.zeros_like(each), [corners[0]]
    while (at < count - 1).any():
        direct = terrain.cost(kept[-1].repeat(count, 1), corners.flatten(0, 1)).reshape(count, -1)
        fine = direct <= 1.001 * (so_far - so_far[at, each])
        at = (fine * index[:, None]).amax(0).maximum(at + 1).clamp_max(count - 1)
        kept.append(corners[at, each])
    return torch.stack(kept)


def _relax(terrain: Terrain, corners: Tensor) -> Tensor:
    """Nudge corners while that shortens their legs, so that routes compare on their merits."""
    for turn in range(2 * NUDGES if len(corners) > 2 else 0):
        inner = torch.arange(1 + turn % min(2, len(corners) - 2), len(corners) - 1, 2)
        before, here, after = (corners[inner + i].flatten(0, 1) for i in (-1, 0, 1))
        pulls = here.new_empty(2, TRIES, len(here), 1).uniform_() * 0.8 ** (turn // 2) / 2
        tries = here + pulls[0] * (before - here) + pulls[1] * (after - here)
        tries[0] = here
        starts = torch.cat([before.expand_as(tries), tries]).flatten(0, 1)
        ends = torch.cat([tries, after.expand_as(tries)]).flatten(0, 1)
        cost = terrain.cost(starts, ends, room=terrain.step_noise).reshape(2, TRIES, -1).sum(0)
        best = tries[cost.argmin(0), torch.arange(len(here))]
        moved = torch.where((here == after).all(1, keepdim=True), here, best)
        corners[inner] = moved.reshape(len(inner), *corners.shape[1:])
    return corners


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """All distances between two sets of points, without losing them far from the origin."""
    return torch.cdist(a - b[0], b - b[0])
