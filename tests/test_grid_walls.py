"""The grid solver among walls, and the choice of it for maps."""

import math

import numpy as np
import pytest
import torch

import tdcfm
from tdcfm import GridSolver, Problem, gaussian
from tdcfm.geometry import Box, Disc, FloorPlan, Polygon, SignedDistance
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.metrics import sliced_wasserstein
from tdcfm.sde import Brownian
from tdcfm.solvers.choice import default_solver
from tdcfm.solvers.grid.diffusion import Diffusion, padded
from tdcfm.solvers.grid.mesh import Mesh
from tdcfm.solvers.grid.survey import survey

LEFT, RIGHT = gaussian([-2, 0], 0.3), gaussian([2, 0], 0.3)


def touching(shape, paths):
    return float(shape.touches(paths.x[:-1], paths.x[1:]).any(0).float().mean())


def test_smoothing_equals_a_direct_sum_within_each_run():
    random = np.random.default_rng(0)
    mesh, open_nodes = Mesh((0.0,), 1.0, (300,)), random.random(300) > 0.03
    field = np.cumsum(random.normal(8, 3, 300)) + 1e4 * (~open_nodes).cumsum()
    found = Diffusion(mesh, open_nodes, reach=20).along(0, padded(field), width=1.2)[:-2]

    gaps, run = np.subtract.outer(np.arange(300), np.arange(300)), (~open_nodes).cumsum()
    linked = (run[:, None] == run) & open_nodes & (np.abs(gaps) <= 20)
    terms = np.where(linked, field - (gaps / 1.2) ** 2 / 2, -np.inf)
    expected = np.logaddexp.reduce(terms, 1) - math.log(1.2 * math.sqrt(2 * math.pi))
    np.testing.assert_allclose(found[open_nodes], expected[open_nodes], atol=1e-6)


def test_beside_a_wall_the_density_is_that_of_the_method_of_images():
    wall, end = Obstacle(SignedDistance(lambda x: x[:, 0])), torch.tensor([[0.5]])
    solution = tdcfm.solve(Problem(end, end, wall, steps=1600), GridSolver(margin=0))
    x = torch.linspace(0.2, 1.6, 8)
    survivor = torch.exp(-((x - 0.5) ** 2)) - torch.exp(-((x + 0.5) ** 2))
    expected = survivor**2 / math.pi * math.sqrt(2 * math.pi) / (1 - math.exp(-0.5))
    torch.testing.assert_close(
        solution.log_density(0.5, x[:, None]).exp(), expected, atol=0.04, rtol=0
    )


@pytest.mark.parametrize("weight", [None, 5000])
def test_nobody_passes_a_wall_far_thinner_than_a_cell(weight):
    wall = Polygon([(-1, -3), (-0.999, -3), (1.001, 3), (1, 3)])
    problem = Problem(LEFT, RIGHT, Obstacle(wall, weight), steps=120)
    solution = tdcfm.solve(problem, GridSolver(spacing=0.13))
    paths = solution.sample(500, seed=0)
    assert touching(wall, paths) <= (0 if weight is None else 0.05)
    assert sliced_wasserstein(paths.x[-1], RIGHT.sample(500)).value < 0.15
    assert float(solution.log_density(0.5, [[-0.3, 0.0], [0.3, 0.0]]).max()) < -8


def test_a_soft_obstacle_is_the_state_cost_that_it_stands_for():
    ends = gaussian([-1], 0.5), gaussian([1], 0.5)
    costs = (
        Obstacle(Box([-0.4], [0.6]), 4.0),
        StateCost(lambda t, x: 4.0 * ((x[:, 0] - 0.1).abs() < 0.5)),
    )
    a, b = (tdcfm.solve(Problem(*ends, cost), GridSolver(spacing=0.01)) for cost in costs)
    x = torch.tensor([[-1.0], [-0.2], [0.3], [1.0]])
    torch.testing.assert_close(a.log_density(0.5, x), b.log_density(0.5, x), atol=0.03, rtol=0)


def test_agents_dodge_a_moving_wall_in_both_directions():
    cart = Obstacle(Disc([0, 0], 0.6), motion=lambda t: [0, 4 * t - 2])
    solution = tdcfm.solve(Problem(LEFT, RIGHT, cart, steps=100), GridSolver(spacing=0.14))
    for way, end in ((solution, RIGHT), (solution.reversed(), LEFT)):
        paths = way.sample(500, seed=0)
        seen = way.problem.walls[0].local(paths.t.tolist(), paths.x)
        assert cart.shape.touches(seen[:-1], seen[1:]).any(0).sum() <= 1
        assert sliced_wasserstein(paths.x[-1], end.sample(500)).value < 0.12


def rooms(door):
    """Two rooms whose door is at the far end of the wall between them."""
    wall = [(3.95, 0.001), (4.05, 0.001), (4.05, 5 - door), (3.95, 5 - door)]
    return FloorPlan([Polygon([(0, 0), (8, 0), (8, 5), (0, 5)], [wall])])


def journey(walls):
    ends = (tdcfm.uniform(Box([x, 0.5], [x + 2, 2]), outside=walls) for x in (1, 5))
    return Problem(*ends, Obstacle(walls, clearance=0.05), Brownian(0.25), horizon=10)


def test_a_map_is_crossed_with_the_defaults():
    walls = rooms(door=1.2)
    problem = journey(walls)
    solution = tdcfm.solve(problem)
    assert solution.solver == "GridSolver"
    for noise in (True, False):
        paths = solution.sample(400, noise, seed=0)
        assert touching(walls, paths) == 0
        assert sliced_wasserstein(paths.x[-1], problem.target.sample(2000)).value < 0.1


def test_a_cheap_way_round_a_weighted_wall_converges_with_the_defaults():
    problem = Problem(LEFT, gaussian([1.4, 0], [0.4, 0.6]), Obstacle(Disc([0, 0], 0.7), 1500))
    assert tdcfm.solve(problem, GridSolver()).report(n=2000).converged


def test_only_maps_go_to_the_grid():
    assert isinstance(default_solver(journey(rooms(1.2) | Disc([7, 4], 0.2))), GridSolver)
    assert isinstance(default_solver(tdcfm.presets.vneck()), tdcfm.FBSDESolver)


def test_a_target_that_cannot_be_reached_is_refused():
    with pytest.raises(ValueError, match="target cannot be reached"):
        tdcfm.solve(journey(rooms(door=0.05)))  # the clearance closes it
    moat = Disc([2, 0], 1.6) & ~Disc([2, 0], 1.5)
    with pytest.raises(ValueError, match="target cannot be reached"):
        tdcfm.solve(Problem(LEFT, RIGHT, Obstacle(moat)), GridSolver())
    way_round = survey(Problem(LEFT, RIGHT, Obstacle(Box([0, -30], [0.01, 30]))), 1.0)
    assert 58 < way_round.length < 70
