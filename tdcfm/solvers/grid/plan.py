"""A bridge on a mesh, read at any time and place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from tdcfm.interactions.guard import Guard
from tdcfm.population import Population
from tdcfm.problem import Problem
from tdcfm.solution.plan import Plan
from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.flux import Flux
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import Array, alive

_NEAR = 8.0  # nodes from a wall, up to which the flux sets the velocity
_LOST = 1e-3  # of the peak density
_KEPT_OUT = 700.0  # nats that the density loses inside a wall; any more would underflow


@dataclass(frozen=True, eq=False)
class GridPlan(Plan):
    """Holds Y-hat at the first instant and the crowd's field; one sweep each way gives the rest."""

    problem: Problem
    layout: Layout
    steps: int
    start: Array
    crowd_field: Array | None
    precision: torch.dtype
    place: str = "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return self.precision

    @property
    def device(self) -> torch.device:
        return torch.device(self.place)

    @cached_property
    @torch.no_grad()
    def bridge(self) -> Bridge:
        chain = Chain(self.problem, self.layout)
        field = chain.fixed_field if self.crowd_field is None else self.crowd_field
        return Bridge(chain, self.start, field, extend=True)

    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        clock, heat = self._guards[False].clock, self.layout.heat
        step = clock.step_at(t - clock.dt if backward else t)
        # With more noise on the mesh than in the problem, this keeps the mesh's densities.
        own, other = (heat + 1) / 2, (1 - heat) / 2
        slope = self._slope(t, x, *((other, own) if backward else (own, other)))
        base = self._base(t, x)
        drift = clock.variance[step] / clock.dt * slope + (-base if backward else base)
        return self._guards[backward].drift(clock.horizon - t if backward else t, x, drift)

    def velocity(self, t: float, x: Tensor) -> Tensor:
        guard, half = self._guards[False], self.layout.heat / 2
        rate = guard.clock.variance[guard.clock.step_at(t)] / guard.clock.dt
        velocity = rate * self._slope(t, x, half, -half) + self._base(t, x)
        if any(wall.weight is None for wall in self.bridge.chain.terrain.walls):
            velocity = self._conserving(t, x, velocity)
        return guard.velocity(t, x, velocity)

    def _conserving(self, t: float, x: Tensor, velocity: Tensor) -> Tensor:
        """Near walls, wherever there is mass, the velocity of the flux in place of `velocity`."""
        layout, terrain, points = self.layout, self.bridge.chain.terrain, x.detach().cpu().numpy()
        cells = (terrain.room[layout.mesh.closest(points)] - layout.margin) / layout.mesh.spacing
        k = min(layout.between(t)[0][0], layout.steps - 1)
        duration = layout.times[k + 1] - layout.times[k]
        mass, flux = self._flux(k).at((t - layout.times[k]) / duration, points)
        # Nothing else would bring back an agent that rounding has let drop out of the crowd.
        pull = layout.variance[k] / duration / 2 / (1 + (mass / _LOST) ** 2)
        own = velocity.cpu().numpy()
        if mass.min(initial=1) < 30 * _LOST:
            own = own + pull[:, None] * self._slope(t, x, 1, 1).cpu().numpy()
        trust = np.clip(2 - cells / _NEAR, 0, 1) / (mass + _LOST / 10)
        return torch.from_numpy(own + (flux - mass[:, None] * own) * trust[:, None]).to(x)

    @cached_property
    def _flux(self) -> Callable[[int], Flux]:
        return lru_cache(maxsize=2)(partial(Flux.of, self.bridge))

    def log_density(self, t: float, x: Tensor) -> Tensor:
        result = self._value("mass", t, x) - self.layout.mesh.log_volume
        span = float(np.interp(t, self.layout.times, self.layout.spans)) / self.layout.heat
        for obstacle in self.problem.obstacles:
            if obstacle.weight is None:
                result = result - _KEPT_OUT * obstacle.shape.contains(obstacle.local(t, x))
            else:
                result = result - obstacle.weight * span * (obstacle.distance(t, x) < 0)
        return result

    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        # The cost of the instant itself is shared, so that the two values sum to the log-density.
        lead = (self._value("y", t, x) - self._value("y_hat", t, x)) * self.layout.heat
        return (self.log_density(t, x) + (-lead if backward else lead)) / 2

    def population(self, t: float) -> Population | None:
        if not self.problem.uses_population:
            return None
        return self._crowd(max(self.layout.between(t), key=lambda pair: pair[1])[0])

    def _base(self, t: float, x: Tensor) -> Tensor:
        if not self.problem.dynamics.has_drift:
            return x.new_zeros(())
        return self.problem.base_drift(t, x, self.population(t) or Population(x))

    def _slope(self, t: float, x: Tensor, of_y: float, of_y_hat: float) -> Tensor:
        """A weighted sum of the gradients of Y and Y-hat."""
        nodes, weights = self.bridge.chain.terrain.around(x.detach().cpu().numpy())
        # Each factor is as rough as its end at that end's own instant, so that one is left out.
        first, last = int(of_y_hat != 0), self.layout.steps - int(of_y != 0)
        total = np.zeros((self.problem.dim, *nodes.shape))
        for k, share in self.layout.between(t, first, last):
            total += share * self._slopes(k, of_y, of_y_hat).take(nodes, 1)
        return torch.from_numpy((total * weights).sum(1).T).to(x).contiguous()

    def _value(self, name: str, t: float, x: Tensor) -> Tensor:
        points = x.detach().cpu().numpy()
        nodes, weights = self.bridge.chain.terrain.around(points)
        gaps = points - self.layout.mesh.points.numpy()[nodes]
        total = np.zeros(nodes.shape)
        for k, share in self.layout.between(t):
            values, slopes = self._table(name, k)
            # Half of each corner's tangent makes the blend exact for a quadratic.
            total += share * (values[nodes] + np.einsum("dcn,cnd->cn", slopes[:, nodes], gaps) / 2)
        return torch.from_numpy((total * weights).sum(0)).to(x)

    @cached_property
    def _table(self) -> Callable[[str, int], tuple[Array, Array]]:
        """A field at one instant and its gradient, with the nearest value where it has none."""
        bridge, mesh = self.bridge, self.layout.mesh

        @lru_cache(maxsize=8)
        def table(name: str, k: int) -> tuple[Array, Array]:
            values = bridge.free_log_mass(k) if name == "mass" else getattr(bridge, name)[k]
            slopes, known = mesh.gradient(values), alive(values)
            if (bridge.chain.terrain.open & ~known).any():
                nearest = mesh.nearest_of(known)
                values = values[nearest] - _KEPT_OUT * (~known & (name == "mass"))
                slopes = slopes.take(nearest, 1)
            return values, slopes

        return table

    @cached_property
    def _slopes(self) -> Callable[[int, float, float], Array]:
        table = self._table

        @lru_cache(maxsize=4)
        def slopes(k: int, of_y: float, of_y_hat: float) -> Array:
            parts = (("y", of_y), ("y_hat", of_y_hat))
            return np.sum([weight * table(name, k)[1] for name, weight in parts if weight], 0)

        return slopes

    @cached_property
    def _crowd(self) -> Callable[[int], Population]:
        bridge = self.bridge
        return lru_cache(maxsize=2)(lambda k: bridge.chain.population(k, bridge.free_log_mass(k)))

    @cached_property
    def _guards(self) -> tuple[Guard, Guard]:
        """For forward and for backward steps."""
        clock = self.problem.clock(self.steps)
        return Guard(self.problem.walls, clock), Guard(
            self.problem.reversed().walls, clock.reversed()
        )
