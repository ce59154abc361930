"""The source and the target as masses on a mesh."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.marginals import Relaxed, Samples, TerminalCost
from tdcfm.marginals.constraint import Constraint
from tdcfm.problem import Problem
from tdcfm.solvers.grid.diffusion import Diffusion, padded
from tdcfm.solvers.grid.domain import Domain
from tdcfm.solvers.grid.mesh import NOTHING, Array, Mesh, alive
from tdcfm.support.randomness import seeded

TAIL = 36.0  # nats below its peak, where an end is cut off
MOST_STRANDED = 0.02  # of a density, beyond what the luck of sampling explains
_THINNEST = 2e-5  # of an end
_DRAWS, SURVEY_DRAWS = 1 << 17, 1 << 14


class Unreachable(ValueError):
    """Walls cut the target off from the source."""


@dataclass(frozen=True)
class PointCloud:
    """The `points` (n, d) that stand for an `end`, and their `weights`."""

    end: Constraint
    points: Array
    weights: Array

    @classmethod
    def of(cls, problem: Problem, end: Constraint, n: int = _DRAWS) -> PointCloud:
        """An end's own points, or n of its draws, less those in a wall. Always the same ones."""
        if isinstance(end.marginal, Samples) and not end.marginal.bandwidth:
            points, weights = end.marginal.points, end.marginal.shares.numpy()
        else:
            with seeded(0):
                points, weights = end.marginal.sample(n), np.full(n, 1 / n)
        return cls(end, points.numpy(), weights).only(~problem.blocked(end.time, points).numpy())

    @property
    def is_given(self) -> bool:
        """Whether the points are the user's own, none of which may be lost."""
        return isinstance(self.end.end, Samples) and not self.end.end.bandwidth

    @property
    def is_atomic(self) -> bool:
        return self.end.atoms is not None

    def only(self, kept: Array) -> PointCloud:
        return replace(self, points=self.points[kept], weights=self.weights[kept])

    def quantiles(self, levels: Array) -> Array:
        """(levels, d): the weighted quantiles along each axis."""
        columns = []
        for values in self.points.T:
            order = values.argsort()
            gathered = self.weights[order].cumsum()
            columns.append(values[order[np.searchsorted(gathered, levels * gathered[-1])]])
        return np.stack(columns, 1)

    def within(self, low: Array, high: Array) -> Array:
        """Which points are in a box."""
        return np.asarray(((self.points >= low) & (self.points <= high)).all(1))

    def naming(self, marked: Array) -> str:
        """How a message refers to the first of the marked points."""
        return self.end.describe(torch.from_numpy(self.points[marked.argmax()]))


def stranded(domain: Domain, clouds: list[PointCloud], parts: Array) -> str | None:
    """Who cannot make the journey, if anybody, when nodes of different `parts` are not joined."""
    places = []
    for cloud in clouds:
        node = domain.node_of(cloud.points)
        if cloud.is_given and (hidden := domain.separates(cloud.points, node)).any():
            return f"walls hem {cloud.naming(hidden)} in"
        places.append(parts[node])
    shares = [
        np.bincount(place, cloud.weights / cloud.weights.sum(), parts.max() + 1)
        for cloud, place in zip(clouds, places, strict=True)
    ]
    surplus = shares[0] - shares[1]
    if not all(cloud.end.is_hard for cloud in clouds):  # a free end takes whatever share comes
        surplus = shares[0] * (shares[1] == 0) - shares[1] * (shares[0] == 0)
    allowed = 1e-6 if all(cloud.is_atomic for cloud in clouds) else MOST_STRANDED
    if (np.minimum(*shares) > 0).sum() > 1:
        allowed += math.sqrt(sum(1 / len(cloud.points) for cloud in clouds if not cloud.is_atomic))
    for cloud, place, others in zip(clouds, places, shares[::-1], strict=True):
        if cloud.is_given and (alone := others[place] == 0).any():
            return f"walls cut {cloud.naming(alone)} off from the other end"
    if (share := np.abs(surplus).sum() / 2) > allowed:
        who = clouds[0].naming(places[0] == surplus.argmax())
        return f"{who} is among the {share:.0%} of the crowd that walls cut off from it"
    return None


def log_masses(domain: Domain, blurred: bool) -> tuple[Array, Array]:
    """The logarithm of each node's share of the source and of the target.

    Each part of the domain that walls close off gets as much of the target as of the source.
    For a terminal cost, the mass is each cell's share that is open.
    """
    constraints = domain.problem.constraints
    ends = [_log_mass(domain, end, blurred) for end in constraints]
    if not all(end.is_hard for end in constraints):
        if not all(alive(end).any() for end in ends):
            raise Unreachable("an end is too small for this grid: lower its spacing")
        return ends[0], ends[1]
    shares = [np.bincount(domain.parts, np.exp(end)) for end in ends]
    used = np.minimum(*shares) > 1e-9
    if not used.any():
        raise Unreachable("the target cannot be reached on this grid: lower its spacing")
    wanted = np.log(np.where(used, shares[0] / shares[0][used].sum(), 1))
    source, target = (
        end + np.where(used, wanted - np.log(share + 1e-300), NOTHING)[domain.parts]
        for end, share in zip(ends, shares, strict=True)
    )
    return source, target


def bulk(log_mass: Array) -> Array:
    """An end without its thinnest nodes."""
    rising = np.sort(log_mass[alive(log_mass)])
    least = rising[np.searchsorted(np.exp(rising).cumsum(), _THINNEST)]
    return np.where(log_mass >= least, log_mass, NOTHING)


def log_attraction(problem: Problem, end: Constraint, x: Tensor, crowd: Population) -> Array:
    """The log of the factor by which an end weighs points (n, d), the crowd's entropy aside."""
    if isinstance(end.end, TerminalCost):
        return -problem.end_cost(end, x.to(problem.dtype), crowd).double().numpy()
    share = end.end.weight / (1 + end.end.weight) if isinstance(end.end, Relaxed) else 1.0
    return share * _log_density(end, x)


def cell_means(mesh: Mesh, log_of: Callable[[Tensor], Array], of_logs: bool = False) -> Array:
    """A logarithm at the nodes; where it jumps, that of the cell's mean, or the mean `of_logs`."""
    from scipy.ndimage import laplace
    from scipy.special import logsumexp

    values = log_of(mesh.points)
    bends = laplace(np.pad(values.reshape(mesh.shape), 1, "reflect", reflect_type="odd"))
    (rough,) = (np.abs(bends[(slice(1, -1),) * mesh.dim]).ravel() > 1).nonzero()
    if 0 < len(rough) < mesh.size / 4:  # edges are thin
        within = log_of(torch.from_numpy(mesh.subcells(rough))).reshape(len(rough), -1)
        values[rough] = within.mean(1) if of_logs else logsumexp(within, 1, 1 / within.shape[1])
    return values


def log_total(log_mass: Array) -> float:
    return float(torch.from_numpy(log_mass).logsumexp(0))


def _log_density(end: Constraint, x: Tensor) -> Array:
    return end.marginal.log_prob(x).nan_to_num(NOTHING, NOTHING, NOTHING).numpy()


def _log_mass(domain: Domain, end: Constraint, blurred: bool) -> Array:
    mesh, problem, t = domain.mesh, domain.problem, end.time
    free = np.zeros(mesh.size)
    for wall in problem.walls:
        free += np.log(np.maximum(1 - domain.covered(wall, t), 1e-300))
    if not end.is_hard:  # the crowd may end far out in the tail, so none is cut off
        if isinstance(end.end, Relaxed):
            free += cell_means(mesh, lambda x: _log_density(end, x))
        return np.where(domain.open_during(t, t), free, NOTHING)
    log_mass = None
    if not isinstance(end.marginal, Samples):
        log_mass = _log_density(end, mesh.points) + mesh.log_volume
    # A density that the nodes do not resolve shows itself by a wrong total.
    if log_mass is None or abs(log_total(log_mass)) > 0.1:
        log_mass = _binned(domain, PointCloud.of(problem, end), blurred)
    else:
        log_mass += free
    log_mass[~domain.open_during(t, t)] = NOTHING
    log_mass[log_mass < log_mass.max() - TAIL] = NOTHING
    return np.where(alive(log_mass), log_mass - log_total(log_mass), NOTHING)


def _binned(domain: Domain, cloud: PointCloud, blurred: bool) -> Array:
    """Linear binning, which keeps each point's mean and share, and never crosses a wall.

    Points that stand for a density are also spread over the gaps between them, though no further
    than one step's noise spreads agents anyway.
    """
    from scipy.spatial import KDTree

    mesh = domain.mesh
    cloud = cloud.only(cloud.within(np.array(mesh.low) - mesh.spacing, mesh.high + mesh.spacing))
    nodes, weights = domain.around(cloud.points)
    mass = np.bincount(nodes.ravel(), (weights * cloud.weights).ravel(), mesh.size)
    field = padded(np.where(mass > 0, np.log(mass + 1e-300), NOTHING))
    if cloud.is_atomic and not blurred:
        return field[: mesh.size]
    few = cloud.points[:: 1 + len(cloud.points) // 4096]
    gap = np.median(KDTree(few).query(few, [min(3, len(few))])[0])
    gap *= (len(few) / len(cloud.points)) ** (1 / mesh.dim)
    width = max(gap / mesh.spacing, 0.5) if blurred else min(gap, domain.noise) / mesh.spacing
    if width > 0:
        diffusion = Diffusion(mesh, domain.open, math.ceil(5 * width))
        for axis in range(mesh.dim):
            field = diffusion.along(axis, field, width)
    return field[: mesh.size]
