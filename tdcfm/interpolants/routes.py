"""A global search for first routes, since local moves never find the way round a long wall."""

import math

import numpy as np
import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interpolants.base import Scene

HUBS = 24  # ends from which routes are searched
NEIGHBOURS = 12
ALTERNATIVES = 3
ATTEMPTS = ((600, 0.3), (2000, 1.0), (6000, 0.3), (6000, 4.0))  # nodes, and margin round the ends
WORTH_TRYING = 3.0  # nats: how readily paths start on a dearer route than the best


class Terrain:
    """The cost of straight legs, as the length of an equally dear leg in the open."""

    def __init__(self, scene: Scene, x0: Tensor, x1: Tensor) -> None:
        problem = scene.problem
        self.noise = sum(scene.clock.variance)
        self.step_noise = math.sqrt(self.noise / scene.steps)
        self.reach = float(length(x1 - x0).square().mean()) + self.noise
        self.horizon = problem.horizon
        self.walls = [wall for wall in problem.walls if wall.motion is None]
        self.tolls = [(1.0, o) for o in problem.obstacles if o not in problem.walls]
        self.tolls += [(w, term) for w, term in problem.fields.terms() if not term.uses_population]

    def room(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Distance and normal of the nearest wall."""
        distance, normal = torch.full_like(x[:, 0], math.inf), torch.zeros_like(x)
        for wall in self.walls:
            other, direction = wall.distance_and_normal(0.0, x)
            normal = torch.where((other < distance)[:, None], direction, normal)
            distance = distance.minimum(other)
        return distance, normal

    def cost(self, a: Tensor, b: Tensor) -> Tensor:
        """Infinite through a wall. Elsewhere agents hurry where F is high (Maupertuis)."""
        cost = length(b - a)
        if self.tolls:
            shares = torch.linspace(0.03, 0.97, 16).to(a)[:, None, None]
            points = a.lerp(b, shares).flatten(0, 1)
            # Only what is dear at all times can be planned round without a clock.
            toll = torch.stack([self._toll(s * self.horizon, points) for s in (0.25, 0.5, 0.75)])
            haste = 2 * self.noise * self.horizon * toll.amin(0).clamp_min(0) / self.reach
            cost = cost * (1 + haste).sqrt().reshape(len(shares), -1).mean(0)
        for wall in self.walls:
            cost = cost.masked_fill(wall.shape.touches(a, b, wall.clearance), math.inf)
        return cost

    def _toll(self, t: float, x: Tensor) -> Tensor:
        costs = [w * torch.as_tensor(term.cost(t, x, None)).to(x) for w, term in self.tolls]
        return torch.stack(costs).sum(0)


def find_routes(scene: Scene, x0: Tensor, x1: Tensor) -> Tensor:
    """Corners (corners, n, d) of a cheap way from each start to its end; corners may repeat."""
    terrain = Terrain(scene, x0, x1)
    direct = terrain.cost(x0, x1)
    hindered = (direct > 1.1 * length(x1 - x0)).nonzero()[:, 0]
    if len(hindered):
        a, b = x0[hindered], x1[hindered]
        for nodes, margin in ATTEMPTS:
            found = _search(terrain, a[:HUBS], b[:HUBS], _scatter(terrain, a, b, nodes, margin))
            if found is not None:
                corners, cost = _adopt(terrain, found, a, b)
                routes = torch.cat([x0[None], x1.expand(len(corners) - 1, -1, -1)])
                better = cost <= direct[hindered]
                routes[:, hindered[better]] = corners[:, better]
                return routes
        if any(wall.weight is None for wall in terrain.walls) and direct.isinf().all():
            raise ValueError(
                "the target cannot be reached: no way leads to it from the source between the "
                "walls; open one, or lower the clearance"
            )
    return torch.stack([x0, x1])


def _scatter(terrain: Terrain, a: Tensor, b: Tensor, count: int, margin: float) -> Tensor:
    """Points in the open and along the walls, in the three directions that matter most."""
    ends, dim = torch.cat([a, b]), a.shape[1]
    center, axes = ends.mean(0), torch.eye(dim).to(a)
    if dim > 3:
        normals = terrain.room(a.lerp(b, torch.rand_like(a[:, :1])))[1]
        hints = torch.cat([normals, 0.3 * (b - a) / length(b - a).mean()])
        axes = torch.linalg.eigh(hints.T @ hints).eigenvectors[:, -3:]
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


def _search(terrain: Terrain, a: Tensor, b: Tensor, points: Tensor) -> Tensor | None:
    """Several routes (corners, routes, d) for each pair of hubs, or None if most have none."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    hubs, nodes = len(a), torch.cat([a, b, points])
    gaps = (torch.cdist(part, nodes - a[0]) for part in (nodes - a[0]).split(1024))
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
        used = torch.cdist(nodes - a[0], nodes[np.unique(routes[-1])] - a[0]).amin(1).cpu().numpy()
        cost = cost * (1 + np.exp(-used[edges[0]] / (0.05 * terrain.reach**0.5)))
    longest = max(map(len, routes))
    padded = [np.pad(route, ((0, longest - len(route)), (0, 0)), mode="edge") for route in routes]
    return _tighten(terrain, nodes[torch.from_numpy(np.concatenate(padded, 1))])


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


def _adopt(terrain: Terrain, routes: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give each pair the corners of one of the routes, and say what that costs it."""
    at_end = (routes == routes[-1]).all(-1)
    inner = torch.where(at_end[..., None], routes[-2:-1], routes)[1:-1] if len(routes) > 2 else routes
    last = (~at_end).sum(0).clamp_min(2) - 1
    each = torch.arange(routes.shape[1], device=a.device)
    inner = routes[torch.arange(1, max(len(routes) - 1, 2), device=a.device)[:, None].minimum(last), each]
    middle = length(inner.diff(dim=0)).sum(0)
    total = torch.cdist(a - a[0], inner[0] - a[0]) + middle + torch.cdist(b - a[0], inner[-1] - a[0])
    luck = torch.empty_like(total).exponential_().log()
    ranked = (total.square() / (2 * terrain.noise * WORTH_TRYING) + luck).argsort(1)
    best = torch.cat([a[None], inner[:, ranked[:, 0]], b[None]])
    cost, open_ = torch.full_like(a[:, 0], math.inf), torch.arange(len(a), device=a.device)
    # A pair that cannot see a route's corners tries to reach them by way of that route's hubs.
    best = torch.cat([best[:1], best, best[-1:]])
    for attempt in range(2 * min(ranked.shape[1], 12)):
        pick = ranked[open_, attempt // 2]
        ends = (a[open_], b[open_])
        via = (routes[0, pick], routes[-1, pick]) if attempt % 2 else ends
        trial = torch.cat([ends[0][None], via[0][None], inner[:, pick], via[1][None], ends[1][None]])
        legs = terrain.cost(trial[:-1].flatten(0, 1), trial[1:].flatten(0, 1))
        price = legs.reshape(len(trial) - 1, -1).sum(0)
        done = price.isfinite()
        best[:, open_[done]], cost[open_[done]] = trial[:, done], price[done]
        if not len(open_ := open_[~done]):
            break
    return best, cost


def on_clock(corners: Tensor, elapsed: Tensor) -> Tensor:
    """Paths (instants, n, d) along the routes at a nearly even pace, with every corner on an instant."""
    steps, legs = len(elapsed) - 1, length(corners.diff(dim=0))
    real = (legs > 0).long()
    covered = (legs.cumsum(0) / legs.sum(0).clamp_min(1e-30)).contiguous()
    # Each leg has one step to itself, and the rest of the steps are shared out by length.
    pace = torch.searchsorted(elapsed / elapsed[-1], covered).clamp_max(steps) / steps
    arrival = real.cumsum(0) + (pace * (steps - real.sum(0))).round().long()
    arrival = torch.cat([torch.zeros_like(arrival[:1]), arrival]).clamp(0, steps)
    arrival[-1] = steps
    instants = torch.arange(steps + 1, device=legs.device).repeat(legs.shape[1], 1)
    leg = torch.searchsorted(arrival.T.contiguous(), instants).clamp(1, len(legs)).T
    start, end = elapsed[arrival.gather(0, leg - 1)], elapsed[arrival.gather(0, leg)]
    share = ((elapsed[:, None] - start) / (end - start).clamp_min(1e-30))[..., None]
    leg = leg[..., None].expand(-1, -1, corners.shape[2])
    return corners.gather(0, leg - 1).lerp(corners.gather(0, leg), share)
