"""Times every public call and command at its usual size and at ten times that.

python -m benchmarks.calls [--only WORD]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import torch

import tdcfm
from tdcfm import metrics, plot
from tdcfm.files import read_job, read_points
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Congestion, Obstacle
from tdcfm.marginals import SquaredDistance

SLOW = 1.0  # seconds, above which a call is timed only once


def problem(steps=100, ends=None):
    ends = ends or (tdcfm.gaussian([-5, 1], 0.7), tdcfm.gaussian([6, -1], [0.5, 1.2]))
    walls = Obstacle(Disc([0, 0.5], 1.2) | Box([2, -4], [2.5, -1]), 2000)
    return tdcfm.Problem(*ends, walls, steps=steps)


@cache
def solution(kind="neural"):
    return tdcfm.solve(problem(), tdcfm.FBSDESolver() if kind == "neural" else tdcfm.GridSolver())


def points(n, dim=2, seed=0):
    return torch.randn(n, dim, generator=torch.Generator().manual_seed(seed))


def sampled_ends(n):
    return 0.5 * points(n) - torch.tensor([5, 0]), 0.5 * points(n, seed=1) + torch.tensor([6, 0])


# Each case prepares its input for a size, and returns the call to time.


def solving(solver, make):
    return lambda n: lambda: tdcfm.solve(make(n), solver)


def field(name, kind="neural"):
    def prepare(n):
        method, x = getattr(solution(kind), name), 3 * points(n)
        return lambda: method(0.4, x)

    return prepare


def on_solution(call, kind="neural"):
    def prepare(n):
        solved = solution(kind)
        return lambda: call(solved, n)

    return prepare


def on_paths(call):
    def prepare(n):
        paths = solution().sample(n, seed=0)
        return lambda: call(paths)

    return prepare


def metric(distance):
    def prepare(n):
        x, y = points(n, 5), points(n, 5, seed=1)
        return lambda: distance(x, y)

    return prepare


def picture(solved, n):
    figure = plot.paths(solved, n=n)
    figure.savefig("paths.png")


def swarm(n):
    side = int(np.ceil(n**0.5))
    lattice = torch.cartesian_prod(*[torch.linspace(-1.2, 1.2, side)] * 2)[:n]
    solved = solution("grid")
    return lambda: tdcfm.plan_swarm(solved, lattice + torch.tensor([-5, 1]), 0.5 / side)


def snapshots(n):
    days = {day: 0.5 * points(n, seed=day) + torch.tensor([day, day**2 / 2]) for day in range(3)}
    return tdcfm.from_snapshots(days)


def evacuation(n):
    exits = SquaredDistance(4 * torch.nn.functional.normalize(points(n)), 2.0)
    return tdcfm.Problem(tdcfm.gaussian([0, 0]), tdcfm.TerminalCost(exits))


def game(n):
    """Each group shuns the next."""

    def group(k):
        ends = (tdcfm.gaussian([side * (-1) ** k], 0.5) for side in (-2, 2))
        return tdcfm.Problem(*ends, Congestion(of=str((k + 1) % n)))

    return tdcfm.Game({str(k): group(k) for k in range(n)})


def saving(n, load=False):
    quick = tdcfm.FBSDESolver(stages=0, warm_up=1, pairs=64)
    solved = tdcfm.solve(problem(ends=sampled_ends(n)), quick)
    solved.save("saved.safetensors", overwrite=True)
    if load:
        return lambda: tdcfm.load("saved.safetensors").drift(0.0, points(1))
    return lambda: solved.save("saved.safetensors", overwrite=True)


def image_map(cells):
    from PIL import Image

    side = int(cells**0.5) // 20
    rooms = np.random.default_rng(0).random((side, side)) > 0.2
    Image.fromarray(np.kron(rooms, np.full((20, 20), 255)).astype(np.uint8)).save("map.png")
    return lambda: tdcfm.load_map("map.png", scale=0.05).distance(points(100).abs())


def table(n):
    np.savetxt("points.csv", points(n).numpy(), delimiter=",", header="x,y", comments="")
    return lambda: read_points("points.csv")


def problem_file(n):
    ends = [f'{end} = {{kind = "gaussian", mean = [-5, 0]}}' for end in ("source", "target")]
    disc = '[[obstacle]]\nshape = {{kind = "disc", center = [{}, 0], radius = 0.3}}'
    Path("problem.toml").write_text("\n".join([*ends, *map(disc.format, range(n))]))
    return lambda: read_job("problem.toml")


def command(line):
    def prepare(n):
        if "saved" in line:
            solution().save("saved.safetensors", overwrite=True)
        words = [sys.executable, *line.format(n=n).split()]
        return lambda: subprocess.run(words, capture_output=True, check=True)

    return prepare


NEURAL, GRID = tdcfm.FBSDESolver(), tdcfm.GridSolver()
CASES = [
    ("`tdcfm --help`", None, "", command("-m tdcfm --help")),
    ("`import tdcfm` and the solver", None, "", command("-c __import__('tdcfm').FBSDESolver")),
    ("`import torch` alone", None, "", command("-c __import__('torch')")),
    ("`solve`, neural", 100, "steps", solving(NEURAL, problem)),
    ("`solve`, neural", 10**5, "samples", solving(NEURAL, lambda n: problem(100, sampled_ends(n)))),
    ("`solve`, grid", 100, "steps", solving(GRID, problem)),
    ("`solve`, `from_snapshots`", 2000, "samples", solving(NEURAL, snapshots)),
    ("`solve`, `TerminalCost`", 3, "exits", solving(NEURAL, evacuation)),
    ("`solve`, `Game` on the grid", 2, "groups", solving(GRID, game)),
    *[(f"`drift`, {kind}", 1, "agent", field("drift", kind)) for kind in ("neural", "grid")],
    *[
        (f"`{name}`, {kind}", 100_000, "agents", field(name, kind))
        for name in ("drift", "velocity", "log_density")
        for kind in ("neural", "grid")
    ],
    ("`sample`, neural", 1000, "agents", on_solution(lambda s, n: s.sample(n))),
    ("`sample`, grid", 1000, "agents", on_solution(lambda s, n: s.sample(n), "grid")),
    ("`sample`, noise-free", 1000, "agents", on_solution(lambda s, n: s.sample(n, noise=False))),
    ("`report`", 4096, "agents", on_solution(lambda s, n: s.report(n=n))),
    ("`cost`", 4096, "agents", on_solution(lambda s, n: s.cost(n))),
    ("`wasserstein2`", 2000, "points", metric(metrics.wasserstein2)),
    ("`sliced_wasserstein`", 2000, "points", metric(metrics.sliced_wasserstein)),
    ("`energy_distance`", 2000, "points", metric(metrics.energy_distance)),
    ("`plot.paths`", 200, "agents", on_solution(picture)),
    ("`plot.save_all`", None, "", on_solution(lambda s, n: plot.save_all(s, "pictures"))),
    ("`plot.animate`", 20, "frames", on_solution(lambda s, n: plot.animate(s, "a.gif", frames=n))),
    ("`plan_swarm`", 50, "bodies", swarm),
    ("`load_map`, first distance", 400_000, "cells", image_map),
    ("`read_points`", 100_000, "rows", table),
    ("`read_job`", 100, "obstacles", problem_file),
    ("`Paths.to_csv`", 1000, "agents", on_paths(lambda paths: paths.to_csv("paths.csv"))),
    ("`Paths.to_npz`", 1000, "agents", on_paths(lambda paths: paths.to_npz("paths.npz"))),
    ("`save`", 100_000, "samples", saving),
    ("`load`, first drift", 100_000, "samples", lambda n: saving(n, load=True)),
    ("`export_policy`", None, "", on_solution(lambda s, n: tdcfm.export_policy(s, "p.pt2", True))),
    ("`tdcfm solve vneck`", None, "", command("-m tdcfm solve vneck --out run --overwrite")),
    (
        "`tdcfm sample`",
        1000,
        "agents",
        command("-m tdcfm sample saved.safetensors --agents {n} --out paths.csv --overwrite"),
    ),
    ("`tdcfm report`", None, "", command("-m tdcfm report saved.safetensors")),
    ("`tdcfm plot`", None, "", command("-m tdcfm plot saved.safetensors --out plots --overwrite")),
]


def cpu_seconds():
    """Of this process and of the commands that it ran."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def seconds(call, clock):
    """The best of three runs, for a call that is quick."""
    runs = []
    while len(runs) < 3 and min(runs, default=0) < SLOW:
        began = clock()
        call()
        runs.append(clock() - began)
    return min(runs)


def shown(duration):
    return f"{duration:.1f} s" if duration >= 1 else f"{1000 * duration:.3g} ms"


def main(only="", clock=time.perf_counter):
    print("| Call | Usual size | Time | At ten times | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, size, unit, prepare in CASES:
            if only not in name:
                continue
            usual = seconds(prepare(size), clock)
            cells = [name, "", shown(usual), "", ""]
            if size:
                large = seconds(prepare(10 * size), clock)
                cells[1:] = f"{size:,} {unit}", shown(usual), shown(large), f"{large / usual:.1f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="time only the calls with this in their name")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    main(arguments.only, cpu_seconds if arguments.cpu else time.perf_counter)
