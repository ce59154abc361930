"""Writes the small saved solutions that every later version must open, with their answers.

Run it when the format version rises, and add the new names to `test_saving.py`. Files of a released
version are never rewritten; before its release, delete them to make them again.
"""

import json
from pathlib import Path

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Entropy, Obstacle
from tdcfm.sde import Brownian, LinearDrift, LinearSchedule
from tdcfm.storage import VERSION

FOLDER = Path(__file__).parent / "fixtures"
POINTS = [[-1.0, 0.3], [0.0, -0.6], [0.8, 0.5]]


def answers(solution):
    fields = {
        "drift": solution.drift,
        "backward drift": solution.reversed().drift,
        "velocity": solution.velocity,
        "log density": solution.log_density,
    }
    return {name: field(0.5, POINTS).tolist() for name, field in fields.items()}


def main():
    problem = tdcfm.Problem(
        tdcfm.gaussian([-2, 0], std=0.4),
        tdcfm.mixture([tdcfm.gaussian([2, side], std=0.4) for side in (-1, 1)]),
        Obstacle(Disc([0, 0.2], 0.4) | Box([-0.5, 2], [0.5, 3]), 1000) + 0.2 * Entropy(),
        Brownian(LinearSchedule(1.0, 0.8), LinearDrift(-0.1)),
        steps=12,
    )
    solvers = {
        "neural": tdcfm.FBSDESolver(
            net=lambda frame: tdcfm.nets.GuidedNet(frame, width=16),
            stages=1,
            warm_up=100,
            updates=20,
            pairs=256,
            paths=64,
        ),
        "grid": tdcfm.GridSolver(spacing=0.25),
    }
    for name, solver in solvers.items():
        file = FOLDER / f"{name}-v{VERSION}.safetensors"
        if not file.exists():
            solution = tdcfm.solve(problem, solver)
            solution.save(file)
            file.with_suffix(".json").write_text(json.dumps(answers(solution)) + "\n")
            print(f"Wrote {file.name}, {file.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
