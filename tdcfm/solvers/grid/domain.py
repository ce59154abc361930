"""A problem's obstacles as a mesh sees them."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tdcfm.geometry.graph import Graph
from tdcfm.interactions import Obstacle
from tdcfm.problem import Problem
from tdcfm.solvers.grid.mesh import Array, Mesh

# A walk that is checked only at its steps behaves as if walls stood this many step noises back.
_OVERSHOOT = 0.5826
_SKIN = 2.5  # step noises: how deep a step may cut the corner of a thick, weighted wall


class Domain:
    """Which nodes are open to steps of deviation `noise`, and the ways between them.

    Nodes within half a diagonal of a thin wall are closed. So no wall, however thin, lies between
    two open corners of one cell.
    """

    def __init__(self, problem: Problem, mesh: Mesh, noise: float, margin: float = 0.0) -> None:
        self.problem, self.mesh, self.noise = problem, mesh, noise
        self._setback = max(margin, min(_OVERSHOOT * noise, mesh.half_diagonal))
        self.walls = problem.free_space.still.walls
        self._distances = [
            signed_distance(problem, wall, 0.0, mesh.points.numpy()) for wall in self.walls
        ]
        self.open = ~self._closed(self.walls, self._distances)
        self._graph: dict[float, Graph] = {}

    @cached_property
    def distance(self) -> Array:
        """Each node's distance from the fixed walls, less their clearance."""
        return np.min([np.full(self.mesh.size, np.inf), *self._distances], 0)

    def open_during(self, start: float, end: float) -> Array:
        """The nodes that no wall closes at any time of a step."""
        closed = ~self.open
        for wall in self.problem.free_space.moving.walls:
            cuts = np.linspace(start, end, self.looks(end - start) + 1).tolist()
            distances = [self._swept(wall, *pair) for pair in itertools.pairwise(cuts)]
            closed = closed | self._closed([wall], [np.min(distances, 0)])
        return ~closed

    def looks(self, duration: float) -> int:
        """Into how many parts a time must be cut for obstacles to move straight in each."""
        return max(math.ceil(duration / self.problem.horizon * self.problem.steps_for_motion), 1)

    def _swept(self, wall: Obstacle, start: float, end: float) -> Array:
        """Each node's least distance from a wall that moves straight; exact where it is small."""
        nodes, here = self.mesh.points.numpy(), self.mesh.points[:1]
        travel = float((wall.local(end, here) - wall.local(start, here)).norm())
        least = signed_distance(self.problem, wall, start, nodes)
        (near,) = (least < travel + self._setback + 2 * self.mesh.spacing).nonzero()
        times = np.linspace(start, end, 2 + int(travel / self.mesh.spacing))[1:]
        if len(near):
            close = self.mesh.nodes(self.problem.dtype)[torch.from_numpy(near)]
            points = close.expand(len(times), -1, -1)
            later = wall.distance(torch.from_numpy(times), points).amin(0)
            least[near] = np.minimum(least[near], later.detach().numpy())
        return least

    def _closed(self, walls: Sequence[Obstacle], distances: Sequence[Array]) -> Array:
        mesh, skin = self.mesh, _SKIN * self.noise
        closed = np.zeros(mesh.size, bool)
        for wall, distance in zip(walls, distances, strict=True):
            near = distance + wall.clearance <= 1.001 * mesh.half_diagonal
            if wall.weight is None or not skin:
                closed |= near | (distance < self._setback)
                continue
            core, span = ~mesh.grown(distance > 0, skin), 2.5 * skin + 2 * mesh.spacing
            thin = near & ~mesh.grown(core, span)
            closed |= core | (near & mesh.grown(thin, span))
        return closed

    def covered(self, obstacle: Obstacle, t: float) -> Array:
        """The share of each node's cell that is inside `obstacle`."""
        mesh, nodes = self.mesh, self.mesh.points.numpy()
        distance = signed_distance(self.problem, obstacle, t, nodes)
        share = (distance < 0).astype(float)
        (cut,) = (np.abs(distance) < mesh.half_diagonal).nonzero()
        if len(cut):
            inside = signed_distance(self.problem, obstacle, t, mesh.subcells(cut)) < 0
            share[cut] = inside.reshape(len(cut), -1).mean(1)
        return share

    def around(self, x: Array) -> tuple[Array, Array]:
        """Like `Mesh.corners`, with weight only on open nodes on the points' own side of a wall."""
        nodes, weights = self.mesh.corners(x)
        (doubtful,) = np.nonzero(~self.open[nodes].all(0))
        if not len(doubtful):
            return nodes, weights
        moved = x[doubtful]
        for wall in self.walls:
            points = torch.from_numpy(moved).to(self.problem.dtype)
            distance, normal = (part.numpy() for part in wall.distance_and_normal(0.0, points))
            moved = moved + np.maximum(self.offset(wall) - distance, 0)[:, None] * normal
        near, share = self.mesh.corners(moved)
        usable = self.open[near]
        share = (share + 1e-9) * np.where(usable.any(0), usable, True)
        nodes[:, doubtful], weights[:, doubtful] = self.nearest_open[near], share / share.sum(0)
        return nodes, weights

    def offset(self, wall: Obstacle) -> float:
        """The distance from a wall at which a point's cell has an open corner."""
        setback = self._setback if wall.weight is None else 0.0
        return max(self.mesh.half_diagonal - wall.clearance, setback) + self.mesh.spacing / 4

    def node_of(self, x: Array) -> Array:
        """The closest open node to each point (n, d), on the point's own side of a wall."""
        nodes, weights = self.around(x)
        return nodes[weights.argmax(0), np.arange(len(x))]

    def crosses(self, a: Array, b: Array) -> Array:
        """Whether each segment from a to b (n, d) passes through a fixed wall."""
        start, end = (torch.from_numpy(x).to(self.problem.dtype) for x in (a, b))
        return self.problem.free_space.still.touches(0.0, start, 0.0, end).numpy()

    def separates(self, x: Array, nodes: Array) -> Array:
        """Whether a fixed wall stands between each point (n, d) and its node."""
        places, crossed = self.mesh.points.numpy()[nodes], np.zeros(len(x), bool)
        (doubtful,) = (np.linalg.norm(x - places, axis=1) > self.distance[nodes]).nonzero()
        if len(doubtful):
            crossed[doubtful] = self.crosses(x[doubtful], places[doubtful])
        return crossed

    @cached_property
    def nearest_open(self) -> Array:
        return self.mesh.nearest_of(self.open)

    @cached_property
    def parts(self) -> Array:
        """A number for each connected part of the open nodes; 0 marks the closed ones."""
        from scipy.ndimage import label

        return label(self.open.reshape(self.mesh.shape))[0].ravel()

    def ways(self, sources: Array, margin: float = -np.inf) -> tuple[Array, Array]:
        """Each node's distance from the marked `sources`, round the walls, and its nearest one."""
        if not self.walls:
            nearest, nodes = self.mesh.nearest_of(sources), self.mesh.points.numpy()
            return np.linalg.norm(nodes - nodes[nearest], axis=1), nearest
        usable = self.open & (self.distance > margin)
        if margin not in self._graph:  # searches come in runs, so the last graph is kept
            self._graph = {margin: Graph(self.mesh.points.numpy(), _links(self.mesh, usable))}
        tree = self._graph[margin].tree(np.flatnonzero(sources & usable))
        return tree.far, np.maximum(tree.root, 0)


def enclosure(problem: Problem) -> tuple[Array, Array]:
    """The box outside which fixed walls block everything; it may be infinite."""
    low, high = np.full(problem.dim, -np.inf), np.full(problem.dim, np.inf)
    for wall in problem.free_space.still.walls:
        if (bounds := wall.shape.bounds) is not None:
            a, b = bounds
            beyond = torch.cartesian_prod(*torch.stack([2 * a - b, 2 * b - a], 1))
            if wall.shape.contains(beyond.reshape(-1, problem.dim).to(problem.dtype)).all():
                low, high = np.maximum(low, a.numpy()), np.minimum(high, b.numpy())
    return low, high


def signed_distance(problem: Problem, obstacle: Obstacle, t: float, x: Array) -> Array:
    """The distance of points (n, d) from an obstacle, less its clearance."""
    parts = torch.from_numpy(x).to(problem.dtype).split(1 << 16)
    return torch.cat([obstacle.distance(t, part) for part in parts]).detach().double().numpy()


def _links(mesh: Mesh, usable: Array) -> Any:
    """The graph of moves to neighbours; a diagonal one needs the whole cell to be usable."""
    from scipy.sparse import csr_array

    rimmed = np.pad(usable.reshape(mesh.shape), 1)

    def shifted(move: Sequence[int]) -> Array:
        return rimmed[tuple(slice(1 + m, 1 + m + n) for m, n in zip(move, mesh.shape, strict=True))]

    moves = [move for move in itertools.product((-1, 0, 1), repeat=mesh.dim) if any(move)]
    cells = ([shifted(c) for c in itertools.product(*({0, m} for m in move))] for move in moves)
    allowed = np.stack([np.all(cell, 0).ravel() for cell in cells], 1)
    node, move = allowed.nonzero()
    starts = np.concatenate([[0], allowed.sum(1).cumsum()]).astype(np.int32)
    ends = (node + (np.array(moves) @ mesh.strides)[move]).astype(np.int32)
    lengths = np.linalg.norm(moves, axis=1)[move] * mesh.spacing
    return csr_array((lengths, ends, starts), shape=(mesh.size, mesh.size))
