"""Free ends and games on the grid, against closed forms."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, minimize
from scipy.special import ndtr

import tdcfm
from tdcfm import Game, GridSolver, Problem, Relaxed, TerminalCost, gaussian
from tdcfm.geometry import Box
from tdcfm.interactions import Congestion, Obstacle, Pairwise, StateCost
from tdcfm.sde import Brownian, LinearDrift, MeanField


def solve(problem, **settings):
    return tdcfm.solve(problem, GridSolver(**settings))


def moments(solution, t):
    """The mean and the deviation on a line, from the solution's own density."""
    rough = solution.sample(200, seed=0, times=[t]).x
    x = (rough.mean() + 7 * rough.std() * torch.linspace(-1, 1, 1001))[:, None]
    shares = solution.log_density(t, x).softmax(0)
    mean = float(shares @ x[:, 0])
    return mean, math.sqrt(shares @ (x[:, 0] - mean) ** 2)


def bridge_cost(start, end, noise):
    """The least effort between two Gaussians on a line, each a mean and a deviation."""
    a, b = start[1] ** 2, end[1] ** 2
    covariance = (math.sqrt(noise**2 + 4 * a * b) - noise) / 2
    spread = (a + b - 2 * covariance + (end[0] - start[0]) ** 2) / noise
    return (spread - 1 - math.log((b - covariance**2 / a) / noise)) / 2


def divergence(law, wanted):
    return (law[1] ** 2 + (law[0] - wanted[0]) ** 2) / (2 * wanted[1] ** 2) - math.log(law[1])


def least(cost, count):
    """The means and deviations of `count` Gaussians that minimise `cost`."""

    def laws(v):
        return [(mean, math.exp(log)) for mean, log in v.reshape(-1, 2)]

    return laws(minimize(lambda v: cost(*laws(v)), np.zeros(2 * count)).x)


@pytest.mark.parametrize(("weight", "goal"), [(0.1, 4), (5, 4), (1000, 4), (0.02, 40)])
def test_a_relaxed_target(weight, goal):
    start, wanted = (0, 0.5), (goal, 0.4)
    (end,) = least(lambda end: bridge_cost(start, end, 1) + weight * divergence(end, wanted), 1)
    solution = solve(Problem(gaussian([0], 0.5), Relaxed(gaussian([goal], 0.4), weight)))
    assert moments(solution, 1.0) == pytest.approx(end, abs=0.01)
    drawn = solution.reversed().sample(4000, seed=0).x
    assert (drawn[0].mean(), drawn[0].std()) == pytest.approx(end, abs=0.02)
    assert (drawn[-1].mean(), drawn[-1].std()) == pytest.approx(start, abs=0.03)


@pytest.mark.parametrize("last", ["hard", "relaxed", "cost"])
def test_relaxed_waypoints_tie_the_legs_together(last):
    def cost(first, second, end):
        end = (1, 0.5) if last == "hard" else end
        legs = bridge_cost((0, 0.5), first, 0.5) + bridge_cost(first, second, 1)
        paid = 2 * divergence(first, (3, 0.6)) + 0.3 * divergence(second, (-2, 0.4))
        paid += 3 * divergence(end, (1, 0.5)) if last == "relaxed" else 0
        paid += 2 * (end[1] ** 2 + (end[0] - 1) ** 2) if last == "cost" else 0
        return legs + bridge_cost(second, end, 0.5) + paid

    target = {
        "hard": gaussian([1], 0.5),
        "relaxed": Relaxed(gaussian([1], 0.5), 3),
        "cost": TerminalCost(lambda x: 2 * (x[:, 0] - 1) ** 2),
    }[last]
    waypoints = {0.5: Relaxed(gaussian([3], 0.6), 2), 1.5: Relaxed(gaussian([-2], 0.4), 0.3)}
    solution = solve(Problem(gaussian([0], 0.5), target, horizon=2, waypoints=waypoints))
    x = solution.sample(4000, seed=0, times=[0.5, 1.5]).x
    for t, drawn, law in zip(waypoints, x, least(cost, 3), strict=False):
        assert moments(solution, t) == pytest.approx(law, abs=0.015)
        assert (drawn.mean(), drawn.std()) == pytest.approx(law, abs=0.04)


@pytest.mark.parametrize(("dim", "goal", "pull"), [(1, 3, 0), (1, 60, 0), (1, 3, 1.5), (2, 3, 0)])
def test_a_quadratic_terminal_cost_gives_the_regulator(dim, goal, pull):
    cost = TerminalCost(lambda x: 2 * (x - goal).square().sum(1))
    dynamics = Brownian(drift=LinearDrift(-pull) if pull else None)
    solution = solve(Problem(gaussian([0] * dim, 0.5), cost, dynamics=dynamics))
    x = solution.sample(50, seed=0, times=[0.5]).x[0]
    decay, noise = math.exp(-pull / 2), (1 - math.exp(-pull)) / (2 * pull) if pull else 0.5
    expected = -pull * x + decay * (goal - decay * x) / (noise + 1 / 4)
    torch.testing.assert_close(solution.drift(0.5, x), expected, atol=0.05, rtol=0.002)


def test_a_terminal_cost_that_reads_the_crowd_can_state_a_relaxed_target():
    wanted = gaussian([4], 0.4)
    cost = TerminalCost(lambda x, crowd: 3 * (crowd.log_density(x) - wanted.log_prob(x)))
    (end,) = least(lambda end: bridge_cost((0, 0.5), end, 1) + 3 * divergence(end, (4, 0.4)), 1)
    assert moments(solve(Problem(gaussian([0], 0.5), cost)), 1.0) == pytest.approx(end, abs=0.01)


def test_far_exits_are_found_and_shared_as_the_noise_has_it():
    exits = (-12.6, -12.0), (12.05, 12.5)

    def cost(x):
        return 300.0 * ~sum((low < x[:, 0]) & (x[:, 0] < high) for low, high in exits).bool()

    problem = Problem(torch.zeros(1, 1), TerminalCost(cost))
    left, right = (ndtr(-min(map(abs, each))) - ndtr(-max(map(abs, each))) for each in exits)
    exact = solve(problem, margin=0).marginals[-1].sample(4000)
    assert float((exact < 0).double().mean()) == pytest.approx(left / (left + right), abs=0.03)
    # Euler's steps favour the likelier exit while agents choose, by less as they shrink.
    for steps, within in ((None, 0.1), (1600, 0.04)):
        ends = solve(problem.changed(steps=steps)).sample(2000, seed=0, times=[1]).x[0]
        assert float((ends < 0).double().mean()) == pytest.approx(left / (left + right), abs=within)
        assert float(cost(ends).mean()) < 1


def test_a_running_cost_may_carry_a_free_end_far_away():
    slope = StateCost(lambda t, x: -40 * x[:, 0])
    solution = solve(Problem(gaussian([0], 0.5), TerminalCost(lambda x: 0 * x[:, 0]), slope))
    assert moments(solution, 1.0) == pytest.approx((20, math.sqrt(1.25)), abs=0.05)


def test_an_evacuation_takes_the_exit_that_is_nearest_on_foot(tmp_path):
    """The exit behind the wall is nearer as the crow flies."""
    walls = ~Box([0, 0], [8, 4]) | Box([1.5, 0], [1.7, 3])
    exits = Box([0, 0], [1.5, 1]) | Box([5.5, 0], [8, 1])
    cost = TerminalCost(lambda x: 60.0 * ~exits.contains(x))
    problem = Problem(gaussian([2.7, 0.8], 0.15), cost, Obstacle(walls), Brownian(0.4), horizon=3)
    solution = solve(problem, spacing=0.07)
    x = solution.sample(300, seed=0).x
    assert (exits.contains(x[-1]) & (x[-1, :, 0] > 5)).double().mean() > 0.98
    assert not walls.contains(x).any()
    solution.save(tmp_path / "run")
    loaded = tdcfm.load(tmp_path / "run", problem)
    for t, crowd in zip(solution.clock.times[::97], x[::97], strict=True):
        assert torch.equal(loaded.drift(t, crowd), solution.drift(t, crowd))


def attraction(other, weight=1.0):
    return weight * Pairwise(lambda gap: gap.square().sum(-1), of=other)


def test_two_groups_that_attract_each_other():
    """The gap between the means obeys d'' = 2 (a + b) d, and each deviation its own equation."""
    game = Game(
        {
            "a": Problem(gaussian([2], 0.5), gaussian([3], 0.5), attraction("b", 3)),
            "b": Problem(gaussian([-2], 0.4), gaussian([-1], 0.6), attraction("a", 1), steps=70),
        }
    )
    found = solve(game)
    closed = 4 - 4 / math.cosh(math.sqrt(8) / 2)
    assert moments(found["a"], 0.5)[0] == pytest.approx(2.5 - 0.75 * closed, abs=0.02)
    assert moments(found["b"], 0.5)[0] == pytest.approx(-1.5 + 0.25 * closed, abs=0.02)


def test_groups_react_in_drifts_and_terminal_costs_and_across_waypoints(tmp_path):
    def chase(t, x, population):
        return 2 * (population.of("lead").particles.mean(0) - x)

    def meet(x, population):
        return 2 * (x - population.of("dog").particles.mean(0)).square().sum(1)

    start, idle = gaussian([0], 0.5), TerminalCost(lambda x: 0 * x[:, 0])
    game = Game(
        {
            "lead": Problem(start, gaussian([3], 0.5), waypoints={0.4: gaussian([1.2], 0.5)}),
            "dog": Problem(start, idle, dynamics=MeanField(drift=chase)),
            "owner": Problem(gaussian([-3], 0.5), TerminalCost(meet)),
        }
    )
    found = solve(game)
    dog = 3 - 1.5 * (1 - math.exp(-2))  # m' = 2 (3t - m)
    assert moments(found["dog"], 1.0)[0] == pytest.approx(dog, abs=0.03)
    assert moments(found["owner"], 1.0)[0] == pytest.approx((4 * dog - 3) / 5, abs=0.03)
    found.save(tmp_path / "run")
    ends = tdcfm.load(tmp_path / "run", game)["dog"].sample(4000, seed=0).x[-1]
    assert float(ends.mean()) == pytest.approx(dog, abs=0.05)


def test_two_crowds_in_a_corridor_keep_to_their_own_sides():
    def crowd(x, y, other):
        costs = Obstacle(~Box([-4, -1.5], [4, 1.5])) + 15 * Congestion(0.5, of=other)
        return Problem(gaussian([-x, y], 0.3), gaussian([x, y], 0.3), costs, Brownian(0.7), 2)

    found = solve(
        Game({"east": crowd(2.5, -0.1, "west"), "west": crowd(-2.5, 0.1, "east")}), spacing=0.12
    )
    for name, sign in (("east", 1), ("west", -1)):
        middle, end = found[name].sample(1000, seed=0, times=[1, 2]).x.mean(1)
        assert sign * middle[1] < -0.3
        torch.testing.assert_close(sign * end, torch.tensor([2.5, -0.1]), atol=0.05, rtol=0)


@pytest.mark.parametrize("free", ["cost", "relaxed", "game"])
def test_distance_from_exact_prices_a_wrong_end(free):
    """Moving the goal by 1 changes the drift by a known amount, which gives Girsanov's KL."""

    def problem(goal):
        start, cost = torch.zeros(1, 1), TerminalCost(lambda x: 2 * (x[:, 0] - goal) ** 2)
        if free == "game":
            near = TerminalCost(
                lambda x, crowd: 2 * (x - crowd.of("b").particles.mean())[:, 0] ** 2
            )
            return Game({"a": Problem(start, near), "b": Problem(start, gaussian([goal], 0.5))})
        return Problem(start, cost if free == "cost" else Relaxed(gaussian([goal], 0.5), 3))

    right, wrong = (solve(problem(goal)) for goal in (2, 3))
    right, wrong = (right["a"], wrong["a"]) if free == "game" else (right, wrong)
    assert abs(tdcfm.distance_from_exact(right, n=4000).kl) < 0.03
    posed = replace(wrong, problem=right.problem)
    shift, variance = (12 / 13, 4 / 13) if free == "relaxed" else (4 / 5, 1 / 5)
    found = tdcfm.distance_from_exact(posed, right, n=4000).kl
    assert found == pytest.approx(shift**2 / (2 * variance), abs=0.1)


def test_congestion_sends_some_to_an_exit_that_nobody_would_take_alone():
    def cost(x, population):
        near, far = (x[:, 0] - 3).abs() < 0.5, (x[:, 0] + 7).abs() < 0.5
        share = ((population.particles[:, 0] - 3).abs() < 1).double().mean()
        return 200.0 * ~(near | far) + 30 * share * near

    found = solve(Problem(torch.zeros(1, 1), TerminalCost(cost))).marginals[-1].sample(4000)
    odds = math.log((ndtr(-2.5) - ndtr(-3.5)) / (ndtr(-6.5) - ndtr(-7.5)))
    share = brentq(lambda p: odds - 30 * p - math.log(p / (1 - p)), 0.01, 0.99)
    assert float((found > 0).double().mean()) == pytest.approx(share, abs=0.02)


def test_free_ends_that_have_no_answer_are_refused():
    with pytest.raises(ValueError, match="without bound"):
        solve(Problem(gaussian([0]), TerminalCost(lambda x: -(x[:, 0] ** 2))))
    sealed = Relaxed(tdcfm.uniform(Box([3], [4])), 2)
    with pytest.raises(ValueError, match="walls cut the source off"):
        solve(Problem(gaussian([0], 0.2), sealed, Obstacle(Box([2], [2.5]))))
