"""Groups that are planned together, and plans from problems of every kind. Brute force checks."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from scripted import lattice, peak_acceleration, scatter, scripted

import tdcfm
from tdcfm.geometry import Box, Disc, OccupancyMap
from tdcfm.geometry.graph import Graph
from tdcfm.interactions import Obstacle
from tdcfm.marginals import SquaredDistance
from tdcfm.sde import Brownian, SecondOrder
from tdcfm.swarm import plan_swarm, squad
from tdcfm.swarm.lacam import lacam

LEFT, RIGHT = lattice([-5, -0.25], [4, 2], 0.5), lattice([3.5, -0.25], [4, 2], 0.5)


def game(walls=None, **ends):
    shared = walls and Obstacle(walls)
    problems = {
        name: tdcfm.Problem(*pair, shared, Brownian(0.1), 10) for name, pair in ends.items()
    }
    return tdcfm.Game(problems), {name: pair[0] for name, pair in ends.items()}


def assert_safe(paths, radius, walls=None):
    x = paths.x.numpy()
    between = np.concatenate([x[:-1] + share * np.diff(x, axis=0) for share in (0.3, 0.6, 1)])
    assert min(pdist(frame).min() for frame in between) > 2 * radius * 0.99999
    assert walls is None or walls.distance(torch.tensor(between)).min() >= radius


def swap(a, b, walls, radius=0.2, **options):
    paths = plan_swarm(*game(walls, east=(a, b), west=(b, a)), radius, 1.0, hurry=True, **options)
    assert_safe(paths, radius, walls)
    for name, starts, goals in (("east", a, b), ("west", b, a)):
        assert np.array_equal(paths[name].x[0], starts)
        assert cdist(goals, paths[name].x[-1]).min(1).max() < radius
    assert paths.summary.goals_filled == 2 * len(a)
    return paths


@pytest.mark.parametrize("options", [{}, {"max_acceleration": 1.0}])
def test_groups_that_meet_in_a_corridor_form_lanes(options):
    paths = swap(LEFT, RIGHT, ~Box([-6, -0.7], [6, 0.7]), **options)
    assert paths.t[-1] < 1.7 * 8.5  # a body alone takes 8.5
    assert list(paths) == ["east", "west"]
    if options:
        assert np.allclose(paths["west"].curves(paths.t), paths.x[:, 8:])


def test_groups_take_turns_at_a_door_one_body_wide():
    swap(LEFT, RIGHT, ~Box([-6, -3], [6, 3]) | Box([-1, 0.25], [1, 3]) | Box([-1, -3], [1, -0.25]))


def test_drones_swap_places_straight_up_and_down():
    low = lattice([0, 0, 0], [2, 2, 1])
    swap(low, low + np.array([0, 0, 3]), None, max_acceleration=1.0, downwash=2.0)


def test_robots_shunt_past_each_other_in_one_bay_or_say_that_they_cannot():
    blocked, row = np.zeros((11, 2), bool), np.c_[np.arange(11), np.zeros(11)] + 0.5
    blocked[:, 1] = True
    with pytest.raises(RuntimeError, match="no room to pass"):
        swap(row[:2], row[-2:], OccupancyMap(blocked), 0.3)
    blocked[5, 1] = False
    swap(row[:2], row[-2:], OccupancyMap(blocked), 0.3)


@pytest.mark.parametrize("seed", range(12))
def test_lacam_solves_any_job_that_random_moves_have_made(seed):
    rng = np.random.default_rng(seed)
    cells = rng.permutation(np.argwhere(np.ones((4, 4))))[:12]
    beside = cdist(cells, cells) == 1
    starts, groups = np.arange(6), np.array([0, 0, 0, 1, 1, 2])
    goals = starts.copy()
    for body, node in rng.integers(0, [6, 12], (3000, 2)):
        if beside[goals[body], node] and node not in goals:
            goals[body] = node
    i, j = np.triu(beside).nonzero()
    graph = Graph(cells, Graph.linked(12, i, j, np.ones(len(i))))
    nodes = lacam(graph, starts, goals, groups, rng, lambda share: None)
    assert list(nodes[0]) == list(starts)
    assert set(zip(groups, nodes[-1], strict=True)) == set(zip(groups, goals, strict=True))
    for before, after in pairwise(nodes):
        moves = {(a, b) for a, b in zip(before, after, strict=True) if a != b}
        assert len(set(after)) == len(after)
        assert all(beside[a, b] and (b, a) not in moves for a, b in moves)


def test_groups_with_one_target_make_room_for_each_other():
    target, above = scatter([2, -1], [4, 1]), LEFT + np.array([0, 2])
    ends = lattice([2.2, -0.25], [4, 2], 0.5)
    solutions = {"a": scripted(LEFT, target, ends=ends), "b": scripted(above, target, ends=ends)}
    paths = plan_swarm(solutions, {"b": above, "a": LEFT}, 0.2)
    assert_safe(paths, 0.2)
    assert np.array_equal(paths.x[0, :8], above)
    assert cdist(paths.x[-1], target).min(1).max() < 0.4


def test_bad_starts_are_named_with_their_group():
    both, starts = game(Disc([0, 0], 1), a=(LEFT, RIGHT), b=(RIGHT, LEFT))
    for given, message in [
        (LEFT, "map each of 'a', 'b'"),
        ({"a": LEFT, "c": RIGHT}, "map each of 'a', 'b'"),
        (starts | {"b": [[3, 0], [0, 0]]}, "row 1 of the starts of 'b', at .* inside a wall"),
        (starts | {"b": LEFT[2:3]}, "row 2 of the starts of 'a' and row 0 of the starts of 'b'"),
    ]:
        with pytest.raises(ValueError, match=message):
            plan_swarm(both, given, 0.2)
    late = both["b"].changed(waypoints={5.0: RIGHT})
    with pytest.raises(ValueError, match="waypoints at the same times"):
        plan_swarm(tdcfm.Game({"a": both["a"], "b": late}), starts, 0.2)


def test_a_problem_is_solved_only_if_the_plan_needs_its_flow(monkeypatch):
    solved = []
    monkeypatch.setattr(
        squad, "solve", lambda *job, **_: solved.append(job) or scripted(LEFT, RIGHT)
    )
    plan_swarm(tdcfm.Problem(LEFT, RIGHT, Obstacle(Disc([0, 0], 1))), LEFT, 0.2)
    assert not solved
    plan_swarm(tdcfm.Problem(LEFT, RIGHT, Obstacle(Disc([0, 0], 1), weight=1)), LEFT, 0.2)
    assert len(solved) == 1


def test_with_a_free_end_each_body_takes_its_nearer_exit_however_small():
    exits = tdcfm.TerminalCost(SquaredDistance([[-4, 0], [4, 0]], 20))
    problem = tdcfm.Problem(tdcfm.gaussian([0, 0]), exits, dynamics=Brownian(0.4), horizon=4)
    starts = np.vstack([lattice([-2.2, -1], [4, 5], 0.5), [[1.5, 0]]])
    paths = plan_swarm(tdcfm.solve(problem, tdcfm.GridSolver(spacing=0.1)), starts, 0.2)
    assert_safe(paths, 0.2)
    nearer = np.c_[4 * np.sign(starts[:, 0]), np.zeros(21)]
    assert np.linalg.norm(paths.x[-1].numpy() - nearer, axis=1).max() < 1.5


def test_bodies_with_momentum_go_smoothly_from_rest_to_rest(quick):
    ends = tdcfm.gaussian([-4, 0, 0, 0], 0.5), tdcfm.gaussian([4, 0], 0.7)
    problem = tdcfm.Problem(*ends, dynamics=SecondOrder(2, 0.5), horizon=7, steps=24)
    paths = plan_swarm(tdcfm.solve(problem, quick(stages=0)), LEFT, 0.2, max_acceleration=2.0)
    assert_safe(paths, 0.2)
    assert paths.x.shape[-1] == 2 and peak_acceleration(paths.t.numpy(), paths.x.numpy()) <= 2
    assert (paths.x[-1].mean(0) - torch.tensor([4, 0])).norm() < 0.7


def test_lanes_that_the_flows_have_formed_on_the_left_are_kept():
    up, down = LEFT + np.array([0, 0.6]), RIGHT - np.array([0, 0.6])
    solutions = {"east": scripted(up, up + np.array([8.5, 0]))}
    solutions["west"] = scripted(down, down - np.array([8.5, 0]))
    paths = plan_swarm(solutions, {"east": up, "west": down}, 0.2)
    assert np.ptp(paths.x[..., 1].numpy(), axis=0).max() < 0.02
