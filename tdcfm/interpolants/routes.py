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
SMALL_DETOUR = 20.0  # nats; a dearer sidestep calls for the global search
STRAGGLERS = 0.02  # share of pairs that may keep a dear sidestep rather than start it
NUDGES, TRIES = 6, 8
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

    def cost(self, a: Tensor, b: Tensor, room: float = 0.0) -> Tensor:
        """Infinite through a wall. Elsewhere agents hurry where F is high (Maupertuis)."""
        cost = length(b - a)
        if self.tolls:
            shares = torch.linspace(0.03, 0.97, 16, dtype=a.dtype, device=a.device)[:, None, None]
            points = a.lerp(b, shares).flatten(0, 1)
            # Only what is dear at all times can be planned round without a clock.
            toll = torch.stack([self._toll(s * self.horizon, points) for s in (0.25, 0.5, 0.75)])
            haste = 2 * self.noise * self.horizon * toll.amin(0).clamp_min(0) / self.reach
            cost = cost * (1 + haste).sqrt().reshape(len(shares), -1).mean(0)
        for wall in self.walls:
            cost = cost.masked_fill(wall.shape.touches(a, b, wall.clearance + room), math.inf)
        return cost

    def _toll(self, t: float, x: Tensor) -> Tensor:
        costs = [w * torch.as_tensor(term.cost(t, x, None)).to(x) for w, term in self.tolls]
        return torch.stack(costs).sum(0)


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
        found = _search(terrain, a[:HUBS], b[:HUBS], _scatter(terrain, a, b, axes, nodes, margin))
        if found is not None:
            return take(rows, *_adopt(terrain, found, a, b))
    if cost.isinf().double().mean() > 0.5 and any(wall.weight is None for wall in terrain.walls):
        raise ValueError(
            "the target cannot be reached: no way leads to it from the source between the "
            "walls; open one, or lower the clearance"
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


def _scatter(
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


def _search(terrain: Terrain, a: Tensor, b: Tensor, points: Tensor) -> Tensor | None:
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


def _adopt(terrain: Terrain, routes: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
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


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """All distances between two sets of points, without losing them far from the origin."""
    return torch.cdist(a - b[0], b - b[0])


def on_clock(corners: Tensor, elapsed: Tensor) -> Tensor:
    """Paths (instants, n, d) along the routes at a nearly even pace, with every corner on an instant."""
    steps, legs = len(elapsed) - 1, length(corners.diff(dim=0))
    real = (legs > 0).long()
    covered = (legs.cumsum(0) / legs.sum(0).clamp_min(1e-30)).contiguous()
    nearest = torch.searchsorted((elapsed[1:] + elapsed[:-1]) / (2 * elapsed[-1]), covered)
    # Each leg has at least one step to itself.
    spare = (nearest - real.cumsum(0)).cummax(0).values.clamp_min(0).minimum(steps - real.sum(0))
    arrival = real.cumsum(0) + spare
    arrival = torch.cat([torch.zeros_like(arrival[:1]), arrival]).clamp(0, steps)
    arrival[-1] = steps
    instants = torch.arange(steps + 1, device=legs.device).repeat(legs.shape[1], 1)
    leg = torch.searchsorted(arrival.T.contiguous(), instants).clamp(1, len(legs)).T
    start, end = elapsed[arrival.gather(0, leg - 1)], elapsed[arrival.gather(0, leg)]
    share = ((elapsed[:, None] - start) / (end - start).clamp_min(1e-30))[..., None]
    leg = leg[..., None].expand(-1, -1, corners.shape[2])
    return corners.gather(0, leg - 1).lerp(corners.gather(0, leg), share)
