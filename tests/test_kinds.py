"""Matrix noise, momentum, free ends and games by the neural solver, against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from linear_quadratic import transitions
from test_grid_coupled import attraction, bridge_cost, divergence, least

import tdcfm
from tdcfm import Game, Problem, Relaxed, TerminalCost, gaussian
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle
from tdcfm.interpolants import TrajectoryOptimised
from tdcfm.sde import Brownian, LinearDrift, SecondOrder
from tdcfm.solution.equilibrium import Equilibrium
from tdcfm.solvers.legs import joined_legs

SIZES = {"stages": 0, "warm_up": 30, "pairs": 2048, "batch": 256}
START, GRID = gaussian([0], 0.5), tdcfm.GridSolver()
TURN, SLANT = [[-0.3, -2], [2, 0.2]], [[1, 0.4], [0, 0.5]]
LINEAR = {
    "each axis": (np.zeros((2, 2)), np.diag([1, 0.4]), Brownian([1, 0.4])),
    "turning": (TURN, SLANT, Brownian(SLANT, LinearDrift(TURN))),
    "rank one": (TURN, [[1], [0.5]], Brownian([[1], [0.5]], LinearDrift(TURN))),
    "momentum": ([[0, 1], [0, -0.5]], [[0], [2]], SecondOrder(1, 2.0, drag=0.5)),
}


def solve(problem, effort=0.25, **sizes):
    interpolant = TrajectoryOptimised(effort)
    return tdcfm.solve(problem, tdcfm.FBSDESolver(interpolant=interpolant, **SIZES | sizes))


def moments(solution, times):
    x = solution.sample(4000, seed=0, times=times).x[..., 0]
    return list(zip(x.mean(1).tolist(), x.std(1).tolist(), strict=True))


@pytest.mark.parametrize(
    ("kind", "end"),
    [
        ("each axis", "law"),
        ("turning", "cost"),
        ("rank one", "law"),
        ("momentum", "law"),
        ("momentum", "positions"),
        ("momentum", "cost"),
    ],
)
def test_linear_dynamics_give_the_regulator(kind, end):
    """Its cost |C x - goal|² / 2 width² is given as it is, or by the law that it leads to."""
    (matrix, noise, dynamics), steps, seen = LINEAR[kind], 100, 1 if end == "positions" else 2
    carry, spread = transitions(matrix, noise, np.linspace(0, 1, steps + 1))
    carry, spread, noise = carry[:, :seen], spread[:, :seen, :seen], torch.tensor(noise).double()
    goal, blur = torch.tensor([2.0, -1])[:seen].double(), 0.6**2 * torch.eye(seen)
    kept = blur.double() @ (spread[-1] + blur).inverse()
    covariance = 0.5**2 * kept @ carry[-1] @ carry[-1].T @ kept.T + kept @ spread[-1]
    target = gaussian(goal - kept @ goal, covariance=(covariance + covariance.T) / 2)
    if end == "cost":
        target = TerminalCost(lambda x: (x - goal.to(x)).square().sum(1) / (2 * 0.6**2))
    solution = solve(Problem(gaussian([0, 0], 0.5), target, None, dynamics, steps=steps))
    nats = torch.zeros(2)

    def observe(k, x, drift, _):
        x, left = x.double(), steps - k
        exact = (goal - x @ carry[left].T) @ (spread[left] + blur).inverse() @ carry[left] @ noise
        own = (drift - x @ torch.tensor(matrix).to(x).T) @ noise.pinverse().T
        nats.add_(torch.stack([own - exact, exact]).square().sum(2).mean(1) / (2 * steps))

    solution.sample(500, seed=0, times=[1], observe=observe)
    assert nats[0] < 0.06 and nats[1] > 1.5


def test_snapshots_are_joined_by_a_natural_spline():
    """Straight legs would have the crowd at 1, not 11/8, halfway to the second snapshot."""
    clouds = {day: place + 0.3 * torch.randn(1000, 1) for day, place in ((3, 0), (4, 2), (5, 0))}
    solution = solve(replace(tdcfm.from_snapshots(clouds, sigma=1.0), steps=200))
    means, spreads = zip(*moments(solution, [0.5, 1, 1.5, 2]), strict=True)
    assert means == pytest.approx([1.375, 2, 1.375, 0], abs=0.05)
    assert spreads[1::2] == pytest.approx([0.3, 0.3], rel=0.1)
    assert solution.sample([[0.0]] * 200, seed=0).x[0, :, 1].mean() == pytest.approx(3, abs=0.2)


def test_bodies_go_from_rest_to_rest_round_a_disc():
    ends = (gaussian([x, 0, 0, 0], 0.3) for x in (-2.5, 2.5))
    problem = Problem(*ends, Obstacle(Disc([0, 0], 0.8)), SecondOrder(2), horizon=3.0, steps=150)
    solution = solve(problem, warm_up=60, pairs=1024)
    back = solution.reversed().sample(50, noise=False, seed=0).x
    assert back.abs().max() < 6 and back[-1, :, 0].mean() == pytest.approx(-2.5, abs=0.3)
    x = solution.sample(1000, seed=0).x
    assert x[..., :2].norm(dim=2).min() > 0.8
    assert x[-1].mean(0).tolist() == pytest.approx([2.5, 0, 0, 0], abs=0.1)
    assert x[-1].std(0).tolist() == pytest.approx([0.3] * 4, rel=0.2)


def test_bodies_with_momentum_meet_every_mode_of_a_row():
    def row(count, reach):
        return torch.stack([torch.linspace(-reach, reach, count), torch.full((count,), 2.0)], 1)

    modes = row(3, 2) - 1, row(6, 3).flip(1)
    ends = (tdcfm.mixture([gaussian(mode, 0.15) for mode in each]) for each in modes)
    solution = solve(Problem(*ends, None, SecondOrder(2, 1.5), steps=200))
    x = solution.sample(4000, seed=0, times=[1]).x[0, :, :2]
    spread = (torch.cdist(x, modes[1]).amin(1).square().mean() / 2).sqrt()
    assert spread == pytest.approx(0.15, rel=0.1)


def test_bodies_with_momentum_pass_through_points():
    stops, goals = torch.tensor([[1.0], [2], [3]]), torch.tensor([[4.0], [6]])
    problem = Problem(gaussian([0, 0], 0.4), goals, None, SecondOrder(1), 2.0, waypoints={1: stops})
    solution = solve(problem)
    for x, points in zip(solution.sample(600, seed=0, times=[1, 2]).x, (stops, goals), strict=True):
        away, nearest = (x[:, :1] - points.T).abs().min(1)
        assert away.max() < 0.02
        assert (nearest.bincount() / 600).tolist() == pytest.approx(
            [1 / len(points)] * len(points), abs=0.08
        )
    assert solution.report(n=512).converged


def test_a_terminal_cost_with_no_floor_is_refused_unless_walls_give_it_one():
    cost = TerminalCost(lambda x: -x.square().sum(1))
    with pytest.raises(ValueError, match="without bound"):
        solve(Problem(START, cost))
    penned = Problem(gaussian([0], 0.1), cost, Obstacle(~Box([-1], [1])), steps=50)
    assert solve(penned, effort=0.05, pairs=256).sample(100, seed=0).x.abs().max() < 1


def test_a_relaxed_waypoint_and_a_relaxed_target():
    def cost(stop, end):
        legs = bridge_cost((0, 0.5), stop, 0.5) + bridge_cost(stop, end, 0.5)
        return legs + divergence(stop, (3, 0.6)) + 2 * divergence(end, (0, 0.8))

    stop, end = Relaxed(gaussian([3], 0.6), 1), Relaxed(gaussian([0], 0.8), 2)
    solution = solve(Problem(START, end, waypoints={0.5: stop}), effort=0.4)
    laws = least(cost, 2)
    assert np.allclose(moments(solution, [0.5, 1]), laws, atol=0.05)
    constants = math.log(0.6) + 2 * math.log(0.8) - 1.5  # which `divergence` leaves out
    assert float(solution.cost()) == pytest.approx(cost(*laws) + constants, rel=0.03)


def test_a_terminal_cost_that_reads_the_crowd():
    """Agents go 4/5 of the way to 3 - m, where m is their own final mean."""
    cost = TerminalCost(lambda x, crowd: 2 * (x[:, 0] - 3 + crowd.particles.mean()) ** 2)
    ((mean, spread),) = moments(solve(Problem(START, cost), effort=0.4), [1])
    assert (mean, spread) == pytest.approx((4 / 3, math.sqrt(0.2 + 0.01)), abs=0.04)


def two_groups(upper, lower):
    ends = {"upper": gaussian([2], 0.5), "lower": gaussian([-2], 0.5)}
    pulls = {"upper": attraction("lower", upper), "lower": attraction("upper", lower)}
    return Game({name: Problem(end, end, pulls[name], steps=40) for name, end in ends.items()})


def test_two_groups_that_attract_each_other():
    found, closed = solve(two_groups(3, 1), effort=0.5), 4 - 4 / math.cosh(math.sqrt(8) / 2)
    means = [moments(each, [0.5])[0][0] for each in found.values()]
    assert means == pytest.approx([2 - 0.75 * closed, -2 + 0.25 * closed], abs=0.07)
    assert found.report(n=1024).converged


@pytest.mark.parametrize(
    ("end", "nats"),
    [
        (lambda goal: TerminalCost(lambda x: 2 * (x[:, 0] - goal) ** 2), 1.6),
        (lambda goal: Relaxed(gaussian([goal], 0.5), 3), 1.4),
    ],
    ids=["cost", "relaxed"],
)
def test_the_report_sees_a_wrong_free_end(end, nats):
    """The answer for another goal, whose drift is off by a known amount."""
    solution = tdcfm.solve(Problem(gaussian([0], 0.1), end(1)), GRID)
    right = solution.report(n=2048)
    wrong = replace(solution, problem=replace(solution.problem, target=end(2))).report(n=2048)
    assert right.converged and right.gap < 0.1
    assert not wrong.converged and nats / 2 < wrong.gap < 2 * nats


@pytest.mark.parametrize("target", [START, Relaxed(START, 3)], ids=["pinned", "free"])
def test_the_report_names_a_missed_waypoint(target):
    solution = tdcfm.solve(Problem(START, target, waypoints={0.5: gaussian([1], 0.5)}), GRID)
    assert solution.report(n=1024).converged
    asked = replace(solution.problem, waypoints={0.5: gaussian([1.4], 0.5)})
    first, second = solution.legs
    first = replace(first, problem=replace(first.problem, target=asked.waypoints[0.5]))
    (reason,) = joined_legs(asked, [first, second]).report(n=1024).reasons
    assert "missed" in reason and "waypoint at t = 0.5" in reason


def test_the_report_names_the_group_that_is_off_its_best_response():
    found = tdcfm.solve(two_groups(0.01, 1), GRID)
    report = Equilibrium.of(two_groups(3, 1), found, seed=0).report(n=1024)
    assert report["lower"].converged and not report.converged
    assert all(reason.startswith("upper: ") for reason in report.reasons)
