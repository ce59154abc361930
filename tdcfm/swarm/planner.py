"""From a solution to paths for bodies that take up room."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from scipy.interpolate import PPoly
from tqdm import tqdm

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.problem import Game, Problem
from tdcfm.solution.solution import Solution
from tdcfm.support.checks import as_count
from tdcfm.support.groups import pooled
from tdcfm.swarm.arrays import Array
from tdcfm.swarm.curves import joined, peak
from tdcfm.swarm.flight_files import MOST_PIECES
from tdcfm.swarm.floor import with_ground
from tdcfm.swarm.leg import Leg
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.refusals import check_places
from tdcfm.swarm.result import GamePaths, SwarmPaths
from tdcfm.swarm.roster import Roster
from tdcfm.swarm.squad import Squad, squads_of
from tdcfm.swarm.verify import steps_for, verify_lines

_PIECES = 12  # of a leg in the open; more would only let it wiggle
_HALVINGS = 4  # of the step between samples, if straight lines between them are not safe
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def plan_swarm(
    solution: Solution | Problem | Mapping[str, Solution] | Game,
    starts: Any,
    radius: float,
    max_speed: float | None = None,
    *,
    max_acceleration: float | None = None,
    downwash: float = 1.0,
    floor: float | None = None,
    hurry: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> SwarmPaths:
    """Paths on which bodies of `radius` go from `starts` (n, d) to the target, in 2-D or 3-D.

    At no instant do two overlap or one touch a wall. Bodies keep to the solution's timetable where
    they can; with `hurry` they go at `max_speed`. The plan takes the time that it needs, past the
    horizon if need be. `progress` shows a bar.

    With `max_acceleration`, `downwash`, `floor`, waypoints or momentum, paths are smooth, and at
    rest at each end and waypoint. To each other, bodies are `downwash` times as tall as they are
    wide. Their centres may rest at the height `floor`, and never go below it.

    The groups of a game take `starts` by name, and each goes to its own target. A problem or a game
    may stand in place of its solution: then only as much is solved as the plan needs.

    Raises `ValueError` for a job that cannot be done, and `RuntimeError` rather than return
    a plan that it cannot verify.

    >>> import tdcfm
    >>> problem = tdcfm.Problem(tdcfm.gaussian([0, 0]), tdcfm.gaussian([4, 0]), horizon=10)
    >>> solution = tdcfm.solve(problem, tdcfm.GridSolver())
    >>> paths = plan_swarm(solution, [[0, 0], [0, 1], [1, 0]], 0.4, max_acceleration=1.0)
    >>> paths.summary.goals_filled, paths.summary.closest_approach > 0.8
    (3, True)
    """
    rng = np.random.default_rng(as_count(seed, "seed", least=0))
    squads = squads_of(solution, starts, seed, progress)
    roster = Roster({squad.name: len(squad.starts) for squad in squads})
    x, problem = np.vstack([squad.starts for squad in squads]), squads[0].problem
    limits = SafetyLimits.checked(x.shape[1], radius, max_speed, max_acceleration, downwash, floor)
    if hurry and max_speed is None:
        raise ValueError("hurry=True needs a max_speed to hurry at")
    smooth = bool(problem.waypoints) or limits != SafetyLimits(limits.radius, limits.speed)
    smooth |= any(squad.problem.dynamics.positions for squad in squads)
    # A show must draw its formations as they are given; a fleet may make room at its goals.
    show, count = smooth and (x.shape[1] == 3 or bool(problem.waypoints)), len(squads[0].targets)
    walls = _walls(squads, limits)
    check_places(x, "starts", roster, limits, walls)
    for k, end in enumerate(problem.constraints[1:]):
        if show and all(squad.is_formation(k) for squad in squads):
            formation = np.vstack([squad.targets[k] for squad in squads])  # type: ignore[misc]
            check_places(formation, end.name, roster, limits, [w for w in walls if not w.motion])

    with tqdm(None, "planning", count, False, bar_format=_BAR, disable=not progress) as bar:

        def leg(k: int, starts: Array, began: float) -> Leg:
            def tell(share: float) -> None:
                bar.update(max(k + min(share, 1) - bar.n, 0))

            later = _later(walls, began)
            return Leg(squads, k, starts, roster, limits, later, hurry, show, rng, tell)

        if smooth:
            holds = [all(squad.holds(k) for squad in squads) for k in range(count)]
            legs = _smooth_legs(leg, x, holds)
            curves, arrivals = joined(legs), np.cumsum([part.x[-1] for part in legs])
            t, frames = _samples(curves, arrivals, limits, walls)
        else:
            curves, (t, frames) = None, leg(0, x, 0.0).lines()
            arrivals = t[-1:]
    if smooth and not hurry and t[-1] > problem.horizon * (1 + 1e-9):
        warnings.warn(
            f"Within its limits the plan takes until t = {t[-1]:.4g}, past the horizon of "
            f"{problem.horizon:g}. Its summary has the time of each arrival.",
            stacklevel=2,
        )
    goals = frames[-1].copy()
    for squad, rows in zip(squads, roster.rows, strict=True):
        if squad.is_formation(-1):
            goals[rows] = squad.targets[-1]
    kind, groups = (GamePaths, roster.sizes) if squads[0].name else (SwarmPaths, {})
    ending = limits, walls, goals, tuple(arrivals.tolist()), problem.horizon
    return kind(torch.from_numpy(t), torch.from_numpy(frames), curves, *ending, groups=groups)


def _walls(squads: list[Squad], limits: SafetyLimits) -> list[Obstacle]:
    """Those of every group, on which bodies may stand where their top is the floor."""
    obstacles = pooled([squad.problem.spatial_obstacles for squad in squads])
    walls = [obstacle for obstacle in obstacles if obstacle.is_wall(squads[0].problem.horizon)]
    places = [x for squad in squads for x in (squad.starts, *squad.targets) if x is not None]
    return with_ground(walls, np.vstack(places), limits)


def _later(walls: Sequence[Obstacle], began: float) -> list[Obstacle]:
    """The walls on a clock that starts at the time `began`: two reflections make a shift."""
    return [wall.reversed(began).reversed(0.0) for wall in walls]


def _smooth_legs(
    leg: Callable[[int, Array, float], Leg], x: Array, holds: list[bool]
) -> list[PPoly]:
    """The curves of each leg. They share the pieces that a drone can hold; a hold takes one."""
    legs, began, left = [], 0.0, MOST_PIECES
    for k in range(len(holds)):
        share = (left - sum(holds[k + 1 :])) // (1 + holds[k + 1 :].count(False))
        curves = leg(k, x, began).curves(min(max(share, 1), _PIECES))
        x, began, left = curves(curves.x[-1]), began + curves.x[-1], left - (len(curves.x) - 1)
        legs.append(curves)
    return legs


def _samples(
    curves: PPoly, arrivals: Array, limits: SafetyLimits, walls: Sequence[Obstacle]
) -> tuple[Array, Array]:
    """Even times, as near to the arrivals as may be, and centres that are safe to join straight."""
    fewest = steps_for(curves, peak(curves, 2), limits.radius)
    counts = np.arange(fewest, 2 * fewest)
    places = counts[:, None] * arrivals / arrivals[-1]
    steps = counts[np.abs(places - places.round()).max(1).round(6).argmin()]

    def sampled(halvings: int) -> tuple[Array, Array]:
        t = np.linspace(0, arrivals[-1], steps * 2**halvings + 1)
        verify_lines(t, x := curves(t), limits, walls)
        return t, x

    for halvings in range(_HALVINGS):
        with suppress(RuntimeError):
            return sampled(halvings)
    return sampled(_HALVINGS)
