"""Swarm plans: against ORCA on real maps, and from 125 to 2,000 bodies.

python -m benchmarks.swarm [--data FOLDER] [--picture FILE]
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

import tdcfm
from benchmarks.common import header, row
from benchmarks.orca import Orca
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian
from tdcfm.solution import Paths, Solution
from tdcfm.swarm.arrays import Array, norm

RADIUS, SPEED = 0.2, 1.2
OURS = {
    "`plan_swarm`": {},
    "with `hurry`, at most 1 m/s²": {"hurry": True, "max_acceleration": 1.0},
    "with `hurry`": {"hurry": True},
}
RIVALS = {"ORCA": Orca(), "ORCA, padded": Orca(step=0.25, padding=1.1)}


@dataclass(frozen=True)
class Journey:
    file: str
    start: Box
    goal: Box
    horizon: float
    rows: tuple[int, int]


JOURNEYS = {
    "Double bottleneck": Journey(
        "double_bottleneck.wkt",
        Box([0.5, 0.5], [4.5, 4.5]),
        Box([19.5, 0.5], [23.5, 4.5]),
        horizon=20,
        rows=(7, 7),
    ),
    "Building": Journey(
        "BUW.wkt", Box([14, 22.8], [24, 24.4]), Box([38, 12.3], [43, 15]), horizon=60, rows=(25, 4)
    ),
}


def in_rows(box: Box, rows: tuple[int, ...]) -> Array:
    axes = [
        np.linspace(*span) for span in zip(box.low.numpy(), box.high.numpy(), rows, strict=True)
    ]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(rows))


def timed_plan(solution: Solution, starts: Array, *args: Any, **options: Any) -> tuple[Paths, str]:
    """A plan, and its CPU seconds beside those of sampling the flow alone."""
    solution.sample(starts[:1], noise=False, times=[0.0])  # builds the solution's own tables
    began = time.process_time()
    solution.sample(starts, noise=False)
    sampled = time.process_time()
    paths = tdcfm.plan_swarm(solution, starts, *args, **options)
    return paths, f"{time.process_time() - sampled:.2f} ({sampled - began:.2f})"


def overlaps(x: Array, radius: float) -> tuple[int, float]:
    """How many pairs ever overlap, and the closest approach in diameters, between steps too."""
    i, j = np.triu_indices(x.shape[1], 1)
    closest = np.full(len(i), np.inf)
    for before, move in zip(x, np.diff(x, axis=0), strict=False):
        offset, change = before[i] - before[j], move[i] - move[j]
        when = (-(offset * change).sum(1) / ((change**2).sum(1) + 1e-30)).clip(0, 1)
        closest = np.minimum(closest, norm(offset + when[:, None] * change))
    return int((closest < 2 * radius).sum()), closest.min() / (2 * radius)


def measures(paths: Paths, goals: Array) -> list[str]:
    """Arrival is a body's first entry into the goals' box; its path is measured up to there."""
    t, x = paths.t.numpy(), paths.x.numpy()
    inside = ((x > goals.min(0) - RADIUS) & (x < goals.max(0) + RADIUS)).all(-1)
    entry = np.where(inside.any(0), inside.argmax(0), len(t) - 1)
    length = (norm(np.diff(x, axis=0)) * (np.arange(len(t) - 1)[:, None] < entry)).sum(0)
    filled = (KDTree(x[-1]).query(goals)[0] <= RADIUS).sum()
    pairs, closest = overlaps(x, RADIUS)
    return [
        f"{t[entry].mean():.1f}",
        f"{t[entry].max():.1f}" if inside.any(0).all() else f"{(~inside.any(0)).sum()} never",
        f"{filled} of {len(goals)} at {t[-1]:.0f}",
        f"{length.mean():.2f}",
        str(pairs),
        f"{closest:.3f}",
    ]


def against_orca(data: Path, picture: Path | None) -> None:
    times = "Mean arrival, s", "Last arrival, s", "Goals filled, at s"
    header("Map", "Planner", *times, "Path, m", "Pairs that overlap", "Closest", "CPU, s (flow)")
    for name, journey in JOURNEYS.items():
        walls, starts = tdcfm.load_map(data / journey.file), in_rows(journey.start, journey.rows)
        ends = (tdcfm.uniform(box, outside=walls) for box in (journey.start, journey.goal))
        obstacle = Obstacle(walls, clearance=0.05)
        solution = tdcfm.solve(tdcfm.Problem(*ends, obstacle, Brownian(0.2), journey.horizon))
        for planner, options in OURS.items():
            paths, seconds = timed_plan(solution, starts, RADIUS, SPEED, **options)
            goals = paths.x[-1].numpy()
            row(name, planner, *measures(paths, goals), seconds)
        for planner, orca in RIVALS.items():
            steered, spent = orca.run(walls, starts, goals, RADIUS, SPEED, 2 * float(paths.t[-1]))
            row(name, planner, *measures(steered, goals), f"{spent:.2f}")
        if picture and name == "Building":
            draw(solution, paths, picture)


def draw(solution: Solution, paths: Paths, file: Path) -> None:
    """The swarm at five moments, over its tracks."""
    from matplotlib.collections import EllipseCollection, LineCollection
    from matplotlib.figure import Figure

    figure, x = Figure(figsize=(8, 6.4), layout="constrained"), paths.x.numpy()
    ax, edges = figure.subplots(), solution.problem.walls[0].shape.edges.numpy()
    outline = np.stack([edges[:, :2], edges[:, :2] + edges[:, 2:]], 1)
    ax.add_collection(LineCollection(outline, colors="black", linewidths=0.7))
    ax.plot(x[..., 0], x[..., 1], color="0.8", linewidth=0.3, zorder=0)
    for k, share in enumerate((0, 0.14, 0.42, 1)):
        step, size = round(share * (len(x) - 1)), 2 * RADIUS
        where = {"offsets": x[step], "offset_transform": ax.transData}
        ax.add_collection(EllipseCollection(size, size, 0, units="xy", facecolor=f"C{k}", **where))
        ax.plot([], [], "o", color=f"C{k}", label=f"t = {paths.t[step]:.0f} s")
    (left, bottom), (right, top) = x.min((0, 1)) - 1.5, x.max((0, 1)) + 1.5
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=1, xlabel="x, m", ylabel="y, m")
    ax.legend(loc="lower left", framealpha=1)
    figure.savefig(file, dpi=120)


def scaling() -> None:
    """Ever more and smaller bodies round one pillar; they always cover a quarter of each end."""
    start, goal = Box([-20, -5], [-10, 5]), Box([10, -5], [20, 5])
    ends, pillar = map(tdcfm.uniform, (start, goal)), Obstacle(Disc([0, 0], 3))
    solution = tdcfm.solve(tdcfm.Problem(*ends, pillar, Brownian(0.3), horizon=30))
    header("Bodies", "Radius, m", "Steps", "Last arrival, s", "CPU, s (flow)")
    for count in (125, 250, 500, 1000, 2000):
        side, radius = int(np.ceil(count**0.5)), (25 / np.pi / count) ** 0.5
        starts = np.random.default_rng(0).permutation(in_rows(start, (side, side)))[:count]
        paths, seconds = timed_plan(solution, starts, radius)
        row(count, f"{radius:.3f}", len(paths.t) - 1, f"{paths.t[-1]:.1f}", seconds)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with the two floor plans")
    parser.add_argument("--picture", type=Path, help="where to draw the swarm in the building")
    options = parser.parse_args(argv)
    torch.set_num_threads(1)  # as for ORCA, and so that CPU seconds count no idle threads
    if options.data:
        against_orca(options.data, options.picture)
    else:
        print("Skipped the comparison with ORCA: name the folder of floor plans with --data.")
    scaling()


if __name__ == "__main__":
    main()
