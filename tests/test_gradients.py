"""Solutions behave like torch: gradients against finite differences, and a time for each row."""

import math

import pytest
import torch

import tdcfm
from tdcfm import Relaxed, TerminalCost, gaussian
from tdcfm.geometry import Box, Disc, Polygon, Quadric, SignedDistance
from tdcfm.interactions import Congestion, DensityCost, Entropy, Obstacle, StateCost
from tdcfm.marginals import SquaredDistance
from tdcfm.sde import Brownian, LinearDrift, LinearSchedule, MeanField

FIELDS = ("drift", "velocity", "value", "log_density")
QUICK = {"stages": 0, "warm_up": 30, "pairs": 512, "batch": 128}


@pytest.fixture(scope="module")
def among_walls():
    post = Obstacle(SignedDistance(lambda x: x.norm(dim=1) - 0.5), motion=lambda t: [0, t / 2])
    costs = post + Obstacle(Disc([1, -0.5], 0.3), weight=1500)
    dynamics = Brownian(LinearSchedule(1.0, 0.6), lambda t, x: -t * x)
    problem = tdcfm.Problem(
        gaussian([-2, 0], 0.3), gaussian([2, 0], 0.3), costs, dynamics, steps=40
    )
    return tdcfm.solve(problem, tdcfm.FBSDESolver(**QUICK, dtype="float64"))


@pytest.fixture(scope="module")
def on_a_grid():
    return tdcfm.solve(tdcfm.Problem(gaussian([-1.0]), gaussian([1.0], 2.0)), tdcfm.GridSolver())


@pytest.mark.parametrize("name", FIELDS)
def test_a_neural_solution_s_fields_have_their_true_gradients(among_walls, name):
    x = among_walls.sample(6, seed=0, times=[0.5]).x[0].requires_grad_()
    for t in (0.5, torch.linspace(0.45, 0.55, 6)):
        field = getattr(among_walls, name)
        assert torch.autograd.gradcheck(lambda x, t=t, field=field: field(t, x), x, atol=1e-4)


@pytest.mark.parametrize("noise", [True, False])
def test_paths_have_their_true_gradient_in_the_starts(among_walls, noise):
    starts = among_walls.sample(4, seed=0, times=[0]).x[0].requires_grad_()

    def halfway(starts):
        return among_walls.sample(starts, noise, seed=1, times=[0.5]).x

    assert torch.autograd.gradcheck(halfway, starts, atol=1e-4, fast_mode=True)


def test_a_grid_solution_has_the_gradients_of_the_gaussian_bridge(on_a_grid):
    x = torch.tensor([[-1.0], [0.5]], requires_grad=True)
    variance = (1 + 4 + math.sqrt(1 + 4 * 4)) / 4
    (score,) = torch.autograd.grad(on_a_grid.log_density(0.5, x).sum(), x)
    assert torch.allclose(score, -x / variance, atol=0.02)
    (stretch,) = torch.autograd.grad(on_a_grid.sample(x, noise=False).x[-1].sum(), x)
    assert stretch.flatten().tolist() == pytest.approx([2, 2], rel=0.03)


@pytest.mark.parametrize("name", FIELDS)
def test_each_row_may_have_its_own_time(among_walls, on_a_grid, name):
    flock = MeanField(drift=lambda t, x, crowd: crowd.particles.mean(0) - x)
    crowded = tdcfm.Problem(gaussian([-1.0]), gaussian([1.0]), dynamics=flock, steps=8)
    crowded = tdcfm.solve(crowded, tdcfm.FBSDESolver(stages=0, warm_up=2, pairs=64))
    times = [0.5, 0.0, 0.63, 1.0, 0.5, 0.41]
    for solution in (among_walls, among_walls.reversed(), on_a_grid, crowded):
        x = solution.sample(6, seed=0, times=times).x.diagonal().T
        field = getattr(solution, name)
        each = torch.cat([field(t, point[None]) for t, point in zip(times, x, strict=True)])
        for t in (times, torch.tensor(times, dtype=torch.float64)[:, None]):
            assert torch.allclose(field(t, x), each, atol=1e-4)
    with pytest.raises(ValueError, match="one for each of the 6 points"):
        field(times[:2], x)
    with pytest.raises(ValueError, match=r"not at 1\.5"):
        field([*times[1:], 1.5], x)


def line(interaction=None, drift=None, **more):
    ends = gaussian([-1.0], 0.5), gaussian([1.5], 0.5)
    return tdcfm.Problem(*ends, interaction, Brownian(0.8, drift), steps=100, **more)


@pytest.mark.parametrize(
    ("state", "at", "step"),
    [
        (lambda w: line(StateCost(lambda t, x: w * x[:, 0] ** 2)), 3.0, 1.0),
        (lambda w: line(w * Congestion(0.5) / 2), 8.0, 2.0),
        (lambda w: line(6 * Congestion(w)), 0.6, 0.15),
        (lambda w: line(Entropy() * w).reversed(), 2.0, 1.0),
        (lambda w: line(DensityCost(lambda density: w * density**2)), 4.0, 2.0),
        (lambda w: line(drift=LinearDrift(w)), -1.0, 0.5),
        (
            lambda w: line(drift=lambda t, x: w * t + 0 * x, waypoints={0.4: gaussian([0], 0.5)}),
            1,
            1,
        ),
        (lambda w: line(Obstacle(Disc([0], 0.4), weight=w)), 6.0, 2.0),
        (lambda w: line(Obstacle(Disc([w], 0.5), weight=8)), -1.6, 0.1),
        (lambda w: line(8 * Obstacle(Box([-9], [w]), weight=1)), -0.5, 0.2),
        (lambda w: line(Obstacle(Quadric([[w]], [0]), weight=8)), 4.0, 1.0),
        (lambda w: line(Obstacle(Disc([-2], 1), weight=8, motion=lambda t: [w * t])), 1.0, 0.3),
    ],
)
def test_the_optimal_cost_has_the_gradient_of_its_finite_differences(state, at, step):
    def cost(w):
        return tdcfm.solve(state(w), tdcfm.GridSolver()).cost()

    w = torch.tensor(float(at), requires_grad=True)
    (gradient,) = torch.autograd.grad(cost(w), w)
    difference = float(cost(at + step) - cost(at - step)) / (2 * step)
    assert float(gradient) == pytest.approx(difference, rel=0.08)


def test_the_neural_solver_s_cost_and_gradient_are_those_of_the_closed_form():
    # A steady wind w only shortens the journey: the cost is (2.5 - w)^2 / (2 sigma^2) + a constant.
    w = torch.tensor(0.5, requires_grad=True)
    problem = line(drift=LinearDrift(offset=w))
    solution = tdcfm.solve(problem, tdcfm.FBSDESolver(**QUICK | {"pairs": 2048, "batch": 2048}))
    cost = solution.cost()
    cost.backward()
    assert float(w.grad) == pytest.approx(-2 / 0.8**2, rel=0.03)
    assert float(cost.detach()) == pytest.approx(solution.report().total_cost, rel=0.03)


def test_a_terminal_cost_counts_in_the_cost_and_has_a_gradient():
    # From x, the regulator pays w (x - goal)^2 / (1 + 2w) + log(1 + 2w) / 2.
    w, goal = (torch.tensor(value, requires_grad=True) for value in (1.5, 2.0))
    exact = w * (goal**2 + 0.25) / (1 + 2 * w) + (1 + 2 * w).log() / 2
    problem = tdcfm.Problem(gaussian([0], 0.5), TerminalCost(SquaredDistance([[goal]], w)))
    cost = tdcfm.solve(problem, tdcfm.GridSolver()).cost(16_000)
    found, expected = (torch.stack([c, *torch.autograd.grad(c, (w, goal))]) for c in (cost, exact))
    assert found.tolist() == pytest.approx(expected.tolist(), rel=0.04)


@pytest.mark.parametrize(
    "state",
    [
        lambda w: tdcfm.Problem(gaussian([0], 0.5), Relaxed(gaussian([3], 0.8), w)),
        lambda w: line(waypoints={0.5: Relaxed(gaussian([2], 0.6), w)}),
    ],
    ids=["target", "waypoint"],
)
def test_a_relaxed_end_counts_in_the_cost_and_has_a_gradient_in_its_weight(state):
    def cost(w):
        return tdcfm.solve(state(w), tdcfm.GridSolver()).cost()

    w = torch.tensor(1.0, requires_grad=True)
    (gradient,) = torch.autograd.grad(cost(w), w)
    assert float(gradient) == pytest.approx(float(cost(1.2) - cost(0.8)) / 0.4, rel=0.08)


def test_a_terminal_cost_can_be_learned_from_paths():
    def solved(goal):
        cost = TerminalCost(lambda x: 1.5 * (x[:, 0] - goal) ** 2)
        return tdcfm.solve(tdcfm.Problem(gaussian([0], 0.5), cost), tdcfm.GridSolver())

    observed, guess = solved(2.0).sample(4000, seed=1), torch.tensor(3.0, requires_grad=True)
    solution = solved(guess)
    (tdcfm.action(solution.problem, observed) - solution.cost()).backward()
    # The regret is the KL between ends whose means differ by 3/4 (guess - 2), of variance 1/4.
    assert float(guess.grad) == pytest.approx(4 * 0.75**2, rel=0.05)


def test_observed_paths_are_least_surprising_to_the_problem_that_they_solve():
    def stated(wind, crowding):
        return line(crowding * Congestion(0.5), lambda t, x: -wind * x)

    observed = tdcfm.solve(stated(2.0, 6.0), tdcfm.GridSolver()).sample(4000, seed=1)
    for guess, signs in (([1.0, 6.0], [-1, 0]), ([3.0, 6.0], [1, 0]), ([2.0, 1.0], [0, -1])):
        guess = torch.tensor(guess, requires_grad=True)
        solution = tdcfm.solve(stated(*guess), tdcfm.GridSolver())
        (tdcfm.action(solution.problem, observed) - solution.cost()).backward()
        assert guess.grad @ torch.tensor(signs).float() > 0.01


def test_a_gradient_that_cannot_be_had_is_refused():
    place = torch.tensor([9.0], requires_grad=True)
    solution = tdcfm.solve(line(Obstacle(Disc(place, 0.5))), tdcfm.GridSolver())
    with pytest.raises(ValueError, match="no gradient in a wall"):
        solution.cost()
    with torch.no_grad():
        assert solution.cost().isfinite()
    with pytest.raises(ValueError, match="cannot carry gradients"):
        Polygon([(0, 0), (place[0], 0), (0, 1)])
