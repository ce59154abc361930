"""The grid solver meets the ends as they were stated, or says why it cannot."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

import tdcfm
from tdcfm import GridSolver, Problem, gaussian
from tdcfm.geometry import Box, Disc, FloorPlan, OccupancyMap, Polygon
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian, LinearDrift
from tdcfm.solvers.grid.survey import survey


def endings(solution, goals, n, noise):
    """Each agent's distance from its goal, and each goal's share of the agents."""
    final = solution.sample(n, noise, seed=0, times=[solution.problem.horizon]).x[0]
    distance, goal = KDTree(goals).query(final)
    return distance, np.bincount(goal, minlength=len(goals)) / n


@pytest.mark.parametrize("backward", [False, True])
def test_weighted_points_are_met_in_their_shares(backward):
    goals, shares = np.array([[2, 0], [2.1, 0.5], [3, -1], [1.5, 1.3]]), [0.1, 0.4, 0.3, 0.2]
    ends = [gaussian([0, 0], 0.5), tdcfm.samples(goals, shares)]
    solution = tdcfm.solve(Problem(*ends[:: -1 if backward else 1]), GridSolver())
    solution = solution.reversed() if backward else solution
    for noise, within in ((False, 0.05), (True, 3.2 * solution.clock.variance[-1] ** 0.5)):
        distance, found = endings(solution, goals, 3000, noise)
        assert np.quantile(distance, 0.98) < within
        np.testing.assert_allclose(found, shares, atol=0.03)


def test_between_points_the_drift_is_that_of_a_mixture_of_brownian_bridges():
    goals, shares = torch.tensor([[1.03], [1.9]]).double(), torch.tensor([0.3, 0.7]).double()
    solution = tdcfm.solve(Problem([[0.0]], tdcfm.samples(goals, shares), steps=400), GridSolver())
    for t in (0.5, 0.9, 0.9975):
        x = t * goals + 0.5 * (1 - t) ** 0.5
        odds = shares.log() + goals.T**2 / 2 - (goals.T - x) ** 2 / (2 * (1 - t))
        expected = (odds.softmax(1) @ goals - x) / (1 - t)
        torch.testing.assert_close(solution.drift(t, x), expected, atol=0.03, rtol=0.03)


def test_points_are_met_under_a_turning_drift():
    goals, shares = np.array([[2, 1], [2, -1], [3, 0], [2.5, 0.3]]), [0.1, 0.2, 0.3, 0.4]
    dynamics = Brownian(1.0, LinearDrift([[-1, 3], [-3, -1]]))
    problem = Problem(gaussian([-2, 0], 0.5), tdcfm.samples(goals, shares), None, dynamics)
    _, found = endings(tdcfm.solve(problem, GridSolver()), goals, 6000, noise=False)
    np.testing.assert_allclose(found, shares, atol=0.03)


def test_points_are_met_even_if_the_mesh_needs_more_noise():
    goals = np.array([[1.0], [2.0]])
    with pytest.warns(UserWarning, match="cannot resolve"):
        solution = tdcfm.solve(Problem(gaussian([-2]), goals, None, Brownian(1e-4)), GridSolver())
    for noise, within in ((False, 0.1), (True, 1e-4)):
        distance, shares = endings(solution, goals, 1000, noise)
        assert np.quantile(distance, 0.98) < within
        np.testing.assert_allclose(shares, 0.5, atol=0.06)


def test_a_bandwidth_spreads_each_point_by_that_much():
    target = tdcfm.samples([[-3.0], [3.0]], bandwidth=0.4)
    final = tdcfm.solve(Problem(gaussian([0]), target), GridSolver()).sample(4000, seed=0).x[-1]
    assert float(final.abs().std()) == pytest.approx(0.4, rel=0.08)


def test_a_goal_behind_a_thin_wall_is_not_taken_for_the_one_before_it():
    wall, goals = Box([1.99, -0.7], [2.01, 0.7]), np.array([[1.8, 0.0], [2.2, 0.0]])
    problem = Problem(gaussian([0, 0], 0.3), goals, Obstacle(wall), Brownian(0.6))
    solution = tdcfm.solve(problem, GridSolver(spacing=0.06))
    distance, shares = endings(solution, goals, 400, noise=True)
    assert np.quantile(distance, 0.98) < 0.15
    np.testing.assert_allclose(shares, 0.5, atol=0.1)


@pytest.mark.parametrize("end", ["source", "target"])
def test_one_point_in_a_sealed_room_is_named(end):
    moat = Disc([0, 3], 0.8) & ~Disc([0, 3], 0.6)
    ends = np.random.default_rng(0).uniform(-1, 1, (2, 60, 2)) + np.array([[[-2, 0]], [[2, 0]]])
    ends[int(end == "target"), 41] = 0, 3
    with pytest.raises(ValueError, match=rf"row 41 of the {end}, at \(0, 3\)"):
        tdcfm.solve(Problem(*ends, Obstacle(moat)), GridSolver())


def test_a_later_start_in_a_sealed_room_is_named():
    moat = Obstacle(Disc([0, 1.5], 0.8) & ~Disc([0, 1.5], 0.6))
    solution = tdcfm.solve(
        Problem(gaussian([-3, 0], 0.3), gaussian([3, 0], 0.3), moat), GridSolver()
    )
    with pytest.raises(ValueError, match=r"row 1 of the starts, at \(0, 1.5\)"):
        solution.sample([[-3, 0], [0, 1.5]])


def test_a_narrow_door_is_found_beside_a_long_way_round():
    wall = Obstacle(Box([0, -20], [0.1, 0.23]) | Box([0, 0.47], [0.1, 20]))
    problem = Problem(gaussian([-2, 0], 0.3), gaussian([2, 0], 0.3), wall, Brownian(0.4))
    found = survey(problem, 0.16)
    assert found.length < 6
    assert 0.06 < found.half_width < 0.15


def test_far_points_and_heavy_tails_do_not_stretch_the_mesh():
    cloud = np.append(np.random.default_rng(0).normal(4, 0.5, 2000), 9999)[:, None]
    with pytest.warns(UserWarning, match="row 2000 of the target"):
        solution = tdcfm.solve(Problem(gaussian([0]), cloud), GridSolver())
    assert float(solution.sample(2000, seed=0).x[-1].std()) == pytest.approx(0.5, rel=0.06)
    with pytest.raises(ValueError, match="row 2000 of the source"):
        tdcfm.solve(Problem(cloud, gaussian([0])), GridSolver())
    with pytest.raises(ValueError, match="heavy tails"):
        tdcfm.solve(Problem(gaussian([0]), torch.distributions.Cauchy(0.0, 1.0)), GridSolver())


def test_steps_follow_the_narrowest_mode():
    target = tdcfm.mixture([gaussian([side], 0.1) for side in (-2, 2)])
    solution = tdcfm.solve(Problem(gaussian([0]), target), GridSolver())
    final = solution.sample(3000, seed=0, times=[1.0]).x[0]
    assert float(final.abs().std()) == pytest.approx(0.1, rel=0.08)


@pytest.mark.filterwarnings("error")  # which spares the solve
def test_a_target_too_narrow_for_any_clock_is_warned_of():
    with pytest.raises(UserWarning, match="sigma is too large for this target"):
        tdcfm.solve(Problem(gaussian([0]), gaussian([1], 0.001)), GridSolver())


def test_an_exit_may_touch_its_walls():
    corridor = FloorPlan([Polygon([(0, 0), (4, 0), (4, 2), (0, 2)])])
    ends = (tdcfm.uniform(box) for box in (Box([0.5, 0.5], [1, 1.5]), Box([3, 0], [4, 2])))
    solution = tdcfm.solve(Problem(*ends, Obstacle(corridor), Brownian(0.3), 2), GridSolver(0.04))
    final = solution.sample(1000, seed=0, times=[2.0]).x[0]
    torch.testing.assert_close(final.mean(0), torch.tensor([3.5, 1.0]), atol=0.07, rtol=0)
    assert float(final[:, 1].std()) == pytest.approx(2 / math.sqrt(12), rel=0.12)


def test_a_wall_that_swings_within_one_instant_of_the_mesh_is_kept_clear_of():
    swing = Obstacle(Disc([0, 0], 0.3), motion=lambda t: [0, math.cos(2 * math.pi * t)])
    ends = gaussian([-2, 0], 0.3), gaussian([2, 0], 0.3)
    solution = tdcfm.solve(Problem(*ends, swing, Brownian(0.2), 24), GridSolver(spacing=0.25))
    assert solution.clock.dt < 0.1
    in_its_way, beside = solution.log_density(12.0, [[0.0, 0.0], [0.0, 1.7]])
    assert in_its_way < beside - 10


def test_a_drift_that_explodes_far_from_the_crowd_changes_nothing():
    def solve(force):
        ends = gaussian([-1], 0.2), gaussian([1], 0.2)
        return tdcfm.solve(Problem(*ends, None, Brownian(1.0, force), steps=200), GridSolver())

    tame = solve(lambda t, x: -x)
    wild = solve(lambda t, x: -x - 1e12 * x * (x.abs() - 3).clamp_min(0))
    x = torch.linspace(-1, 1, 5)[:, None]
    assert wild.diagnostics["source_error"] < 0.01
    torch.testing.assert_close(wild.drift(0.5, x), tame.drift(0.5, x), atol=0.03, rtol=0)


def test_a_fleet_in_aisles_needs_two_nodes_a_cell_and_reports_its_progress():
    blocked = np.zeros((90, 41), bool)
    blocked[15:75, 1::2] = True
    random, news = np.random.default_rng(0), []
    cells = np.argwhere(np.ones((10, 41))) + 0.5
    starts, goals = (random.permutation(cells)[:20] + shift for shift in ([0, 0], [80, 0]))
    problem = Problem(starts, goals, Obstacle(OccupancyMap(blocked)), Brownian(0.35), 85)
    solution = tdcfm.solve(problem, callback=news.append)
    assert solution.diagnostics["spacing"] == 0.5
    assert solution.diagnostics["source_error"] < 0.01
    assert "noise_factor" not in solution.diagnostics
    on_goals = solution.log_density(85, goals).exp() * 0.5**2
    torch.testing.assert_close(on_goals, torch.full_like(on_goals, 1 / 20), atol=0.003, rtol=0)
    done = [report.done for report in news]
    assert done == sorted(done)
    assert len(set(done)) > 10


def test_a_solution_loads_on_any_device_that_works(tmp_path):
    tdcfm.solve(Problem(gaussian([0]), gaussian([1])), GridSolver()).save(tmp_path / "run")
    for device in (torch.device("cpu"), "cpu:0"):
        drift = tdcfm.load(tmp_path / "run", device=device).drift(0.0, [[0.0]])
        assert float(drift) == pytest.approx(1.0, abs=0.02)
    with pytest.raises(ValueError, match="cannot be used"):
        GridSolver(device="cuda:99")
