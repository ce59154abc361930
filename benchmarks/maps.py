"""Four journeys across real maps: `python -m benchmarks.maps --data FOLDER`."""

import argparse
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import torch

import tdcfm
from benchmarks.common import header
from tdcfm.geometry import Box, Map, SignedDistance
from tdcfm.interactions import Obstacle
from tdcfm.metrics import sliced_wasserstein
from tdcfm.sde import Brownian
from tdcfm.support.randomness import seeded

AGENTS = 1000


class Journey(NamedTuple):
    file: str
    start: Box
    goal: Box
    sigma: float
    horizon: float
    room: float  # that the ends keep from the walls


JOURNEYS = {
    "bottleneck": Journey(
        "double_bottleneck.wkt",
        Box([0.5, 0.5], [4.5, 4.5]),
        Box([19.5, 0.5], [23.5, 4.5]),
        0.2,
        20,
        0.25,
    ),
    "depot": Journey("depot.yaml", Box([2, 3], [5, 9]), Box([27.7, 2], [29.3, 7]), 0.2, 30, 0.25),
    "dungeon": Journey("den312d.map", Box([4, 4], [11, 13]), Box([42, 67], [60, 75]), 0.5, 60, 1),
    "building": Journey(
        "BUW.wkt", Box([14, 22.8], [24, 24.4]), Box([38, 12.3], [43, 15]), 0.2, 60, 0.25
    ),
}


def draw(region: Box, walls: Map, room: float, n: int) -> torch.Tensor:
    return tdcfm.uniform(region, SignedDistance(lambda x: walls.distance(x) - room)).sample(n)


def measure(name: str, folder: Path, neural: bool, seed: int, export: bool) -> None:
    journey = JOURNEYS[name]
    walls, goal = tdcfm.load_map(folder / journey.file), journey.goal
    with seeded(seed):
        source, starts = draw(journey.start, walls, journey.room, 3 * AGENTS).split(2 * AGENTS)
        target, fresh = draw(goal, walls, journey.room, 3 * AGENTS).split(2 * AGENTS)
    obstacle, dynamics = Obstacle(walls, clearance=0.05), Brownian(journey.sigma)
    problem = tdcfm.Problem(source, target, obstacle, dynamics, journey.horizon)
    began = time.perf_counter()
    solution = tdcfm.solve(problem, tdcfm.FBSDESolver() if neural else None, seed=seed)
    seconds, size = time.perf_counter() - began, goal.high - goal.low
    if export:
        return time_export(name, solution)
    near_goal = Box(goal.low - size / 10, goal.high + size / 10)
    for noise in (False, True):
        x = solution.sample(starts, noise, seed).x
        touched = walls.touches(x[:-1], x[1:]).any(0).double().mean()
        error = sliced_wasserstein(x[-1], fresh).value / size.norm()
        print(
            f"| {name} | {seconds:.1f} | {solution.steps} | {'noisy' if noise else 'noise-free'} "
            f"| {touched:.1%} | {near_goal.contains(x[-1]).double().mean():.1%} | {error:.3f} "
            f"| {x.diff(dim=0).norm(dim=-1).sum(0).mean():.1f} |",
            flush=True,
        )


def time_export(name: str, solution: tdcfm.Solution) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tdcfm.export_policy(solution, file := Path(folder) / "policy.pt2")
        policy, size = torch.export.load(file).module(), file.stat().st_size / 1e6
    times = [solution.problem.horizon * share for share in (0.1, 0.3, 0.5, 0.7, 0.9)]
    crowds = solution.sample(10_000, seed=0, times=times).x

    def milliseconds(drift, n: int) -> float:
        calls = [(torch.tensor(t), x[:n]) for t, x in zip(times, crowds, strict=True)]
        return 200 * min(timeit.repeat(lambda: [drift(*call) for call in calls], number=1))

    pairs = [(milliseconds(policy, n), milliseconds(solution.drift, n)) for n in (1, 100, 10_000)]
    print(f"| {name} | {size:.0f} |", *(f"{ours:.1f} / {theirs:.1f} |" for ours, theirs in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds the maps")
    parser.add_argument("--solver", choices=["default", "neural"], default="default")
    parser.add_argument("--maps", nargs="+", choices=list(JOURNEYS), default=list(JOURNEYS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--export", action="store_true", help="time the exported policies")
    options = parser.parse_args()
    if options.data is None:
        files = ", ".join(journey.file for journey in JOURNEYS.values())
        print(f"maps: skipped. Give --data FOLDER, a folder with {files}.")
        return
    if options.export:
        header("Map", "File (MB)", "1 agent", "100 agents", "10,000 agents")
    else:
        figures = "Touch a wall", "Arrive", "Target error", "Length"
        header("Map", "Solve (s)", "Steps", "Paths", *figures)
    for name in options.maps:
        measure(name, options.data, options.solver == "neural", options.seed, options.export)


if __name__ == "__main__":
    main()
