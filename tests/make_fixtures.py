"""Writes the small saved solutions that every later version must open, with their answers.

`python tests/make_fixtures.py` writes those of the kinds that this format version brought, over any
that are there; with names, it writes those kinds. Never run it for a version that is released.
"""

import json
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import tdcfm
from tdcfm.geometry import Box, Disc, OccupancyMap
from tdcfm.interactions import Congestion, Entropy, Obstacle, StateCost
from tdcfm.interpolants import TrajectoryOptimised
from tdcfm.marginals import SquaredDistance
from tdcfm.nets import GuidedNet, PlainNet
from tdcfm.sde import Brownian, LinearDrift, LinearSchedule, Opinion, SecondOrder
from tdcfm.storage import VERSION
from tdcfm.support.groups import by_name

FOLDER = Path(__file__).parent / "fixtures"
POINTS = torch.tensor([[-1.0, 0.3], [0.0, -0.6], [0.8, 0.5]], dtype=torch.float64)


def answers(solved):
    return {
        f"{group} {name}".strip(): values
        for group, solution in by_name(solved).items()
        for name, values in _answers(solution).items()
    }


def _answers(solution):
    points = POINTS.repeat(1, solution.problem.dim)[:, : solution.problem.dim]
    fields = {
        "drift": solution.drift,
        "backward drift": solution.reversed().drift,
        "velocity": solution.velocity,
        "log density": solution.log_density,
    }
    return {name: field(0.5, points).tolist() for name, field in fields.items()}


def with_code():
    """A problem that must be passed to `load`."""
    ends = [tdcfm.gaussian(mean, std=0.4) for mean in ([-2, 0], [2, 0], [0, 1])]
    hill = StateCost(lambda t, x: t * x[:, 1].square())
    dynamics = Brownian(lambda t: 1 - 0.2 * t, lambda t, x: -0.1 * x)
    return tdcfm.Problem(*ends[:2], hill, dynamics, steps=12, waypoints={0.4: ends[2]})


def neural(net=GuidedNet, **options):
    sizes = {"stages": 1, "warm_up": 100, "updates": 20, "pairs": 256, "paths": 64}
    return tdcfm.FBSDESolver(net=partial(net, width=16, **options), **sizes)


def interrupted():
    """The job whose checkpoint is kept from just after its first stage began."""
    ends = [tdcfm.gaussian([side], std=0.4) for side in (-1, 1)]
    sizes = {"stages": 1, "warm_up": 8, "updates": 4, "pairs": 64, "paths": 16, "batch": 64}
    solver = tdcfm.FBSDESolver(net=partial(GuidedNet, width=8), **sizes)
    return tdcfm.Problem(*ends, Congestion(), steps=6), solver


def jobs():
    random = np.random.default_rng(0)
    start = tdcfm.gaussian([-2, 0], std=0.4)
    modes = tdcfm.mixture([tdcfm.gaussian([2, side], std=0.4) for side in (-1, 1)])
    everything = tdcfm.Problem(
        start,
        modes,
        Obstacle(Disc([0, 0.2], 0.4) | Box([-0.5, 2], [0.5, 3]), 1000) + 0.2 * Entropy(),
        Brownian(LinearSchedule(1.0, 0.8), LinearDrift(-0.1)),
        steps=12,
    )
    clouds = random.normal(size=(2, 300, 6)) * [1, 0.5, 1, 1, 0.7, 1]
    clouds[1, :, 0] += random.choice([-3, 3], 300)
    few = random.normal(size=(2, 20, 2)) * 0.4 + [[[-2, 0]], [[2, 0]]]
    blocked = np.zeros((16, 10), bool)
    blocked[7:9, 5:7] = True
    hall = Obstacle(OccupancyMap(blocked, 0.5, (-4, -2.5)))
    on_a_map = tdcfm.Problem(*few, hall, Brownian(0.7), steps=40)
    crowd = tdcfm.Problem(start, modes, Congestion(), Opinion(2, 1.0, 0.5, 1.0, 12), steps=12)
    stops = tdcfm.Problem(start, modes, steps=12, waypoints={0.4: tdcfm.gaussian([0, 1], 0.4)})

    grid, plain = tdcfm.GridSolver(spacing=0.25), tdcfm.Problem(start, modes, steps=12)
    return {
        "neural": (everything, neural()),
        "grid": (everything, grid),
        "neural-crowd": (crowd, neural()),
        "neural-modes": (plain, neural()),
        "neural-samples": (tdcfm.Problem(*clouds, steps=12), neural()),
        "neural-critic": (plain, neural(PlainNet, flow=True)),
        "neural-actor": (plain, neural(PlainNet, actor=True)),
        "neural-map": (on_a_map, neural()),
        "grid-map": (on_a_map, tdcfm.GridSolver(spacing=0.125)),
        "grid-samples": (tdcfm.Problem(*clouds[..., :2], steps=12), grid),
        "neural-waypoints": (stops, neural()),
        "grid-waypoints": (stops, tdcfm.GridSolver(spacing=0.4)),
        "neural-code": (with_code(), neural()),
    }


def newest_jobs():
    """The kinds of problem that came with format version 3, on the least work that will do."""
    left, right = (tdcfm.gaussian([side, 0], std=0.4) for side in (-2, 2))
    pillar, tilted = Obstacle(Disc([0, 0.2], 0.4)), Brownian([[1.0, 0.0], [0.4, 0.6]])
    exits = tdcfm.TerminalCost(SquaredDistance([[2, -1], [2, 1]], 2))
    cells = np.random.default_rng(0).normal(size=(3, 40, 1)) * 0.3
    west = tdcfm.Problem(tdcfm.gaussian([1], 0.4), tdcfm.gaussian([-1], 0.4), steps=12)
    east = tdcfm.Problem(west.target, west.source, Congestion(of="west"), steps=12)
    at_rest = [tdcfm.gaussian([side, 0, 0, 0], std=0.4) for side in (-2, 2)]
    on_any_solver = {
        "matrix": tdcfm.Problem(left, right, pillar, tilted, steps=12),
        "terminal": tdcfm.Problem(left, exits, steps=12),
        "relaxed": tdcfm.Problem(left, tdcfm.Relaxed(right, 3), steps=12, waypoints={0.4: left}),
        "game": tdcfm.Game({"east": east, "west": west}),
    }
    problems = on_any_solver | {
        "linear": tdcfm.Problem(left, right, None, tilted, steps=12),
        "momentum": tdcfm.Problem(*at_rest, pillar, SecondOrder(2, drag=0.1), 3, steps=32),
        "snapshots": tdcfm.from_snapshots({t: cells[t] + t**2 for t in range(3)}).changed(steps=16),
    }
    sizes = {"stages": 1, "warm_up": 8, "updates": 4, "pairs": 512, "paths": 16, "batch": 64}
    brief = TrajectoryOptimised(effort=0.004)
    solver = tdcfm.FBSDESolver(net=partial(GuidedNet, width=8), interpolant=brief, **sizes)
    grid = tdcfm.GridSolver(spacing=0.25)
    return {f"neural-{name}": (problem, solver) for name, problem in problems.items()} | {
        f"grid-{name}": (problem, grid) for name, problem in on_any_solver.items()
    }


@patch("tdcfm.solution.equilibrium.AGENTS", 64)  # whose crowds would take megabytes
def main():
    every = jobs() | newest_jobs()
    for name in sys.argv[1:] or newest_jobs():
        file, solution = FOLDER / f"{name}-v{VERSION}.safetensors", tdcfm.solve(*every[name])
        solution.save(file, overwrite=True)
        file.with_suffix(".json").write_text(json.dumps(answers(solution)) + "\n")
        print(f"Wrote {file.name}, {file.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
