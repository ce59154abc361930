"""A probabilistic roadmap (PRM), which finds the way round a long wall."""

import math

import numpy as np
import torch
from torch import Tensor

from tdcfm.geometry.graph import Array, Graph
from tdcfm.geometry.shape import length
from tdcfm.interpolants.terrain import TRIES, TravelCost, on_clock

# Each node is joined to these of its nearest; the farther ones carry edges over open ground.
NEIGHBOURS = (*range(1, 12), 16, 24, 36, 54, 80, 120)
ALTERNATIVES = 3  # routes for each pair of hubs
NUDGES = 6  # of each corner
TEMPERATURE = 3.0  # nats: how readily paths start on a dearer route than the best


def sample_nodes(
    travel: TravelCost, ends: Tensor, axes: Tensor, count: int, padding: float
) -> Tensor:
    """Points in the open and along the walls, in a box along `axes` round `ends` (n, d).

    The box is widened by `padding` times its size; from 1 up, it takes in the walls too.
    """
    center, space = ends.mean(0), travel.space
    corners = [corner.to(ends)[None] for wall in space.walls for corner in wall.shape.bounds or ()]
    seen = (torch.cat([ends, *(corners if padding >= 1 else [])]) - center) @ axes
    low, high = seen.amin(0), seen.amax(0)
    pad = padding * (high - low).max()
    local = (low - pad).lerp(high + pad, ends.new_empty(4 * count, len(low)).uniform_())
    points = center + local @ axes.T
    if space.walls:
        # Shortest ways bend only at walls, and doors are found by the points that line them.
        for _ in range(3):
            points[count:] = travel.to_distance(points[count:], 3 * travel.step_noise)
        points = points[space.distance(0.0, points) > travel.step_noise / 2]
    cells = ((points - center) @ axes / ((high - low + 2 * pad).max() / count**0.5 / 3)).floor()
    _, first = np.unique(cells.cpu().numpy(), axis=0, return_index=True)
    return points[np.sort(first)[: 2 * count]]


class Roadmap:
    """The graph of free, straight legs between near `nodes` (n, d)."""

    def __init__(self, travel: TravelCost, nodes: Tensor) -> None:
        from scipy.spatial import KDTree

        self.travel, self.nodes, points = travel, nodes, nodes.cpu().numpy()
        ranks = [1 + rank for rank in NEIGHBOURS if rank < len(nodes)]  # a node is its own nearest
        near = torch.from_numpy(KDTree(points).query(points, ranks)[1]).to(nodes.device)
        tail = torch.arange(len(nodes), device=nodes.device).repeat_interleave(len(ranks))
        edges = torch.stack([tail, near.flatten()])
        cost = travel(*nodes[edges])
        self.edges = edges[:, cost.isfinite()].cpu().numpy()
        self.costs = cost[cost.isfinite()].cpu().double().numpy()

    def components(self) -> Tensor:
        """A label (n,) for each node, the same for all that are connected."""
        from scipy.sparse.csgraph import connected_components

        return torch.from_numpy(connected_components(self._graph(self.costs).links, False)[1])

    def routes(self, hubs: int) -> Tensor | None:
        """Corners (corners, routes, d) from each of the first `hubs` nodes to the one `hubs` later.

        They are the shortest, with alternatives by the penalty method. None if many have no route.
        """
        costs, nodes, routes = self.costs, self.nodes, list[list[int]]()
        for _ in range(ALTERNATIVES):
            graph = self._graph(costs)
            ways = (graph.tree(hubs + hub).way_from(hub) for hub in range(hubs))
            found = [way for way in ways if way[1:]]
            if len(found) < 0.8 * hubs:
                return None
            routes += found
            passed = nodes[np.unique(np.concatenate(found)).tolist()]
            used = _gaps(nodes, passed).amin(1).cpu().numpy()
            apart = used[self.edges[0]] / (0.05 * self.travel.journey)
            surcharge = np.exp(-apart)
            costs = costs * (1 + surcharge)
        longest = max(map(len, routes))
        padded = [way + way[-1:] * (longest - len(way)) for way in routes]
        corners = nodes[torch.tensor(padded, device=nodes.device).T]
        return _nudged(self.travel, _shortcut(self.travel, corners))

    def _graph(self, costs: Array) -> Graph:
        """Two nodes that list each other are linked at the lesser cost."""
        order, count = costs.argsort(), len(self.nodes)
        i, j = np.sort(self.edges[:, order], 0)
        first = np.unique(i * count + j, return_index=True)[1]
        links = Graph.linked(count, i[first], j[first], costs[order[first]])
        return Graph(self.nodes.cpu().numpy(), links)


def join_routes(travel: TravelCost, routes: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give each pair (n, d) the corners of one of the routes, and say what that costs it."""
    last = (routes != routes[-1]).any(-1).sum(0).clamp_min(2) - 1
    rows = torch.arange(1, max(len(routes) - 1, 2), device=a.device)[:, None].minimum(last)
    inner = routes[rows, torch.arange(routes.shape[1], device=a.device)]
    total = _gaps(a, inner[0]) + length(inner.diff(dim=0)).sum(0) + _gaps(b, inner[-1])
    # Ranked by the Gumbel-max trick; a route that was found many times is no likelier for that.
    middles = on_clock(routes, torch.arange(8 * len(routes)).to(a)).mean(0)
    copies = (-2 * _gaps(middles, middles).square() / travel.noise).exp().sum(1)
    gumbel = (torch.empty_like(total).exponential_() * copies).log()
    ranked = (total.square() / (2 * travel.noise * TEMPERATURE) + gumbel).argsort(1)
    best = torch.cat([a.expand(2, -1, -1), inner[:, ranked[:, 0]], b.expand(2, -1, -1)])
    cost, unplaced = torch.full_like(a[:, 0], math.inf), torch.arange(len(a), device=a.device)
    for attempt in range(2 * min(ranked.shape[1], 12)):
        pick, start, end = ranked[unplaced, attempt // 2], a[unplaced], b[unplaced]
        corners, first, final = inner[:, pick], start, end
        # A pair that cannot see a route's corners takes them wider, or goes by its hubs.
        if attempt % 2 and attempt < 8:
            normal = travel.space.distance_and_normal(0.0, corners)[1]
            corners = corners + 4 * travel.step_noise * normal
        elif attempt % 2:
            first, final = routes[0, pick], routes[-1, pick]
        trial = torch.cat([start[None], first[None], corners, final[None], end[None]])
        price = travel.of_routes(trial)
        done = price.isfinite()
        best[:, unplaced[done]], cost[unplaced[done]] = trial[:, done], price[done]
        if not len(unplaced := unplaced[~done]):
            break
    return best, cost


def _shortcut(travel: TravelCost, corners: Tensor) -> Tensor:
    """Skip every corner that a straight leg can do without."""
    count, routes = corners.shape[:2]
    legs = travel(corners[:-1], corners[1:])
    so_far = torch.cat([torch.zeros_like(legs[:1]), legs.cumsum(0)])
    index, each = torch.arange(count, device=legs.device), torch.arange(routes, device=legs.device)
    at, kept = torch.zeros_like(each), [corners[0]]
    while (at < count - 1).any():
        fine = travel(kept[-1].expand_as(corners), corners) <= 1.001 * (so_far - so_far[at, each])
        at = (fine * index[:, None]).amax(0).maximum(at + 1).clamp_max(count - 1)
        kept.append(corners[at, each])
    return torch.stack(kept)


def _nudged(travel: TravelCost, corners: Tensor) -> Tensor:
    """Move corners at random while that shortens their legs, so that routes compare fairly."""
    for turn in range(2 * NUDGES if len(corners) > 2 else 0):
        inner = torch.arange(1 + turn % min(2, len(corners) - 2), len(corners) - 1, 2)
        before, here, after = (corners[inner + i].flatten(0, 1) for i in (-1, 0, 1))
        pulls = here.new_empty(2, TRIES, len(here), 1).uniform_() * 0.8 ** (turn // 2) / 2
        tries = here + pulls[0] * (before - here) + pulls[1] * (after - here)
        tries[0] = here
        detours = torch.stack([before.expand_as(tries), tries, after.expand_as(tries)])
        best = tries[
            travel.of_routes(detours, travel.step_noise).argmin(0), torch.arange(len(here))
        ]
        moved = torch.where((here == after).all(1, keepdim=True), here, best)
        corners[inner] = moved.reshape(len(inner), *corners.shape[1:])
    return corners


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """All distances between two sets of points, without losing them far from the origin."""
    return torch.cdist(a - b[0], b - b[0])
