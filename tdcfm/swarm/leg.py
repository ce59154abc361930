"""One leg of a plan: drafts from the quickest method to the surest, until one can be finished."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.solution.solution import Solution
from tdcfm.swarm.arrays import Array, norm
from tdcfm.swarm.assignment import matched
from tdcfm.swarm.body import Body
from tdcfm.swarm.cells import TICKS, CellGraph
from tdcfm.swarm.curves import stop_and_go
from tdcfm.swarm.floor import floor_as_wall
from tdcfm.swarm.goals import choose_goals, same_points
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.march import March, natural_speed, stride_for
from tdcfm.swarm.movers import Movers
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.smoothing import Draft, smooth
from tdcfm.swarm.verify import verify_curves, verify_lines
from tdcfm.swarm.walls import Walls

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

_CAUTIONS = (1, 2, 3, 4)  # of each march, towards moving obstacles
_STRIDES_A_PIECE = 3  # a piece of spline can round one corner, and a cell is about three radii
_DRAFTING = 0.4  # of a smooth leg's work

Result = TypeVar("Result")


@dataclass
class Leg:
    """Bodies at `starts` that are to reach the target of `solution`, given as `target` (m, d).

    If `exact`, they end on just those points. `tell` is given the share of the work that is done.
    """

    solution: Solution
    starts: Array
    target: Array
    exact: bool
    limits: SafetyLimits
    obstacles: Sequence[Obstacle]
    hurry: bool
    rng: np.random.Generator
    tell: Callable[[float], None]

    def __post_init__(self) -> None:
        problem = self.solution.problem
        still = [wall.shape for wall in self.obstacles if wall.motion is None]
        self.walls = Walls(still + floor_as_wall(self.limits))
        self.moving = [wall for wall in self.obstacles if wall.motion is not None]
        self.least = 0.0 if self.hurry else problem.horizon
        self.formation = len(self.target) == len(self.starts)
        # Where only walls cost anything, the shortest routes are the best, and need no flow.
        self.priced = bool(
            problem.soft_obstacles or problem.fields.parts or problem.dynamics.has_drift
        )
        self._faults: list[RuntimeError] = []

    def lines(self) -> tuple[Array, Array]:
        """Even times (k,) and frames (k, n, d), between which bodies may safely move straight."""

        def finish(draft: Draft) -> tuple[Array, Array]:
            t = np.linspace(0, draft.duration, len(draft.frames))
            verify_lines(t, draft.frames, self.limits, self.obstacles)
            return t, draft.frames

        return self._first(partial(finish, draft) for draft in self._safe_drafts(self.tell))

    def curves(self, pieces: int) -> "PPoly":
        """Safe curves from rest to rest, in that many `pieces` if those are enough."""
        return self._first(self._attempts(pieces))

    def _first(self, attempts: Iterator[Callable[[], Result]]) -> Result:
        for attempt in attempts:
            try:
                return attempt()
            except RuntimeError as fault:
                self._faults.append(fault)
        cure = "Use fewer or smaller bodies" + ", or higher limits" * bool(self.moving)
        raise RuntimeError(f"Found no safe plan. {self._faults[-1]} {cure}.") from self._faults[-1]

    def _attempts(self, pieces: int) -> Iterator[Callable[[], "PPoly"]]:
        flying = self.starts.shape[1] == 3
        if same_points(self.starts, self.target):
            self.least = self.solution.problem.horizon  # a hold cannot be hurried
            yield partial(self._stop_and_go, np.stack([self.starts] * 2), self.least)
        # In the open, the optimiser can part the bodies by itself. In a door they need an order.
        if flying or not self.walls.shapes:
            draft = self._along_routes()
            yield from (partial(self._smooth, draft, count) for count in (pieces, 2 * pieces))
        for draft in self._safe_drafts(lambda share: self.tell(_DRAFTING * share)):
            fine = max(math.ceil((len(draft.frames) - 1) / draft.frames_a_piece) + 1, 4)
            for count in sorted({min(pieces, fine) if flying else fine, fine, 2 * fine}):
                yield partial(self._smooth, draft, count)
            yield partial(self._stop_and_go, draft.frames, self.least)

    def _smooth(self, draft: Draft, pieces: int) -> "PPoly":
        def tell(share: float) -> None:
            self.tell(_DRAFTING + (1 - _DRAFTING) * share)

        # A draft dodges moving obstacles only on its own clock.
        least = max(draft.duration, self.least) if self.moving else self.least
        return smooth(draft, least, pieces, self.limits, self.obstacles, self.rng, tell)

    def _stop_and_go(self, frames: Array, least: float) -> "PPoly":
        curves = stop_and_go(frames, self.limits, least)
        verify_curves(curves, self.limits, self.obstacles)
        return curves

    def _safe_drafts(self, tell: Callable[[float], None]) -> Iterator[Draft]:
        """Drafts in which bodies already keep apart."""
        graph = CellGraph.of(self.walls, self.limits.radius)
        plain = self.formation and not (self.priced or self.moving)
        if graph and plain and graph.has(self.starts, self.target):
            yield from self._cell_to_cell(graph, self.target, tell)
            graph = None
        for caution in _CAUTIONS:
            try:
                yield self._marched(caution, tell)
            except RuntimeError as fault:
                self._faults.append(fault)
            if graph:
                yield from self._cell_to_cell(graph, self._goals, tell)
                graph = None

    def _cell_to_cell(
        self, graph: CellGraph, goals: Array, tell: Callable[[float], None]
    ) -> Iterator[Draft]:
        frames = graph.plan(self.starts, goals, self.formation, tell)
        if frames is not None:
            least = (len(frames) - 1) * graph.side / TICKS / self.limits.speed
            yield Draft(frames, max(least, self.least), TICKS)

    def _marched(self, caution: int, tell: Callable[[float], None]) -> Draft:
        (times, flow), radius, speed = self._flow, self.limits.radius, self.limits.speed
        if not self.hurry:
            speed = min(speed, natural_speed(times, flow, self._goals, self.moving, radius))
        dt = stride_for(flow, radius) / speed
        if dt < self.least:  # let a step end on the horizon
            dt = self.least / math.ceil(self.least / dt)
        body = Body(radius, speed * dt)
        routes = Routes(times, flow, self._goals, self.walls, body)
        routes.take_detours(self.starts)
        movers = Movers(self.moving, self.walls, body, dt, caution)
        frames = March(self.starts, routes, movers, self.rng).run(dt, self.hurry, tell)
        if self.exact:
            frames = np.concatenate([frames, matched(frames[-1], self.target)[None]])
        return Draft(frames, dt * (len(frames) - 1), _STRIDES_A_PIECE)

    def _along_routes(self) -> Draft:
        """Each body on its own route, whoever else is there."""
        radius, routes = self.limits.radius, None
        if self.formation and not self.priced:
            goals = matched(self.starts, self.target) if self.exact else self._goals
            # A line through the very middle of an obstacle would have no side to pass on.
            middle = (self.starts + goals) / 2
            middle += 1e-3 * norm(goals - middle)[:, None] * self.rng.normal(size=goals.shape)
            lines = np.stack([self.starts, middle, goals])
            body = Body(radius, stride_for(lines, radius))
            routes = Routes(np.arange(3.0), lines, goals, self.walls, body)
        if routes is None or len(routes.blocked):
            body = Body(radius, stride_for(self._flow[1], radius))
            routes = Routes(*self._flow, self._goals, self.walls, body)
            routes.take_detours(self.starts)
        horizon, shares = self.solution.problem.horizon, np.linspace(0, 1, routes.points.shape[1])
        frames, everyone = routes.points.transpose(1, 0, 2).copy(), np.arange(len(self.starts))
        if self.priced:
            frames = routes.at(everyone, np.stack([routes.due(s * horizon) for s in shares]))[0]
        frames[0], frames[-1] = self.starts, routes.goals
        return Draft(frames, self.least, gentle=not self.priced)

    @cached_property
    def _flow(self) -> tuple[Array, Array]:
        """The times (k,) and places (k, n, d) of the solution's noise-free paths."""
        paths = self.solution.sample(self.starts, noise=False, seed=int(self.rng.integers(2**62)))
        times, flow = (v.detach().to("cpu", torch.float64).numpy() for v in (paths.t, paths.x))
        if not np.isfinite(flow).all():
            raise ValueError("the solution's flow is not finite from these starts; see its report")
        flow[0] = self.starts
        return times, flow

    @cached_property
    def _goals(self) -> Array:
        """The goal (n, d) that the flow gives each body."""
        ends = self._flow[1][-1]
        if self.exact:
            return matched(ends, self.target)
        return choose_goals(ends, self.target, self.walls, self.limits, self.rng)
