"""From a solution to paths for bodies that take up room."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm import tqdm

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.problem import Problem
from tdcfm.solution.solution import Solution
from tdcfm.support.checks import as_array, as_count
from tdcfm.support.randomness import seeded
from tdcfm.swarm.arrays import Array
from tdcfm.swarm.curves import joined, peak
from tdcfm.swarm.flight_files import MOST_PIECES
from tdcfm.swarm.floor import with_ground
from tdcfm.swarm.goals import same_points, target_points
from tdcfm.swarm.leg import Leg
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.refusals import check_places
from tdcfm.swarm.result import SwarmPaths
from tdcfm.swarm.verify import steps_for, verify_lines

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

MAX_BODIES = 10_000
_PIECES = 12  # of a leg in the open; more would only let it wiggle
_HALVINGS = 4  # of the step between samples, if straight lines between them are not safe
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def plan_swarm(
    solution: Solution,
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

    With `max_acceleration`, `downwash`, `floor` or waypoints, paths are smooth, and at rest at each
    end and waypoint. To each other, bodies are `downwash` times as tall as they are wide. Their
    centres may rest at the height `floor`, and never go below it.

    Raises `ValueError` for a job that cannot be done, and `RuntimeError` rather than return
    a plan that it cannot verify.

    >>> import tdcfm
    >>> problem = tdcfm.Problem(tdcfm.gaussian([0, 0]), tdcfm.gaussian([4, 0]), horizon=10)
    >>> solution = tdcfm.solve(problem, tdcfm.GridSolver())
    >>> paths = plan_swarm(solution, [[0, 0], [0, 1], [1, 0]], 0.4, max_acceleration=1.0)
    >>> paths.summary.goals_filled, paths.summary.closest_approach > 0.8
    (3, True)
    """
    problem = solution.problem
    x = _checked_starts(starts, problem)
    limits = SafetyLimits.checked(problem.dim, radius, max_speed, max_acceleration, downwash, floor)
    if hurry and max_speed is None:
        raise ValueError("hurry=True needs a max_speed to hurry at")
    smooth = bool(problem.waypoints) or limits != SafetyLimits(limits.radius, limits.speed)
    rng = np.random.default_rng(as_count(seed, "seed", least=0))
    with seeded(seed):
        targets = [target_points(problem, end, len(x)) for end in problem.constraints[1:]]
    # A show must draw its formations as they are given; a fleet may make room at its goals.
    show = smooth and (problem.dim == 3 or bool(problem.waypoints))
    exact = [show and len(target) == len(x) for target in targets]
    walls = with_ground(problem.walls, np.vstack([x, *targets]), limits)
    check_places(x, "starts", limits, walls)
    for end, target, formation in zip(problem.constraints[1:], targets, exact, strict=True):
        if formation:
            check_places(target, end.name, limits, [wall for wall in walls if not wall.motion])

    with tqdm(None, "planning", len(targets), False, bar_format=_BAR, disable=not progress) as bar:

        def leg(k: int, starts: Array, began: float) -> Leg:
            def tell(share: float) -> None:
                bar.update(max(k + min(share, 1) - bar.n, 0))

            job = solution.legs[k], starts, targets[k], exact[k]
            return Leg(*job, limits, _later(walls, began), hurry, rng, tell)

        if smooth:
            legs = _smooth_legs(leg, x, targets)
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
    goals = targets[-1] if len(targets[-1]) == len(x) else frames[-1]
    ending = goals, tuple(arrivals.tolist()), problem.horizon
    return SwarmPaths(torch.from_numpy(t), torch.from_numpy(frames), curves, limits, walls, *ending)


def _checked_starts(starts: Any, problem: Problem) -> Array:
    if problem.dim not in (2, 3):
        raise ValueError(f"swarms move in 2 or 3 dimensions, and this problem has {problem.dim}")
    x = as_array(starts, "starts")
    if x.ndim != 2 or x.shape[1] != problem.dim or not len(x):
        raise ValueError(f"starts must have shape (n, {problem.dim}), not {tuple(x.shape)}")
    if len(x) > MAX_BODIES:
        raise ValueError(f"{len(x):,} bodies are past the limit of {MAX_BODIES:,}; plan for fewer")
    return x.numpy()


def _later(walls: Sequence[Obstacle], began: float) -> list[Obstacle]:
    """The walls on a clock that starts at the time `began`: two reflections make a shift."""
    return [wall.reversed(began).reversed(0.0) for wall in walls]


def _smooth_legs(
    leg: Callable[[int, Array, float], Leg], x: Array, targets: list[Array]
) -> list["PPoly"]:
    """The curves of each leg. They share the pieces that a drone can hold; a hold takes one."""
    holds = [same_points(*ends) for ends in pairwise([x, *targets])]
    legs, began, left = [], 0.0, MOST_PIECES
    for k in range(len(targets)):
        share = (left - sum(holds[k + 1 :])) // (1 + holds[k + 1 :].count(False))
        curves = leg(k, x, began).curves(min(max(share, 1), _PIECES))
        x, began, left = curves(curves.x[-1]), began + curves.x[-1], left - (len(curves.x) - 1)
        legs.append(curves)
    return legs


def _samples(
    curves: "PPoly", arrivals: Array, limits: SafetyLimits, walls: Sequence[Obstacle]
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
