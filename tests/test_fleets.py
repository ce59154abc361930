"""Robots on maps of cells, checked by brute force."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist, pdist
from scripted import peak_acceleration, scripted

from tdcfm.geometry import OccupancyMap
from tdcfm.interactions import Obstacle
from tdcfm.swarm import plan_swarm
from tdcfm.swarm.curves import stop_and_go
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.tswap import tswap


def maze(size, rng):
    """Which cells are blocked, where corridors one cell wide join size x size crossings."""
    crossings = 2 * np.argwhere(np.ones((size, size))) + 1
    beside = cdist(crossings, crossings) == 2
    i, j = minimum_spanning_tree(beside * rng.uniform(1, 2, beside.shape)).nonzero()
    blocked = np.ones((2 * size + 1,) * 2, bool)
    blocked[tuple(np.vstack([crossings, (crossings[i] + crossings[j]) // 2]).T)] = False
    return blocked


def check(grid, starts, goals, radius=0.3, speed=1.0, **options):
    solution = scripted(starts, goals, Obstacle(grid))
    paths = plan_swarm(solution, starts, radius, speed, hurry=True, **options)
    t, x = paths.t.numpy(), paths.x.numpy()
    between = np.concatenate([x[:-1] + share * np.diff(x, axis=0) for share in (0.3, 0.6, 1)])
    assert np.array_equal(x[0], starts)
    assert cdist(goals, x[-1]).min(1).max() < 1e-6 * radius
    assert min(pdist(frame).min() for frame in between) >= 2 * radius
    assert grid.distance(torch.tensor(between)).min() >= radius
    assert np.linalg.norm(np.diff(x, axis=0), axis=-1).max() <= speed * t[1] * (1 + 1e-9)
    assert peak_acceleration(t, x) <= options.get("max_acceleration", np.inf)
    return t[-1]


@pytest.mark.parametrize("seed", range(20))
def test_tswap_finishes_any_walks_on_a_crowded_graph(seed):
    rng = np.random.default_rng(seed)
    cells = np.argwhere(np.ones((4, 4)))
    beside = cdist(cells, cells) == 1
    parent = shortest_path(beside, return_predecessors=True)[1]
    starts, goals = (rng.permutation(16)[: 6 + seed // 2] for _ in range(2))
    routes = [[start] for start in starts]
    for route, goal in zip(routes, goals, strict=True):
        for aim in (rng.integers(16), goal):  # so that routes meet head-on, and form rings
            while route[-1] != aim:
                route.append(parent[aim, route[-1]])
    nodes = tswap(routes)
    assert list(nodes[0]) == list(starts)
    assert set(nodes[-1]) == set(goals)
    for before, after in pairwise(nodes):
        moves = {(a, b) for a, b in zip(before, after, strict=True) if a != b}
        assert len(set(after)) == len(after)
        assert all(beside[a, b] and (b, a) not in moves for a, b in moves)


@pytest.mark.parametrize(
    ("radius", "options"), [(0.3, {"max_acceleration": 1.0}), (0.3, {}), (0.49, {})]
)
def test_a_maze_that_is_half_full_leaves_nobody_stuck(radius, options):
    rng = np.random.default_rng(1)
    blocked = maze(6, rng)
    cells = np.argwhere(~blocked) + 0.5
    cells = cells[cells[:, 0].argsort(kind="stable")]
    check(OccupancyMap(blocked), cells[:35], cells[-35:], radius, **options)


def test_a_train_in_a_corridor_takes_nearly_the_least_time_in_any_units_and_pose():
    cells = np.c_[np.arange(30) + 0.5, np.full(30, 0.5)]
    for side, yaw in ((1.0, 0.0), (250.0, 0.7)):
        turn = side * np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
        grid, x = OccupancyMap(np.zeros((30, 1)), side, (3, -4), yaw), cells @ turn + [3, -4]
        makespan = check(grid, x[:10], x[20:], 0.3 * side, side, max_acceleration=side)
        assert 20 + 1 <= makespan < 1.08 * 21


def test_robots_share_two_doors_rather_than_queue_at_the_nearer():
    blocked = np.zeros((17, 8), bool)
    blocked[8, [0, 1, 2, 4, 5, 6]] = True
    starts = np.argwhere(np.ones((7, 6))) + 0.5
    # 42 robots, a diameter apart, would need 25 s at one door and 2 s to get to it.
    assert check(OccupancyMap(blocked), starts, np.add(starts, [10, 0])) < 27 + 3


def test_a_start_with_no_goal_left_in_its_room_is_named():
    grid = OccupancyMap([[False], [False], [False], [True], [False], [False]])
    starts, goals = (np.c_[cells, [0, 0, 0]] + 0.5 for cells in ([0, 4, 5], [1, 2, 4]))
    with pytest.raises(ValueError, match=r"row 2 of the starts, at \(5\.5, 0\.5\), .* sealed"):
        check(grid, starts, goals)


def test_stopping_at_every_frame_keeps_to_the_lines_and_the_limits():
    frames = np.random.default_rng(0).normal(size=(5, 3, 2))
    curves = stop_and_go(frames, SafetyLimits(0.1, speed=2.0, acceleration=3.0), least=0.0)
    t = np.linspace(0, curves.x[-1], 2000)
    assert np.allclose(curves(curves.x), frames)
    assert np.allclose(curves((curves.x[:-1] + curves.x[1:]) / 2), (frames[:-1] + frames[1:]) / 2)
    assert 0.9 * 3 < peak_acceleration(t, curves(t)) <= 3
    assert np.linalg.norm(curves(t, 1), axis=-1).max() <= 2
