"""Fleets on maps of cells, beside the multi-agent path finders of pymapf.

python -m benchmarks.fleets [--data FOLDER] [--groups]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_bipartite_matching, minimum_spanning_tree
from scipy.spatial import KDTree

import tdcfm
from benchmarks.common import header, row
from tdcfm.geometry import OccupancyMap
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian

RADIUS = 0.3  # in cells; robots go one cell a second
FILES = {"Warehouse": ("warehouse-10-20-10-2-1.map", 200), "Rooms": ("room-64-64-8.map", 100)}
RIVAL_SECONDS = 30


def maze(size=16):
    """Corridors one cell wide that join size x size crossings, with no loop."""
    crossings = 2 * np.argwhere(np.ones((size, size))) + 1
    i, j = KDTree(crossings).query_pairs(2.1, output_type="ndarray").T
    weights = np.random.default_rng(0).uniform(1, 2, len(i))
    i, j = minimum_spanning_tree(csr_array((weights, (i, j)), (size**2,) * 2)).nonzero()
    blocked = np.ones((2 * size + 1,) * 2, bool)
    blocked[tuple(np.vstack([crossings, (crossings[i] + crossings[j]) // 2]).T)] = False
    return blocked


def large_warehouse():
    """340 x 164 cells, with 800 shelves between aisles two cells wide."""
    blocked = np.pad(np.zeros((338, 162), bool), 1, constant_values=True)
    for i, j in np.ndindex(20, 40):
        blocked[51 + 12 * i : 61 + 12 * i, 3 + 4 * j : 5 + 4 * j] = True
    return blocked


def distances(blocked, starts, goals, reach):
    """From each start to each goal, by moves of at most `reach` that cut no corner."""
    cells = np.argwhere(~blocked)
    tree = KDTree(cells)
    i, j = tree.query_pairs(reach, output_type="ndarray").T
    clear = ~blocked[cells[i, 0], cells[j, 1]] & ~blocked[cells[j, 0], cells[i, 1]]
    i, j = i[clear], j[clear]
    links = csr_array((np.linalg.norm(cells[i] - cells[j], axis=1), (i, j)), (len(cells),) * 2)
    return dijkstra(links, False, tree.query(starts)[1])[:, tree.query(goals)[1]]


def bottleneck(far):
    """The least distance within which every start can have a goal of its own."""
    options = np.unique(far)
    low, high = 0, len(options) - 1
    while low < high:
        middle = (low + high) // 2
        if maximum_bipartite_matching(csr_array(far <= options[middle])).min() < 0:
            low = middle + 1
        else:
            high = middle
    return float(options[low])


def rival(name, blocked, starts, goals):
    """Its makespan and CPU seconds. It needs a goal for each robot, and gets a good assignment."""
    import pymapf

    far = distances(blocked, starts, goals, 1.1)
    ends = zip(starts.tolist(), goals[linear_sum_assignment(far**4)[1]].tolist(), strict=True)
    agents = [pymapf.Agent(str(k), tuple(a), tuple(b)) for k, (a, b) in enumerate(ends)]
    began = time.process_time()
    problem = pymapf.MAPFProblem(pymapf.GridMap(blocked.astype(int).tolist()), agents)
    found = pymapf.solve(problem, name, time_limit=RIVAL_SECONDS)
    return found and found.makespan, time.process_time() - began


def both_sides(blocked, robots):
    """That many cells in the left quarter, and in the right."""
    cells, rng = np.argwhere(~blocked), np.random.default_rng(0)
    sides = cells[:, 0] + 0.5 < len(blocked) / 4, cells[:, 0] + 0.5 > 3 * len(blocked) / 4
    return [rng.choice(cells[side], robots, replace=False) for side in sides]


def head_on(name, blocked, robots):
    """Two groups swap sides."""
    left, right = both_sides(blocked, robots // 2)
    bound, walls = bottleneck(distances(blocked, left, right, 1.5)), OccupancyMap(blocked)
    began, starts = time.process_time(), {"east": left + 0.5, "west": right + 0.5}
    east = tdcfm.Problem(*starts.values(), Obstacle(walls), Brownian(0.3), bound)
    game = tdcfm.Game({"east": east, "west": east.reversed()})
    found = tdcfm.plan_swarm(game, starts, RADIUS, 1, max_acceleration=1, hurry=True).summary
    assert found.goals_filled == robots
    seconds = time.process_time() - began
    row(f"{name}, {robots}", "two groups", f"{found.makespan / bound:.2f}", f"{seconds:.2f}")


def compare(name, blocked, robots):
    starts, goals = both_sides(blocked, robots)
    bound, walls = bottleneck(distances(blocked, starts, goals, 1.5)), OccupancyMap(blocked)
    began = time.process_time()
    problem = tdcfm.Problem(starts + 0.5, goals + 0.5, Obstacle(walls), Brownian(0.3), bound)
    solution = tdcfm.solve(problem)
    row(f"{name}, {robots}", "`solve`", "", f"{time.process_time() - began:.2f}")
    for planner, limit in (("`plan_swarm`", None), ("with `max_acceleration=1`", 1)):
        began = time.process_time()
        paths = tdcfm.plan_swarm(
            solution, starts + 0.5, RADIUS, 1, max_acceleration=limit, hurry=True
        )
        seconds = time.process_time() - began
        assert paths.summary.goals_filled == robots
        row("", planner, f"{paths.summary.makespan / bound:.2f}", f"{seconds:.2f}")
    for planner in ("LaCAM", "PIBT"):
        makespan, seconds = rival(planner.lower(), blocked, starts, goals)
        row("", planner, f"{makespan / bound:.2f}" if makespan else "no plan", f"{seconds:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with the two MovingAI maps")
    parser.add_argument("--groups", action="store_true", help="two groups that swap sides")
    options = parser.parse_args()
    data, measure = options.data, head_on if options.groups else compare
    torch.set_num_threads(1)  # so that CPU seconds count no idle threads
    header("Map, robots", "Planner", "Makespan", "CPU, s")
    for name, (file, robots) in FILES.items() if data else ():
        measure(name, tdcfm.load_map(data / file).blocked.numpy(), robots)
    measure("Maze", maze(), 100)
    measure("Large warehouse", large_warehouse(), 500)


if __name__ == "__main__":
    main()
