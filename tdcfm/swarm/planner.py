"""From a density plan to paths for bodies that take up room."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.marginals import Samples
from tdcfm.problem import Problem
from tdcfm.solution.paths import Paths
from tdcfm.solution.solution import Solution
from tdcfm.support.checks import as_array, as_positive
from tdcfm.support.randomness import seeded
from tdcfm.swarm.arrays import Array, norm
from tdcfm.swarm.body import TOLERANCE, Body
from tdcfm.swarm.goals import choose_goals
from tdcfm.swarm.march import March
from tdcfm.swarm.movers import Movers, shifts
from tdcfm.swarm.routes import Routes
from tdcfm.swarm.verify import verify_swarm
from tdcfm.swarm.walls import Walls

MAX_BODIES = 10_000
_CATCH_UP = 1.5  # the top speed over the flow's, where there is no limit
_CAUTIONS = (1, 2, 3, 4)  # of each attempt, towards moving obstacles
_WALL_ROOM = 1.001  # radii that a start needs: nearer, no check could tell it from a touch
_STRIDES = 300  # into which a journey is cut, where small bodies have room for long strides
_MOST_STRIDES = 3000


def plan_swarm(
    solution: Solution,
    starts: Any,
    radius: float,
    max_speed: float | None = None,
    *,
    hurry: bool = False,
    seed: int = 0,
) -> Paths:
    """Paths on which bodies of `radius` go from `starts` (n, d) to the target, in 2-D or 3-D.

    Bodies follow the solution's noise-free flow and keep to its timetable where they can;
    with `hurry` they take its routes at `max_speed`. They move straight between the points of
    the result, which is in float64 and ends when all have arrived: past the horizon if need be.
    At no instant do two overlap or one touch a wall.

    Raises `ValueError` for a job that cannot be done, and `RuntimeError` rather than return
    a plan that fails `verify_swarm`.

    >>> import tdcfm
    >>> problem = tdcfm.Problem(tdcfm.gaussian([0, 0]), tdcfm.gaussian([4, 0]))
    >>> solution = tdcfm.solve(problem, tdcfm.GridSolver())
    >>> paths = plan_swarm(solution, [[0, 0], [0, 1], [1, 0]], radius=0.4, max_speed=2.0)
    >>> bool(torch.pdist(paths.x[-1]).min() > 0.8), bool(paths.t[-1] > problem.horizon)
    (True, True)
    """
    problem, radius = solution.problem, as_positive(radius, "radius")
    limit = math.inf if max_speed is None else as_positive(max_speed, "max_speed")
    if hurry and max_speed is None:
        raise ValueError("hurry=True needs a max_speed to hurry at")
    with seeded(seed):
        x = _checked_starts(starts, problem, radius)
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        times, flow = _flow(solution, x, seed)
        walls = Walls([wall.shape for wall in problem.walls if wall.motion is None])
        moving = [wall for wall in problem.walls if wall.motion is not None]
        target = _target_points(problem, len(x))
        goals = choose_goals(flow[-1], target, walls, Body(radius, radius), rng)

        speed = limit if hurry else min(limit, _natural_speed(times, flow, goals, moving, radius))
        dt = _stride(flow, radius) / speed
        if not hurry and dt < problem.horizon:  # let a step end on the horizon
            dt = problem.horizon / math.ceil(problem.horizon / dt)
        body = Body(radius, speed * dt)

        def attempt(caution: int) -> Paths:
            routes = Routes(times, flow, goals, walls, body)
            movers = Movers(moving, walls, body, dt, caution)
            frames = torch.from_numpy(March(x, routes, movers, rng).run(dt, hurry))
            paths = Paths(dt * torch.arange(len(frames), dtype=torch.float64), frames)
            verify_swarm(paths, radius, problem.walls, max_speed)
            return paths

        for caution in _CAUTIONS[:-1]:
            with suppress(RuntimeError):
                return attempt(caution)
        try:
            return attempt(_CAUTIONS[-1])
        except RuntimeError as error:
            cure = "Use fewer or smaller bodies" + ", or a higher max_speed" * bool(moving)
            raise RuntimeError(f"Found no safe plan. {error} {cure}.") from error


def _flow(solution: Solution, x: Array, seed: int) -> tuple[Array, Array]:
    paths = solution.sample(x, noise=False, seed=seed)
    times, flow = (v.to("cpu", torch.float64).numpy() for v in (paths.t, paths.x))
    if not np.isfinite(flow).all():
        raise ValueError("the solution's flow is not finite from these starts; see its report")
    flow[0] = x
    return times, flow


def _checked_starts(starts: Any, problem: Problem, radius: float) -> Array:
    from scipy.spatial import KDTree

    if problem.dim not in (2, 3):
        raise ValueError(f"swarms move in 2 or 3 dimensions, and this problem has {problem.dim}")
    x = as_array(starts, "starts")
    if x.ndim != 2 or x.shape[1] != problem.dim or not len(x):
        raise ValueError(f"starts must have shape (n, {problem.dim}), not {tuple(x.shape)}")
    if len(x) > MAX_BODIES:
        raise ValueError(f"{len(x):,} bodies are past the limit of {MAX_BODIES:,}; plan for fewer")
    distance, other = KDTree(x.numpy()).query(x.numpy(), 2)
    first = distance[:, 1].argmin()
    if distance[first, 1] < (2 - TOLERANCE) * radius:
        a, b = sorted(other[first])
        raise ValueError(
            f"Starts {a} and {b} overlap: they are {distance[first, 1]:.4g} apart, and bodies of "
            f"radius {radius:g} need {2 * radius:g}. Move them apart, or use a smaller radius."
        )
    for wall in problem.walls:
        room, nearest = wall.shape.distance(wall.local(0.0, x)).min(0)
        if room < _WALL_ROOM * radius:
            raise ValueError(
                f"Start {nearest} touches a wall: it has {max(float(room), 0):.4g} of room for a "
                f"radius of {radius:g}. Move it away from the wall, or use a smaller radius."
            )
    return x.numpy()


def _target_points(problem: Problem, bodies: int) -> Array:
    count = max(2048, 4 * bodies)
    if isinstance(problem.target, Samples) and len(problem.target.points) <= count:
        return problem.target.points.numpy()
    return np.unique(problem.draw(problem.target, count).numpy(), axis=0)


def _natural_speed(
    times: Array, flow: Array, goals: Array, moving: list[Obstacle], radius: float
) -> float:
    """A top speed at which bodies can keep up with the flow, catch up, and outrun obstacles."""
    moves = norm(np.diff(flow, axis=0))
    journey = (moves.sum(0) + norm(goals - flow[-1])).max() + radius
    speeds = [journey / times[-1], np.quantile(moves / np.diff(times)[:, None], 0.95)]
    for obstacle in moving:
        track = shifts(obstacle, times.tolist(), flow.shape[-1])
        speeds.append((norm(np.diff(track, axis=0)) / np.diff(times)).max())
    return _CATCH_UP * float(max(speeds))


def _stride(flow: Array, radius: float) -> float:
    """One radius; more for bodies that are small beside the journey and the gaps between them."""
    from scipy.spatial import KDTree

    journey = norm(np.diff(flow, axis=0)).sum(0).max()
    frames = flow[np.linspace(0, len(flow) - 1, 5).astype(int)]
    gap = min(np.median(KDTree(x).query(x, 2)[0][:, 1]) for x in frames)
    return float(max(radius, min(gap / 2, journey / _STRIDES), journey / _MOST_STRIDES))
