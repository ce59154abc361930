"""How much work a problem gets: the sizes that a solver leaves open."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from tdcfm.density.diagonal import DiagonalMixture
from tdcfm.geometry.shape import length
from tdcfm.interactions.safety import KEEP_OUT_MARGIN
from tdcfm.interpolants import Scene
from tdcfm.interpolants.optimised import CROSSING_DIMS
from tdcfm.interpolants.routes import find_routes
from tdcfm.interpolants.terrain import Terrain, on_clock
from tdcfm.problem import Problem
from tdcfm.support.checks import MAX_NUMBERS

if TYPE_CHECKING:
    from tdcfm.solvers.fbsde.solver import FBSDESolver

PAIRS, PAIRS_IN_MANY_DIMS, WARM_UP = 6144, 16384, 450
UPDATES, FEWER_UPDATES = 175, 125
PATH_NUMBERS = 2**26  # in one array of training paths: 256 MB in float32
FEWEST_STEPS, MOST_STEPS = 100, 2000  # that the solver chooses for itself
SHORT_CLOCK = 150  # steps
TRAINING_STEPS = (24, 300)  # training takes a coarser clock than sampling to stay within memory


@dataclass(frozen=True)
class Budget:
    """`FBSDESolver`'s sizes, all filled in."""

    steps: int
    training_steps: int
    rounds: int
    pairs: int
    paths: int
    warm_up: int
    updates: int

    @classmethod
    def of(cls, solver: "FBSDESolver", problem: Problem) -> "Budget":
        """Give more to ends with several modes, to crowds, and to many dimensions."""
        ends = [
            problem.draw(end, 2048).to(problem.dtype) for end in (problem.source, problem.target)
        ]
        blobs = [DiagonalMixture.fit(points) for points in ends]
        steps = problem.steps or _steps(problem, ends, blobs)
        high = problem.dim > CROSSING_DIMS
        modes = max(len(each.means) for each in blobs) > 1
        size = 2 if modes or problem.uses_population else 1
        if high:
            wanted, updates = PAIRS_IN_MANY_DIMS, UPDATES
        elif problem.uses_population or steps > SHORT_CLOCK:
            wanted, updates = size * PAIRS, UPDATES
        else:
            # Bridges are cheap here, and more of them gain more than longer stages do.
            wanted, updates = (3 if modes else 1) * PAIRS, FEWER_UPDATES
        training_steps = _training_steps(problem, steps, solver.pairs or wanted)
        numbers = (training_steps + 1) * problem.dim
        # A longer clock has more points in each path, so fewer paths do.
        wanted = min(wanted, wanted * SHORT_CLOCK // training_steps)
        room = PATH_NUMBERS // numbers // (1 + problem.uses_population)
        pairs = solver.pairs or min(wanted, room)
        paths = solver.paths or max(pairs // 10, 32)
        if max(pairs, paths) > (most := MAX_NUMBERS // 8 // numbers):
            raise ValueError(
                f"{max(pairs, paths):,} paths of {training_steps} steps in {problem.dim} "
                f"dimensions would not fit in memory; ask for at most {most:,}"
            )
        return cls(
            steps,
            training_steps,
            rounds=solver.rounds or (3 if high else 1),
            pairs=pairs,
            paths=paths,
            warm_up=size * WARM_UP if solver.warm_up is None else solver.warm_up,
            updates=solver.updates or size * updates,
        )


def _training_steps(problem: Problem, steps: int, pairs: int) -> int:
    """As many of the steps as memory allows; walls need a fine clock more than they need pairs."""
    fewest, most = TRAINING_STEPS
    if problem.walls:
        fewest = FEWEST_STEPS
    return min(steps, most, max(fewest, PATH_NUMBERS // (pairs * problem.dim)))


def _steps(problem: Problem, ends: list[torch.Tensor], blobs: list[DiagonalMixture]) -> int:
    """Enough steps for one step's noise to be small beside the ends and the narrowest passage."""
    clock = problem.clock(FEWEST_STEPS)
    noise = max(clock.variance) * clock.steps
    narrowest = min(float(each.log_weights.exp() @ each.variances.amax(1)) for each in blobs)
    steps = min(10 * noise / max(narrowest, 1e-300), 4 * FEWEST_STEPS)
    if problem.walls:
        scene, (x0, x1) = Scene(problem, clock, clock.steps), (points[:64] for points in ends)
        corners, terrain = find_routes(scene, x0, x1), Terrain(scene, x0, x1)
        x = on_clock(corners, torch.arange(4 * FEWEST_STEPS).to(x0))
        points, stride = x.flatten(0, 1), math.sqrt(noise / FEWEST_STEPS)
        room = terrain.room(points)[0]
        for _ in range(8):  # climb towards the middle of the passage
            further = points + stride * terrain.room(points)[1]
            gained = terrain.room(further)[0]
            points, room = (
                torch.where((gained > room)[:, None], further, points),
                gained.maximum(room),
            )
        passage = float(room.reshape(x.shape[:2]).amin(0).median())
        journey = float(length(x.diff(dim=0)).sum(0).mean())
        if passage > 0:
            steps = max(
                steps, noise * ((KEEP_OUT_MARGIN + 1) / passage) ** 2, 2 * journey / passage
            )
    return min(max(FEWEST_STEPS, 50 * round(steps / 50)), MOST_STEPS)
