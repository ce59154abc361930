"""The Feynman-Kac chain: Brownian motion on a mesh, with each path weighted by exp(-cost)."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from torch import Tensor

from tdcfm.density.population import Kernel, Population
from tdcfm.interactions import Obstacle
from tdcfm.marginals import TerminalCost
from tdcfm.problem import Problem
from tdcfm.solvers.grid.crowd import MeshPopulation, even_crowd
from tdcfm.solvers.grid.diffusion import Diffusion, padded
from tdcfm.solvers.grid.domain import Domain, signed_distance
from tdcfm.solvers.grid.ends import cell_means, log_attraction, log_masses
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import NOTHING, Array, alive

_DEAREST = 600.0  # nats a step: any more would only cost precision
_LEDGE = 10.0  # nats down from the edge of an end, so that next to no mass lands outside it
_WARINESS = 0.7  # of a step's noise: the reach of a wall's risk that gave the least path KL

#: The smoothing for each step.
Steps = Callable[[int], Diffusion]


class Chain:
    """Carries Y back and Y-hat forward through the steps of a layout.

    Each step is Y_k = log K exp(Y_{k+1} - cost_{k+1}), or its adjoint for Y-hat, where K is the
    Gaussian kernel split by axes. Both potentials leave out the cost of their own instant, so
    that log mass = Y + Y-hat - cost.

    A `field` (instants, channels, nodes) holds the cost other than obstacles, in nats; its other
    channels, if there is a base drift, hold each step's displacement in step noises. Its first and
    last instants hold what a free end adds, which is part of the potentials there.

    `problem` is a leg of a `group`'s journey, which `begins` at that time.
    """

    def __init__(
        self, problem: Problem, layout: Layout, group: str = "", begins: float = 0.0
    ) -> None:
        self._wary_of, self.group, self.begins = 0.0, group, begins
        self.has_terminal_cost = isinstance(problem.target, TerminalCost)
        self.end_reacts = self.has_terminal_cost and problem.target.uses_population
        self.reacts = problem.uses_population or self.end_reacts
        self.problem, self.layout, self.mesh = problem, layout, layout.mesh
        self.domain = Domain(problem, layout.mesh, layout.noise, layout.margin)
        self.widths = (np.sqrt(layout.variance) / self.mesh.spacing).round(9).tolist()
        self.moving = bool(problem.free_space.moving.walls)
        self._spans = layout.spans.tolist()
        self._spectra: dict[Kernel, Array] = {}
        self._tolls: dict[float | int, Array] = {}

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The log masses of the source and the target."""
        return log_masses(self.domain, self.layout.blurred_ends)

    def wary(self, steps: int) -> Chain:
        """The same chain, where being near a weighted wall costs what one of `steps` risks."""
        noise = math.sqrt(sum(self.layout.variance) / self.layout.temperature / steps)
        twin = copy.copy(self)
        twin._wary_of, twin._tolls = _WARINESS * noise, {}
        return twin

    def diffusion(self, open_nodes: Array) -> Diffusion:
        return Diffusion(self.mesh, open_nodes, self.layout.reach)

    def everywhere(self, k: int) -> Diffusion:
        """The smoothing of step k over all open nodes."""
        return self.diffusion(self._open_at_steps[k]) if self.moving else self._fixed

    def forward(self, start: Array, field: Array | None, steps: Steps) -> Iterator[Array]:
        """Y-hat at every instant, from the first."""
        now = padded(start)
        yield now[:-2]
        for k, width in enumerate(self.widths):
            now, diffusion = self._paid(now, k, field), steps(k)
            for axis, tilt in enumerate(self._tilts(k, field)):
                now = _carried(diffusion, axis, now, width, tilt[::-1])
            yield now[:-2]

    def backward(self, end: Array, field: Array | None, steps: Steps) -> Iterator[Array]:
        """Y at every instant, from the last."""
        now = padded(end)
        yield now[:-2]
        for k, width in reversed(list(enumerate(self.widths))):
            now, diffusion = self._paid(now, k + 1, field), steps(k)
            for axis, tilt in reversed(list(enumerate(self._tilts(k, field)))):
                now = _carried(diffusion, axis, now, width, tilt)
            yield now[:-2]

    def halfway(self, k: int, y_hat: Array, y: Array, field: Array | None) -> Array:
        """The log mass once step k has moved along the first of two axes, but not the second."""
        diffusion, width, (first, second) = (
            self.everywhere(k),
            self.widths[k],
            self._tilts(k, field),
        )
        y_hat = _carried(diffusion, 0, self._paid(padded(y_hat), k, field), width, first[::-1])
        y = _carried(diffusion, 1, self._paid(padded(y), k + 1, field), width, second)
        return (y + y_hat)[:-2]

    def toll(self, k: int) -> Array:
        """What obstacles cost at instant k: minus the log of exp(-cost), averaged over a cell."""
        weighted = [obstacle for obstacle in self.problem.obstacles if obstacle.weight]
        span = float(f"{self._spans[k]:.9g}")
        key = -k if any(obstacle.motion for obstacle in weighted) else span
        if key not in self._tolls:
            toll = np.zeros(self.mesh.size, np.float32)
            for obstacle in weighted:
                nats = (obstacle.weight or 0) * span / self.layout.temperature
                share = self._covered(obstacle, k)
                toll -= np.log(1 - share + share * math.exp(-np.clip(nats, -_DEAREST, _DEAREST)))
                if self._wary_of and obstacle.is_wall(self.problem.horizon):
                    toll += min(nats, _DEAREST) * (1 - share) * self._risk(obstacle, k)
            self._tolls[key] = toll
        return self._tolls[key]

    def population(self, k: int, log_mass: Array) -> MeshPopulation:
        """The crowd at instant k, from its log mass before obstacles take their toll."""
        share = np.exp(-self.toll(k)) if self._has_toll else 1.0
        log_density = log_mass - np.float32(self.mesh.log_volume)
        return MeshPopulation(self.mesh, log_density, share, self._spectra, self.problem.dtype)

    @cached_property
    def fixed_field(self) -> Array | None:
        """The field of a problem whose agents ignore each other, if it has one."""
        needed = self.problem.fields.parts or self.problem.dynamics.has_drift
        return self.field(lambda t: self._nobody) if needed else None

    def terminal_y(self, field: Array | None) -> Array:
        """Y at the last instant, for a terminal cost. In each closed room, its peak is 0."""
        from scipy.ndimage import maximum

        y, parts = self.ends[1] - self._fixed_end_cost, self.domain.parts
        y = y if field is None else y - field[-1, 0]
        return np.where(alive(y), y - maximum(y, parts, np.arange(parts.max() + 1))[parts], NOTHING)

    def blank_field(self) -> Array:
        channels = 1 + self.problem.dynamics.has_drift * self.mesh.dim
        return np.zeros((self.layout.steps + 1, channels, self.mesh.size), np.float32)

    def field(self, crowds: Callable[[float], Population]) -> Array:
        """The field that the crowds at each time make."""
        problem, layout, field = self.problem, self.layout, self.blank_field()
        nodes = self.mesh.nodes(problem.dtype)
        own_step = problem.horizon / (problem.steps or math.inf)
        for k, t in enumerate(layout.times[:-1]):
            crowd = crowds(t)
            if k and problem.fields.parts:
                cost = problem.field_cost(t, nodes, crowd).numpy()
                field[k, 0] = cost * (self._spans[k] / layout.temperature)
            if problem.dynamics.has_drift:
                dt = layout.times[k + 1] - t
                drift = problem.base_drift(t + max(dt - own_step, 0) / 2, nodes, crowd).numpy()
                field[k, 1:] = drift.T * (dt / math.sqrt(layout.variance[k]))
        for k, beside, end in zip((0, -1), (1, -2), problem.constraints, strict=True):
            if problem.fields.parts and not end.is_hard:  # the trapezium rule's half step
                cost = problem.field_cost(end.time, nodes, crowds(end.time)).numpy()
                field[k, 0] = cost * (abs(layout.times[beside] - end.time) / 2 / layout.temperature)
        if self.end_reacts:
            field[-1, 0] += self._end_cost(crowds(problem.horizon)) - self._fixed_end_cost
        return field

    def extended(self, potential: Array) -> Array:
        """A potential that falls away outside its end, so that everyone finds the way there."""
        lengths, nearest = self.domain.ways(alive(potential))
        widest = max(self.widths)
        slope = (self.layout.reach - 2 * widest) / widest**2 / self.mesh.spacing
        fall = slope * lengths + _LEDGE * (lengths > 0) * (not self.layout.blurred_ends)
        return np.where(self.domain.open, np.fmax(potential[nearest] - fall, NOTHING), NOTHING)

    def _end_cost(self, crowd: Population) -> Array:
        """The terminal cost at each node, in nats; its mean over the layout's `blur`, if any.

        Exact paths stop just inside an exit. Gaussian steps that copy them would often end outside.
        """
        problem, layout, held = self.problem, self.layout, alive(self.ends[1])

        def gain(x: Tensor) -> Array:
            return log_attraction(problem, problem.constraints[-1], x, crowd) / layout.temperature

        cost = -cell_means(self.mesh, gain, of_logs=layout.blur > 0)
        if not layout.blur:
            return cost
        floor, diffusion, logs = cost.min() - 1, self.everywhere(layout.steps - 1), []
        for values in (cost - floor, 1):
            log = padded(np.where(held, np.log(values), NOTHING))
            for axis in range(self.mesh.dim):
                log = diffusion.along(axis, log, layout.blur / self.mesh.spacing)
            logs.append(log[:-2])
        return np.where(held, floor + np.exp((logs[0] - logs[1]) * held), cost)

    @cached_property
    def _fixed_end_cost(self) -> Array:
        return self._end_cost(self._nobody)

    @cached_property
    def _nobody(self) -> Population:
        return even_crowd(self.mesh.points.numpy(), self.problem.dtype)

    def _covered(self, obstacle: Obstacle, k: int) -> Array:
        """The share of each cell, and of the time round instant k, that an obstacle covers."""
        span = self._spans[k]
        looks = self.domain.looks(span) if obstacle.motion else 1
        times = self.layout.times[k] + span * ((np.arange(looks) + 0.5) / looks - 0.5)
        return np.mean([self.domain.covered(obstacle, t) for t in times.tolist()], 0)

    def _risk(self, wall: Obstacle, k: int) -> Array:
        from scipy.special import ndtr

        distance = signed_distance(
            self.problem, wall, self.layout.times[k], self.mesh.points.numpy()
        )
        return ndtr(-distance / self._wary_of)

    def _paid(self, now: Array, k: int, field: Array | None) -> Array:
        if 0 < k < self.layout.steps and (self._has_toll or field is not None):
            now = now.copy()
            if self._has_toll:
                now[:-2] -= self.toll(k)
            if field is not None:
                now[:-2] -= field[k, 0]
        return now

    def _tilts(self, k: int, field: Array | None) -> list[tuple[Array, ...]]:
        """For each axis, A and N such that a step from x to y gains the weight exp(A(y) + N(x)).

        Along one line any drift is a gradient, so it only tilts the Gaussian; N keeps the mass.
        """
        if field is None or field.shape[1] == 1:
            return [()] * self.mesh.dim
        width, tilts = self.widths[k], list[tuple[Array, ...]]()
        moves = field[k, 1:].reshape(-1, *self.mesh.shape) * np.float64(width)
        # Far from the crowd a drift may be vast. Where the crowd feels this limit, the reach grows.
        longest = max(self.layout.reach - 3.5 * width, width)
        moves = moves.clip(-longest, longest)
        for axis, move in enumerate(moves):
            # The tilt acts where a step lands, and the drift is meant for where it starts.
            bends = (np.gradient(move, axis=other).clip(-0.5, 0.5) for other in range(axis + 1))
            move = move - sum(part * bend for part, bend in zip(moves, bends, strict=False))
            gain = padded(((move.cumsum(axis) - move / 2) / width**2).ravel())
            total = self._unwalled.along(axis, gain, width)
            gain[-2:] = total[-2:] = 0
            tilts.append((gain, -total))
        return tilts

    @cached_property
    def _has_toll(self) -> bool:
        return any(obstacle.weight for obstacle in self.problem.obstacles)

    @cached_property
    def _fixed(self) -> Diffusion:
        return self.diffusion(self.domain.open)

    @cached_property
    def _unwalled(self) -> Diffusion:
        return self.diffusion(np.ones(self.mesh.size, bool))

    @cached_property
    def _open_at_steps(self) -> list[Array]:
        times = self.layout.times
        return [self.domain.open_during(*pair) for pair in itertools.pairwise(times)]


def _carried(
    diffusion: Diffusion, axis: int, field: Array, width: float, tilt: tuple[Array, ...]
) -> Array:
    if not tilt:
        return diffusion.along(axis, field, width)
    return diffusion.along(axis, field + tilt[0], width) + tilt[1]
