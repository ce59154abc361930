"""A bridge on a mesh, as a policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import length
from tdcfm.interactions.safety import KEEP_OUT_MARGIN, SafetyFilter
from tdcfm.marginals.constraint import name_row
from tdcfm.problem import Problem
from tdcfm.solution.policy import Policy
from tdcfm.solvers.grid.atoms import AtomPotential
from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.flux import Flux
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import Array, alive
from tdcfm.solvers.grid.reader import EMPTY, Blend, Reader

_NEAR = 8.0  # nodes from a wall, up to which the flux sets the velocity
_LOST = 1e-3  # of the peak density
_STRAYED = 3.5  # deviations from an atom, beyond which the crowd has next to nobody


@dataclass(frozen=True, eq=False)
class GridPolicy(Policy):
    """Holds Y-hat at the first instant and the crowd's field; one sweep each way gives the rest.

    `wary_start` is that of a second bridge, which keeps clear of weighted walls and steers noisy
    agents. The exact one grazes the walls, and Gaussian steps that copy it would enter them.
    On a leg with a free end, `end` is the exact one's Y at the last instant.
    """

    problem: Problem
    layout: Layout
    steps: int
    start: Array
    crowd_field: Array | None
    precision: torch.dtype
    place: str = "cpu"
    wary_start: Array | None = None
    end: Array | None = None

    @property
    def dtype(self) -> torch.dtype:
        return self.precision

    @property
    def device(self) -> torch.device:
        return torch.device(self.place)

    def to(self, device: torch.device | str) -> GridPolicy:
        return replace(self, place=str(device))

    @cached_property
    @torch.no_grad()
    def exact(self) -> Reader:
        chain = Chain(self.problem, self.layout)
        field = chain.fixed_field if self.crowd_field is None else self.crowd_field
        return Reader(Bridge.of(chain, self.start, field, self.end))

    @cached_property
    @torch.no_grad()
    def wary(self) -> Reader:
        if self.wary_start is None:
            return self.exact
        bridge = self.exact.bridge
        chain = bridge.chain.wary(self.steps)
        return Reader(Bridge.of(chain, self.wary_start, bridge.field))

    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        safety, sign = self.safety(backward), -1 if backward else 1
        now = safety.clock.horizon - t if backward else t
        variance = safety.clock.variance[safety.clock.step_at(now)]
        if self.layout.temperature > 1 and not self._is_homing(t, backward):
            # The flow plus half the score keeps the mesh's densities under any noise.
            half = sign * safety.clock.dt / 2
            middle = min(max(t + half, 0.0), safety.clock.horizon)
            base = self.velocity(middle, x + half * self.velocity(middle, x))
            slope = np.mean(self._slopes(self.wary, t, x, False, True), 0)
        else:
            base = self._base(t, x)
            slope = self.layout.temperature * self._slopes(self.wary, t, x, backward)[0]
        drift = _like(variance / safety.clock.dt * slope, x) + sign * base
        reach = (KEEP_OUT_MARGIN + 2) * math.sqrt(variance)
        return self._filtered(partial(safety.drift, now), x, drift, reach)

    def velocity(self, t: float, x: Tensor) -> Tensor:
        clock, half, points = self._filter.clock, self.layout.temperature / 2, _array(x)
        variance = clock.variance[clock.step_at(t)]
        if not any(self._atoms):
            (slope,) = self.exact.slopes([self.factors(t, half, -half)], points)
        else:
            slope = 2 * half * self._flow_between_atoms(t, x)
        velocity = _like(variance / clock.dt * slope, x)
        if self.problem.dynamics.has_drift:
            # An Euler step feels the drift where it starts, half a step behind the flow.
            lag = clock.dt / 2 * (not self.layout.blurred_ends)
            velocity += self._base(t, x - lag * (velocity + self._base(t, x)))
        if self.problem.free_space.still.keep_out.walls:
            velocity = _like(self._conserving(t, points, _array(velocity)), x)
        return self._filtered(
            partial(self._filter.velocity, t), x, velocity, math.sqrt(variance) / 2
        )

    def log_density(self, t: float, x: Tensor) -> Tensor:
        log_mass = self.exact.value(self.exact.blend("mass", t), _array(x))
        result = _like(log_mass - self.layout.mesh.log_volume, x)
        span = float(np.interp(t, self.layout.times, self.layout.spans)) / self.layout.temperature
        for obstacle in self.problem.obstacles:
            if obstacle.weight is None:
                result = result - EMPTY * obstacle.shape.contains(obstacle.local(t, x)).to(x)
            else:
                result = result - obstacle.weight * span * (obstacle.distance(t, x) < 0).to(x)
        return result

    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        # The cost of the instant itself is shared, so that the two values sum to the log-density.
        weight = self.layout.temperature * (1 - 2 * backward)
        lead = self.exact.blend("y", t, weight) + self.exact.blend("y_hat", t, -weight)
        return (self.log_density(t, x) + _like(self.exact.value(lead, _array(x)), x)) / 2

    def population(self, t: float) -> Population | None:
        if not self.problem.uses_population:
            return None
        k = max(self.layout.between(t), key=lambda pair: pair[1])[0]
        return self._crowd(self.layout.times[k])

    def check_starts(self, x: Tensor, backward: bool) -> None:
        bridge, points = self.exact.bridge, _array(x)
        domain, node = bridge.chain.domain, bridge.chain.domain.node_of(points)
        served = domain.parts[alive(bridge.start if backward else bridge.end)]
        cut_off = ~np.isin(domain.parts[node], served) | domain.separates(points, node)
        if cut_off.any():
            raise ValueError(
                f"walls cut {name_row(x, int(cut_off.argmax()), 'starts')} off from the target, or "
                "leave it only a way that the grid does not hold; move it, or solve with these "
                "starts as the source"
            )

    def safety(self, backward: bool) -> SafetyFilter:
        """The safety filter for one direction, on that direction's own clock."""
        return self._backward_filter if backward else self._filter

    def _base(self, t: float, x: Tensor) -> Tensor:
        if not self.problem.dynamics.has_drift:
            return x.new_zeros(())
        own = x.to(self.problem.dtype)
        return self.problem.base_drift(t, own, self.population(t) or Population(own)).to(x)

    def _slopes(self, reader: Reader, t: float, x: Tensor, *backwards: bool) -> list[Array]:
        """The gradient of Y, or of Y-hat, for each direction."""
        slopes = reader.slopes([self.factors(t, not way, way) for way in backwards], _array(x))
        return [self._homing(t, x, *pair) for pair in zip(backwards, slopes, strict=True)]

    def _homing(self, t: float, x: Tensor, backward: bool, slope: Array) -> Array:
        """The `slope`, in closed form within one instant of an end of atoms."""
        atoms = self.atom_potential(backward)
        if atoms is None or not self._is_homing(t, backward):
            return slope
        node = torch.from_numpy(self.exact.bridge.chain.domain.node_of(_array(x)))
        drifted = x + self._base(t, x) * (-t if backward else self.problem.horizon - t)
        ahead, left = torch.from_numpy(_array(drifted)), self.variance_left(t, backward)
        return atoms.slope(ahead, node, left, torch.from_numpy(slope)).numpy()

    def _is_homing(self, t: float, backward: bool) -> bool:
        """Whether agents are within one instant of an end of atoms."""
        last = self.layout.variance[backward - 1] * (1 + 1e-6)
        return self._atoms[backward] is not None and self.variance_left(t, backward) <= last

    def _flow_between_atoms(self, t: float, x: Tensor) -> Array:
        """grad (Y - Y-hat) / 2, written as a drift less half the score of the density.

        Out of or into a point the score is unbounded, so it is cut where the crowd ends. Agents
        beyond are then neither flung away from a source nor left behind by a target.
        """
        forward, backward = self._slopes(self.exact, t, x, False, True)
        score, late = forward + backward, 2 * t > self.problem.horizon
        left = self.variance_left(t, not late)
        if self._atoms[not late] is not None and left < self.layout.spent[-1] / 10:
            most = _STRAYED / math.sqrt(left)
            score *= most / np.maximum(np.linalg.norm(score, axis=1, keepdims=True), most)
        return forward - score / 2

    def atom_potential(self, backward: bool) -> AtomPotential | None:
        """That of the end which agents are heading for, if it is one of atoms."""
        return self._atoms[backward]

    def variance_left(self, t: float, backward: bool) -> float:
        """Of the noise from t to the end which agents are heading for; at least half a step's."""
        spent = self.layout.spent
        so_far = sum(share * spent[k] for k, share in self.layout.between(t))
        left = float(so_far if backward else spent[-1] - so_far)
        return max(left, self._filter.clock.variance[backward - 1] * self.layout.temperature / 2)

    def factors(self, t: float, of_y: float, of_y_hat: float) -> Blend:
        # Each factor is as rough as its end at that end's own instant, so that one is left out.
        inner, blend = "last" * bool(of_y) + "first" * bool(of_y_hat), Blend()
        for name, weight, backward in (("y", of_y, False), ("y_hat", of_y_hat, True)):
            terms = self.exact.blend(name, t, weight, inner)
            if self._atoms[backward] and terms[1:]:
                # Near points a potential grows like 1 / v, so v times it is what to interpolate.
                lefts = [self.variance_left(self.layout.times[k], backward) for _, k, _ in terms]
                now = self.variance_left(t, backward)
                terms = [(n, k, w * v / now) for (n, k, w), v in zip(terms, lefts, strict=True)]
            blend += terms
        return blend

    def _conserving(self, t: float, x: Array, velocity: Array) -> Array:
        """Near walls, wherever there is mass, the velocity of the flux in place of `velocity`."""
        layout = self.layout
        k = min(layout.between(t)[0][0], layout.steps - 1)
        # The flux says little while a step moves the crowd round an atom further than it is wide.
        widths = [self.variance_left(t, way) for way in (False, True) if self._atoms[way]]
        move = layout.pace * layout.variance[k]
        if min(widths, default=math.inf) < max(move**2 / 2, 2 * layout.variance[k]):
            return velocity
        duration = layout.times[k + 1] - layout.times[k]
        mass, flux = self._flux(k).at((t - layout.times[k]) / duration, x)
        # Nothing else would bring back an agent that has dropped out of the crowd.
        (lost,) = (mass < 30 * _LOST).nonzero()
        if len(lost):
            pull = layout.variance[k] / duration / 2 / (1 + (mass[lost, None] / _LOST) ** 2)
            velocity[lost] += pull * self.exact.slopes([self.factors(t, 1, 1)], x[lost])[0]
        trust = np.clip(
            2 - (self._distance(x) - layout.margin) / (_NEAR * layout.mesh.spacing), 0, 1
        )
        return velocity + (flux - mass[:, None] * velocity) * (trust / (mass + _LOST / 10))[:, None]

    def _filtered(
        self, bend: Callable[[Tensor, Tensor], Tensor], x: Tensor, field: Tensor, reach: float
    ) -> Tensor:
        """`field`, bent for those whose step may come within `reach` of a wall."""
        mesh, points = self.layout.mesh, _array(x)
        moves = _array(length(field)) * self._filter.clock.dt
        clear = self._distance(points) > reach + 2 * moves + mesh.half_diagonal
        for along, low, high in zip(points.T, mesh.low, mesh.high, strict=True):
            clear &= (along >= low) & (along <= high)
        (near,) = torch.from_numpy(~clear | self.exact.bridge.chain.moving).nonzero(as_tuple=True)
        if len(near):
            field[near] = bend(x[near], field[near])
        return field

    def _distance(self, x: Array) -> Array:
        return self.exact.bridge.chain.domain.distance[self.layout.mesh.closest(x)]

    @cached_property
    def _atoms(self) -> tuple[AtomPotential | None, ...]:
        """The potentials of the target and of the source."""
        ends = (end.atoms for end in self.problem.constraints[::-1])
        return tuple(
            None
            if atoms is None or self.layout.blurred_ends
            else AtomPotential.of(atoms, self.exact, is_target=not k)
            for k, atoms in enumerate(ends)
        )

    @cached_property
    def _flux(self) -> Callable[[int], Flux]:
        return lru_cache(maxsize=2)(partial(Flux.of, self.exact.bridge))

    @cached_property
    def _crowd(self) -> Callable[[float], Population]:
        return lru_cache(maxsize=2)(self.exact.bridge.crowd)

    @cached_property
    def _filter(self) -> SafetyFilter:
        return SafetyFilter(self.problem.walls, self.problem.clock(self.steps))

    @cached_property
    def _backward_filter(self) -> SafetyFilter:
        return SafetyFilter(self.problem.reversed().walls, self._filter.clock.reversed())


def _array(x: Tensor) -> Array:
    return x.detach().to("cpu", torch.float64).numpy()


def _like(values: Array, x: Tensor) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(x)
