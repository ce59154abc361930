"""Writes the small saved solutions that every later version must open, with their answers.

Run it, with the names of the kinds that have changed, when the format version rises. Files of a
released version are never rewritten; before its release, delete them to make them again.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import tdcfm
from tdcfm.geometry import Box, Disc, OccupancyMap
from tdcfm.interactions import Congestion, Entropy, Obstacle, StateCost
from tdcfm.nets import GuidedNet, PlainNet
from tdcfm.sde import Brownian, LinearDrift, LinearSchedule, Opinion
from tdcfm.storage import VERSION

FOLDER = Path(__file__).parent / "fixtures"
POINTS = torch.tensor([[-1.0, 0.3], [0.0, -0.6], [0.8, 0.5]], dtype=torch.float64)


def answers(solution):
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


def main():
    for name in sys.argv[1:] or jobs():
        problem, solver = jobs()[name]
        file = FOLDER / f"{name}-v{VERSION}.safetensors"
        if not file.exists():
            solution = tdcfm.solve(problem, solver)
            solution.save(file)
            file.with_suffix(".json").write_text(json.dumps(answers(solution)) + "\n")
            print(f"Wrote {file.name}, {file.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
