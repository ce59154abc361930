"""A grid solution's drift, for a tracer: tables of the potential, read as `GridPolicy` does."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.export.crowds import TraceableTimeline, traceable_problem
from tdcfm.export.obstacles import TraceableFilter, traceable_obstacle
from tdcfm.export.tracing import interpolate, update_if, update_rows
from tdcfm.solvers.grid.policy import GridPolicy


class GridDrift:
    """f + sigma^2 grad Y, or -f + sigma^2 grad Y-hat if `backward`, at forward time."""

    def __init__(self, policy: GridPolicy, backward: bool) -> None:
        if policy.layout.temperature > 1:
            raise ValueError(
                "this grid solution is that of a larger sigma, so it is not exported: raise sigma, "
                "or give GridSolver a smaller spacing"
            )
        self.policy, self.backward = policy, backward
        self.problem = traceable_problem(policy.problem)
        layout, reader, safety = policy.layout, policy.wary, policy.safety(backward)
        self.mesh, self.domain = layout.mesh, reader.bridge.chain.domain
        self.safety, self.atoms = TraceableFilter.of(safety), policy.atom_potential(backward)
        self.walls = [
            (traceable_obstacle(wall, safety.clock), self.domain.offset(wall))
            for wall in self.domain.walls
        ]

        sides = np.array(list(product((0.0, 1.0), repeat=self.mesh.dim)))
        self.low = _table(np.array(self.mesh.low)[:, None])
        self.last_cell = _table(np.array(self.mesh.shape)[:, None] - 2.0)
        self.strides = _table(np.ones_like(sides) * self.mesh.strides)
        self.corner_steps = _table(sides @ self.mesh.strides)[:, None]
        self.far_sides = _table(1 - sides[..., None])

        # Tables hold only the open nodes, which `column` numbers.
        (used,), column = self.domain.open.nonzero(), self.domain.open.cumsum() - 1
        name = "y_hat" if backward else "y"
        instants = range(int(backward), layout.steps + backward)
        self.potential = _table(np.stack([reader.field(name, k)[used] for k in instants]))
        self.beside = _table(column[reader.beside[..., used]].reshape(-1, len(used)).astype("i4"))
        self.per_length = _table(reader.per_length[:, used]).float()
        self.column, self.node = _table(column[self.domain.nearest_open]), _table(used)
        self.closed = _table(~self.domain.open)
        least = (self.domain.distance - self.mesh.half_diagonal).reshape(self.mesh.shape)
        self.distance = _table(np.pad(least, 1)).float()

        left = layout.spent if backward else layout.spent[-1] - layout.spent
        self.times, self.left = _table(np.array(layout.times)), _table(left)
        self.places = _table(np.arange(layout.steps + 1.0) - backward)
        if self.problem.dynamics.uses_population:
            crowds = (policy.population(t) for t in layout.times)
            particles = torch.stack([crowd.particles for crowd in crowds if crowd])
            self.crowds = TraceableTimeline(self.times, particles)

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        problem, clock = self.problem, self.safety.clock
        now, points = (problem.horizon - t if self.backward else t), x.to("cpu", torch.float64)
        nodes, weights = self._corners(places := self._places(points))
        if self.walls:
            doubtful, corners = self.closed.take(nodes.long()).any(0), torch.cat([nodes, weights]).T
            nodes, weights = update_rows(doubtful, self._off_walls, t, corners, points).T.chunk(2)
        columns = self.column.take(nodes.long())
        slope, base = self._slope(t, columns, weights), self._base(t, x)
        if self.atoms is not None:
            left = interpolate(t, self.times, self.left).clamp_min(clock.variance[-1] / 2)
            final = left <= self.policy.layout.variance[self.backward - 1] * (1 + 1e-6)
            node = self.node.take(columns.gather(0, weights.argmax(0, keepdim=True))[0])
            ahead = points + base.cpu() * (problem.horizon - now)
            slope = update_if(final[0], self._to_atoms, left, slope, ahead, node)
        drift = slope.to(x) * (clock.step_noise(now, x) ** 2 / clock.dt) + base
        if problem.free_space.moving.walls:
            return self.safety.drift(now, x, drift)
        return self.safety.drift(now, x, drift, self._least_distance(places).to(x))

    def _places(self, points: Tensor) -> Tensor:
        """(d, n): where points (n, d) lie, in nodes."""
        return (points.T.contiguous() - self.low) / self.mesh.spacing

    def _corners(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes round places (d, n), and their multilinear weights: both (2**d, n)."""
        cell = places.clamp_min(0).minimum(self.last_cell).floor()
        weights = ((places - cell).clamp(0, 1) - self.far_sides).prod(1).abs()
        return torch.addmm(self.corner_steps, self.strides, cell), weights

    def _least_distance(self, places: Tensor) -> Tensor:
        """A lower bound on the distance from fixed walls; outside the mesh, none is known."""
        node = (places + 1.5).clamp_min(0).minimum(self.last_cell + 3).long()
        return self.distance[node.unbind()]

    def _off_walls(self, t: Tensor, corners: Tensor, points: Tensor) -> Tensor:
        """Open nodes on the points' own side of a wall, and their weights."""
        for wall, offset in self.walls:
            distance, normal = wall.distance_and_normal(t, points.to(self.problem.dtype))
            points = points + (offset - distance).clamp_min(0)[:, None] * normal
        nodes, weights = self._corners(self._places(points))
        closed = self.closed.take(nodes.long())
        weights = (weights + 1e-9) * (closed == closed.all(0))
        return torch.cat([nodes, weights / weights.sum(0)]).T

    def _slope(self, t: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
        last = len(self.potential) - 1
        place = interpolate(t, self.times, self.places).clamp(0, last)
        rows, share = torch.cat([place, place + 1]).long().clamp_max(last), place.frac()
        if self.atoms is not None:
            early, late = self.left[rows + int(self.backward)]
            share = share * late / early.lerp(late, share[0])
        beside = self.beside.index_select(1, columns.flatten()).flatten()
        values = self.potential.index_select(0, rows).index_select(1, beside)
        behind, ahead = values.view(2, self.mesh.dim, 2, *columns.shape).unbind(2)
        early, late = (ahead - behind).unbind()
        return (early.lerp(late, share.to(values)) * self.per_length[:, columns] * weights).sum(1).T

    def _to_atoms(self, left: Tensor, slope: Tensor, ahead: Tensor, node: Tensor) -> Tensor:
        return self.atoms.slope(ahead, node, left, slope)  # type: ignore[union-attr]

    def _base(self, t: Tensor, x: Tensor) -> Tensor:
        if not self.problem.dynamics.has_drift:
            return x.new_zeros(())
        own = x.to(self.problem.dtype)
        crowd = self.crowds.at(t) if self.problem.dynamics.uses_population else Population(own)
        drift = self.problem.base_drift(t, own, crowd).to(x)
        return -drift if self.backward else drift


def _table(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values))
