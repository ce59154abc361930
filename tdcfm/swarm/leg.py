"""One leg of a plan: drafts from the quickest method to the surest, until one can be finished."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PPoly

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, norm
from tdcfm.swarm.body import Body
from tdcfm.swarm.cells import TICKS, CellGraph
from tdcfm.swarm.curves import stop_and_go
from tdcfm.swarm.floor import floor_as_wall
from tdcfm.swarm.goals import choose_goals, matched
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.march import March, natural_speed, stride_for
from tdcfm.swarm.movers import Movers
from tdcfm.swarm.roster import Roster
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.smoothing import Draft, smooth
from tdcfm.swarm.squad import Squad, flow_from
from tdcfm.swarm.verify import verify_curves, verify_lines
from tdcfm.swarm.walls import Walls

_CAUTIONS = (1, 2, 3, 4)  # of each march, towards moving obstacles
_STRIDES_A_PIECE = 3  # a piece of spline can round one corner, and a cell is about three radii
_SAMPLED, _DRAFTED = 0.25, 0.5  # shares of a smooth leg's work
_FEW = 256  # bodies, for each of which a search for the shortest way is affordable


class _Guess(NamedTuple):
    """Paths (k, n, d) of points with no size, at `times` (k,), that end near `goals` (n, d)."""

    times: Array
    paths: Array
    goals: Array


@dataclass
class Leg:
    """Bodies at `starts` that are to reach their squads' targets on the leg `number`.

    `tell` is given the share of the work that is done.
    """

    squads: Sequence[Squad]
    number: int
    starts: Array
    roster: Roster
    limits: SafetyLimits
    obstacles: Sequence[Obstacle]
    hurry: bool
    show: bool  # whether formations must be met on just their points
    rng: np.random.Generator
    tell: Callable[[float], None]

    def __post_init__(self) -> None:
        still = [wall.shape for wall in self.obstacles if wall.motion is None]
        self.walls = Walls(still + floor_as_wall(self.limits))
        self.moving = [wall for wall in self.obstacles if wall.motion is not None]
        self.duration = self.squads[0].duration(self.number)
        self.least = 0.0 if self.hurry else self.duration
        self.targets = [squad.targets[self.number] for squad in self.squads]
        self.formation = all(squad.is_formation(self.number) for squad in self.squads)
        self.exact = self.formation and self.show
        # Where only walls cost anything, the shortest routes are the best, and need no flow.
        self.priced = not all(squad.problem.has_only_walls for squad in self.squads)
        self._faults: list[RuntimeError] = []

    def lines(self) -> tuple[Array, Array]:
        """Even times (k,) and frames (k, n, d), between which bodies may safely move straight."""

        def finish(draft: Draft) -> tuple[Array, Array]:
            t = np.linspace(0, draft.duration, len(draft.frames))
            verify_lines(t, draft.frames, self.limits, self.obstacles)
            return t, draft.frames

        drafts = self._safe_drafts(self._stage(_SAMPLED, 1))
        return self._first(partial(finish, draft) for draft in drafts)

    def curves(self, pieces: int) -> PPoly:
        """Safe curves from rest to rest, in that many `pieces` if those are enough."""
        return self._first(self._attempts(pieces))

    def _first[Result](self, attempts: Iterator[Callable[[], Result]]) -> Result:
        for attempt in attempts:
            try:
                return attempt()
            except RuntimeError as fault:
                self._faults.append(fault)
        cure = "Use fewer or smaller bodies" + ", or higher limits" * bool(self.moving)
        raise RuntimeError(f"Found no safe plan. {self._faults[-1]} {cure}.") from self._faults[-1]

    def _attempts(self, pieces: int) -> Iterator[Callable[[], PPoly]]:
        flying = self.starts.shape[1] == 3
        if all(squad.holds(self.number) for squad in self.squads):
            self.least = self.duration  # a hold cannot be hurried
            yield partial(self._stop_and_go, np.stack([self.starts] * 2), self.least)
        # In the open, the optimiser can part the bodies by itself. In a door they need an order.
        if flying or not self.walls.shapes:
            draft = self._along_routes()
            yield from (partial(self._smooth, draft, count) for count in (pieces, 2 * pieces))
        for draft in self._safe_drafts(self._stage(_SAMPLED, _DRAFTED)):
            fine = max(math.ceil((len(draft.frames) - 1) / draft.frames_a_piece) + 1, 4)
            for count in sorted({min(pieces, fine) if flying else fine, fine, 2 * fine}):
                yield partial(self._smooth, draft, count)
            yield partial(self._stop_and_go, draft.frames, self.least)

    def _smooth(self, draft: Draft, pieces: int) -> PPoly:
        # A draft dodges moving obstacles only on its own clock.
        least = max(draft.duration, self.least) if self.moving else self.least
        tell = self._stage(_DRAFTED, 1)
        return smooth(draft, least, pieces, self.limits, self.obstacles, self.rng, tell)

    def _stop_and_go(self, frames: Array, least: float) -> PPoly:
        curves = stop_and_go(frames, self.limits, least)
        verify_curves(curves, self.limits, self.obstacles)
        return curves

    def _safe_drafts(self, tell: Callable[[float], None]) -> Iterator[Draft]:
        """Drafts in which bodies already keep apart."""
        graph = CellGraph.of(self.walls, self.limits.radius)
        plain = self.formation and not (self.priced or self.moving)
        if graph and plain and graph.has(self.starts, self._points):
            yield from self._cell_to_cell(graph, self._points, tell)
            graph = None
        for caution in _CAUTIONS:
            try:
                yield self._marched(caution, tell)
            except RuntimeError as fault:
                self._faults.append(fault)
            if graph:
                goals = self._points if self.formation else self._flow.goals
                yield from self._cell_to_cell(graph, goals, tell)
                graph = None

    def _cell_to_cell(
        self, graph: CellGraph, goals: Array, tell: Callable[[float], None]
    ) -> Iterator[Draft]:
        frames = graph.plan(self.starts, goals, self.formation, self.roster, self.rng, tell)
        if frames is not None:
            least = (len(frames) - 1) * graph.side / TICKS / self.limits.speed
            yield Draft(frames, max(least, self.least), TICKS)

    def _marched(self, caution: int, tell: Callable[[float], None]) -> Draft:
        guess = self._straight if self._few and not self.moving else self._flow
        routes, radius, speed = self._routes(guess), self.limits.radius, self.limits.speed
        routes.take_detours(self.starts)
        if not self.hurry:
            journey = routes.length.max() + radius
            speed = min(speed, natural_speed(guess.times, guess.paths, journey, self.moving))
        dt = routes.body.stride / speed
        if dt < self.least:  # let a step end on the horizon
            dt = self.least / math.ceil(self.least / dt)
        routes.body = Body(radius, speed * dt)
        movers = Movers(self.moving, self.walls, routes.body, dt, caution)
        frames = March(self.starts, routes, movers, self.rng).run(dt, self.hurry, tell)
        if self.exact:
            frames = np.concatenate([frames, self._goals_near(frames[-1])[None]])
        return Draft(frames, dt * (len(frames) - 1), _STRIDES_A_PIECE)

    def _along_routes(self) -> Draft:
        """Each body on its own route, whoever else is there."""
        routes = self._routes(self._straight) if self.formation and not self.priced else None
        if routes is None or (len(routes.blocked) and not self._few):
            routes = self._routes(self._flow)
        routes.take_detours(self.starts)
        frames = routes.points.transpose(1, 0, 2).copy()
        if self.priced:
            times = np.linspace(0, self.duration, len(frames))
            places = np.stack([routes.due(t) for t in times])
            frames = routes.at(np.arange(len(self.starts)), places)[0]
        frames[0], frames[-1] = self.starts, routes.goals
        return Draft(frames, self.least, gentle=not self.priced)

    def _routes(self, guess: _Guess) -> Routes:
        body = Body(self.limits.radius, stride_for(guess.paths, self.limits.radius))
        return Routes(*guess, self.walls, body, self.roster)

    @property
    def _points(self) -> Array:
        """Those of all the formations."""
        return np.vstack([target for target in self.targets if target is not None])

    @property
    def _few(self) -> bool:
        """Whether the shortest ways are the best, and are quicker to find than the flow."""
        return self.formation and not self.priced and len(self.starts) <= _FEW

    @cached_property
    def _straight(self) -> _Guess:
        """The straight lines of least squared length."""
        goals = self._goals_near(self.starts)
        # A line through the very middle of an obstacle would have no side to pass on.
        aside = 1e-3 * norm(goals - self.starts)[:, None] * self.rng.normal(size=goals.shape)
        lines = np.stack([self.starts, (self.starts + goals + aside) / 2, goals])
        return _Guess(np.linspace(0, self.duration, 3), lines, goals)

    @cached_property
    def _flow(self) -> _Guess:
        """The solutions' noise-free paths, on the finest of their clocks."""
        solutions = [squad.solved(self.number) for squad in self.squads]
        times, flows = np.array(max((each.clock.times for each in solutions), key=len)), []
        for done, (solution, rows) in enumerate(zip(solutions, self.roster.rows, strict=True)):
            tell = self._stage(*(_SAMPLED * (done + k) / len(solutions) for k in (0, 1)))
            seed = int(self.rng.integers(2**62))
            flows.append(flow_from(solution, self.starts[rows], times, seed, tell))
        flow = np.concatenate(flows, 1)
        return _Guess(times, flow, self._goals_near(flow[-1]))

    def _goals_near(self, ends: Array) -> Array:
        groups = [ends[rows] for rows in self.roster.rows]
        if self.exact:
            return np.vstack([matched(ends[rows], self._points[rows]) for rows in self.roster.rows])
        return choose_goals(groups, self.targets, self.walls, self.limits, self.rng)

    def _stage(self, first: float, last: float) -> Callable[[float], None]:
        """`tell` for the stage of the work that lies between those two shares."""
        return lambda share: self.tell(first + (last - first) * share)
