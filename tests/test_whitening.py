"""Noise that differs between axes, solved in coordinates where it does not."""

import pytest
import torch

import tdcfm
from tdcfm import Game, GridSolver, Problem, Relaxed, TerminalCost, gaussian
from tdcfm.export import traceable_drift
from tdcfm.geometry import Box, Disc, Polygon
from tdcfm.interactions import Congestion, DensityCost, Obstacle, Pairwise
from tdcfm.sde import Brownian, LinearDrift, SecondOrder
from tdcfm.solvers.whitening import solve_whitened
from tdcfm.solvers.whitening.obstacles import mapped_obstacle
from tdcfm.solvers.whitening.parts import LinearMap

TILTED = torch.tensor([[1.0, 0.0], [0.5, 0.4]], dtype=torch.float64)
POINTS = torch.randn(40, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_every_field_under_a_matrix_and_a_quadratic_terminal_cost(tmp_path):
    goal, unit, noise = torch.tensor([2.0, -1.0]).double(), torch.eye(2).double(), TILTED @ TILTED.T
    cost = TerminalCost(lambda x: 2 * (x - goal).square().sum(1))
    problem = Problem(gaussian([0, 0], 0.3), cost, dynamics=Brownian(TILTED))
    tdcfm.solve(problem, GridSolver()).save(tmp_path / "run")
    solution = tdcfm.load(tmp_path / "run", problem)

    gain = noise / 2 @ (noise + unit / 4).inverse()  # of a Kalman filter that sees the goal
    covariance = 0.09 * (unit - gain) @ (unit - gain).T + (unit - gain) @ noise / 2
    x = gain @ goal + 0.8 * POINTS @ torch.linalg.cholesky(covariance).T
    drift = (goal - x) @ (noise / 2 + unit / 4).inverse() @ noise
    velocity = drift + (x - gain @ goal) @ covariance.inverse() @ noise / 2
    log_density = gaussian(gain @ goal, covariance=covariance).log_prob(x)
    close = {"atol": 0.03, "rtol": 0}
    torch.testing.assert_close(solution.drift(0.5, x), drift, **close)
    torch.testing.assert_close(solution.velocity(0.5, x), velocity, **close)
    torch.testing.assert_close(solution.log_density(0.5, x), log_density, **close)
    back = solution.reversed()
    torch.testing.assert_close(back.drift(0.5, x), drift - 2 * velocity, **close)
    torch.testing.assert_close(solution.value(0.5, x) + back.value(0.5, x), log_density, **close)
    starts = back.sample(3000, seed=0).x[-1].double()
    torch.testing.assert_close(starts.T.cov(), 0.09 * unit, atol=0.015, rtol=0)
    assert tdcfm.distance_from_exact(solution, solution, n=1000).kl < 0.03


def test_a_sigma_for_each_axis_gives_two_problems_on_a_line():
    def problem(start, goal, sigma):
        costs = Pairwise(lambda gap: 2 * gap.square().sum(-1)) + DensityCost(torch.log)
        ends = gaussian(start, 0.5), Relaxed(gaussian(goal, 0.4), 4)
        return Problem(*ends, costs, Brownian(sigma, LinearDrift(-0.5)), steps=50)

    plane = tdcfm.solve(problem([0, 1], [2, 0], [1.0, 0.6]), GridSolver(spacing=0.15))
    lines = [
        tdcfm.solve(problem([a], [b], s), GridSolver()) for a, b, s in ((0, 2, 1), (1, 0, 0.6))
    ]
    x = 0.4 * POINTS + torch.tensor([0.9, 0.5])
    parts = list(zip(lines, x.split(1, 1), strict=True))
    drift = torch.cat([line.drift(0.5, axis) for line, axis in parts], 1)
    torch.testing.assert_close(plane.drift(0.5, x), drift, atol=0.06, rtol=0)
    log_density = sum(line.log_density(0.5, axis) for line, axis in parts)
    torch.testing.assert_close(plane.population(0.5).log_density(x), log_density, atol=0.1, rtol=0)


@pytest.mark.parametrize("matrix", [TILTED, torch.tensor([1.0, 0.3]).double()])
@pytest.mark.parametrize(
    "shape", [~Box([-2, -1], [2, 1]), Polygon([(0, 0), (1, 0), (0, 1)]), Disc([0.5, 0], 0.7)]
)
def test_a_mapped_obstacle_covers_the_same_places(shape, matrix):
    back, given = LinearMap(matrix), Obstacle(shape, clearance=0.1, motion=lambda t: [t, 0])
    x = 1.5 * torch.randn(2000, 2, generator=torch.Generator().manual_seed(0)).double()
    mapped, z = mapped_obstacle(given, back), back.inverse(x)
    assert torch.equal(
        mapped.shape.contains(mapped.local(0.3, z)), shape.contains(given.local(0.3, x))
    )
    same = (mapped.distance(0.3, z) < 0) == (given.distance(0.3, x) < 0)
    assert same.double().mean() > 0.995  # a clearance rounds corners in other ways


def test_agents_keep_off_walls_and_a_tracer_gets_the_same_drift():
    walls = Obstacle(~Box([-3, -1.5], [3, 1.5]) | Disc([0, 0.2], 0.6), clearance=0.05)
    ends = gaussian([-2, 0], 0.2), gaussian([2, 0], 0.2)
    solution = tdcfm.solve(Problem(*ends, walls, Brownian(0.6 * TILTED), steps=150), GridSolver())
    x = solution.sample(1000, seed=0).x
    assert (walls.distance(0.0, x) < 0).any(0).double().mean() < 0.005
    torch.testing.assert_close(x[-1].mean(0), torch.tensor([2.0, 0.0]), atol=0.03, rtol=0)
    torch.testing.assert_close(x[-1].std(0), torch.tensor([0.2, 0.2]), atol=0.02, rtol=0)
    drift = traceable_drift(solution)(torch.tensor(0.5), x[75])
    assert drift.isclose(solution.drift(0.5, x[75]), 0.01, 0.01).double().mean() > 0.99


def test_any_solver_can_be_given_the_whitened_problem():
    sigma = torch.tensor([1.0, 0.2, 0.5])
    problem = Problem(gaussian([0] * 3, sigma), gaussian([2] * 3, sigma), dynamics=Brownian(sigma))
    solver = tdcfm.FBSDESolver(stages=0, warm_up=5, pairs=256, batch=64)
    x = solve_whitened(problem, lambda own: tdcfm.solve(own, solver)).sample(4000, seed=0).x
    torch.testing.assert_close(x[-1].mean(0), torch.full((3,), 2.0), atol=0.06, rtol=0)
    correlation = (x[0] * (x[-1] - 2)).mean(0) / sigma**2
    torch.testing.assert_close(correlation, torch.full((3,), (5**0.5 - 1) / 2), atol=0.08, rtol=0)


def test_what_no_mesh_holds_is_refused_by_name():
    ends = gaussian([0, 0]), gaussian([1, 0])
    sliding = Brownian([0.0, 1.0], LinearDrift([[0, 1], [0, 0]]))
    plain, line = Problem(*ends, Congestion(of="b")), Problem(gaussian([0]), gaussian([1]))
    cases = {
        "SecondOrder": Problem(*ends, dynamics=SecondOrder(1)),
        "rank 1": Problem(*ends, dynamics=sliding),
        "sigma of the group 'b'": Game({"a": plain, "b": Problem(*ends, None, Brownian(TILTED))}),
        "dimension of the group 'b'": Game({"a": Problem(*ends), "b": line}),
    }
    for words, problem in cases.items():
        with pytest.raises(ValueError, match=f"{words}.*FBSDESolver"):
            tdcfm.solve(problem, GridSolver())
