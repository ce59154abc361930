"""Stating problems: ends, shapes, costs, dynamics, and the errors for bad ones."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

import tdcfm
from tdcfm import Game, Problem, Relaxed, TerminalCost, from_snapshots
from tdcfm.density.population import Population
from tdcfm.geometry import Box, Disc, Quadric, SignedDistance
from tdcfm.interactions import (
    Congestion,
    DensityCost,
    Entropy,
    Interaction,
    Obstacle,
    Pairwise,
    StateCost,
)
from tdcfm.marginals import as_marginal
from tdcfm.sde import Brownian, Clock, LinearSchedule, SecondOrder, integrate
from tdcfm.support.randomness import seeded

HERE, THERE = tdcfm.gaussian([0, 0]), tdcfm.gaussian([8, 0])
SHAPES = [
    Disc([1, 0], 1.5),
    Box([-1, -2], [2, 0.5]),
    Quadric([[5, 1], [1, -1]], [0, 0], level=-0.36),
    Quadric([[4, 0], [0, 1]], [1, 1], level=3),
    SignedDistance(lambda x: x[:, 1] - 0.5),
    Disc([1, 0], 1.0) | Box([-3, -1], [-1, 1]),
    ~Disc([0, 0], 2.0),
]


def broken(t, x):
    return x[:, 0] * math.nan


@pytest.mark.parametrize("shape", SHAPES)
def test_a_distance_is_never_overstated_and_grows_along_the_normal(shape):
    x = 6 * torch.rand(3000, 2, dtype=torch.float64) - 3
    distance, normal = shape.distance_and_normal(x)
    assert torch.equal(distance, shape.distance(x))
    inside = distance < 0
    assert (torch.cdist(x[inside], x[~inside]) >= distance[inside].abs()[:, None] - 1e-9).all()
    near = distance.abs() < 0.05
    growth = (shape.distance(x + 1e-6 * normal) - distance)[near] / 1e-6
    assert float(growth.median()) == pytest.approx(1, abs=0.1)


def test_segments_touch_a_thin_wall_that_their_ends_miss():
    a, b = torch.tensor([[-1.0, 0.0], [-1.0, 1.2]]), torch.tensor([[1.3, 0.1], [1.0, 1.1]])
    assert Box([0, -1], [1e-4, 1]).touches(a, b).tolist() == [True, False]
    assert Box([0, -1], [1e-4, 1]).touches(a, b, clearance=0.2).tolist() == [True, True]


@pytest.mark.parametrize("clearance", [0.0, 0.3])
def test_the_formula_for_segments_and_discs_agrees_with_halving(clearance):
    a, b = 2 * torch.randn(2, 2000, 3, generator=torch.Generator().manual_seed(0)).double()
    b[:100] = a[:100]
    discs = Disc([1, 0, 0], 1.2) | Disc([-2, 1, 0], 0.7)
    exact, halved = (s.touches(a, b, clearance) for s in (discs, SignedDistance(discs.distance)))
    assert 0.1 < exact.double().mean() < 0.9
    assert (halved | ~exact).all()
    assert (halved & ~exact).sum() <= 10  # halving counts a last doubt as a touch


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: tdcfm.Problem(HERE, tdcfm.gaussian([0, 0, 0])), "dimension 2 and the target 3"),
        (lambda: tdcfm.Problem(HERE, np.array([[0, 1], [np.nan, 2]])), "target holds NaN"),
        (lambda: tdcfm.Problem(np.zeros(5), THERE), r"shape \(n, d\)"),
        (lambda: tdcfm.Problem(HERE, THERE, StateCost(lambda t, x: x)), "StateCost.*shape"),
        (
            lambda: tdcfm.Problem(HERE, THERE, Entropy() + StateCost(broken)),
            r"broken\) returned NaN",
        ),
        (lambda: tdcfm.Problem(HERE, THERE, Pairwise(lambda gap: gap)), "kernel of Pairwise"),
        (
            lambda: tdcfm.Problem(HERE, THERE, Obstacle(Disc([8, 0], 2))),
            "target lies inside a wall",
        ),
        (
            lambda: tdcfm.Problem(HERE, THERE, Obstacle(Disc([4, 0, 0], 1))),
            "obstacle has dimension",
        ),
        (lambda: tdcfm.Problem(HERE, THERE, Disc([4, 0], 1)), "wrap a shape in Obstacle"),
        (lambda: tdcfm.Problem(HERE, THERE, dynamics=Brownian(0.0)), "sigma must be positive"),
        (lambda: tdcfm.Problem(HERE, THERE, dynamics=Brownian(lambda t: 0.5 - t)), "sigma at t"),
        (lambda: tdcfm.Problem(HERE, THERE, dynamics=Brownian(1, broken)), "drift of Brownian"),
        (lambda: tdcfm.Problem(HERE, THERE, horizon=-1), "horizon must be positive"),
        (lambda: tdcfm.Problem(HERE, THERE, steps=10**9), "past the limit"),
        (lambda: tdcfm.gaussian([0, 0], covariance=[[1, 2], [2, 1]]), "positive-definite"),
        (lambda: tdcfm.FBSDESolver(loss=tdcfm.losses.IPF), "instance of Loss"),
        (lambda: tdcfm.FBSDESolver(device="abacus"), "cannot be used"),
        (lambda: tdcfm.solve(tdcfm.presets.gmm(), tdcfm.FBSDESolver(pairs=10**7)), "memory"),
    ],
)
def test_bad_input_is_named_before_training(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def moving(dynamics, interaction=None, target=THERE, **more):
    return Problem(HERE, target, interaction, dynamics, **more)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: moving(Brownian(lambda t, x: 1 + x)), "depends on x"),
        (lambda: moving(Brownian(lambda x: 1 + x[:, 0])), "depends on x"),
        (lambda: moving(SecondOrder(2, lambda x: x.norm(dim=1))), "depends on x"),
        (lambda: moving(Brownian(lambda t: t * torch.eye(2))), "matrix must be constant"),
        (lambda: moving(Brownian([1, 0])), r"cannot be reached.* along \(0, 1\)"),
        (lambda: moving(Brownian([[1], [1]])), r"cannot be reached.* along \(.*0.707, .*0.707\)"),
        (lambda: moving(SecondOrder(2, [1, 0])), "cannot be reached"),
        (lambda: moving(Brownian([0, 1], lambda t, x: x.flip(1) ** 3)), "must be linear in x"),
        (lambda: moving(Brownian(torch.eye(3))), "sigma has 3 rows and the ends 2"),
        (lambda: Brownian([1, -1]), "none negative"),
        (lambda: SecondOrder(2, torch.eye(4)), "sigma has 4 rows"),
        (lambda: SecondOrder(2, force=lambda x: -x), r"function of \(t, positions\)"),
        (lambda: moving(SecondOrder(2, force=lambda t, x: x[:, 0])), "force of SecondOrder"),
        (lambda: moving(SecondOrder(4)), "4 coordinates for positions alone, or 8"),
        (lambda: moving(SecondOrder(2), waypoints={0.5: [[0, 0, 0]]}), "0.5 has dimension 3"),
        (lambda: moving(SecondOrder(2), waypoints={-1: HERE}), "strictly between 0 and"),
        (lambda: moving(SecondOrder(2), StateCost(lambda t, x: x[:, 2])), "sees_velocities=True"),
        (
            lambda: moving(SecondOrder(2), target=TerminalCost(lambda x: x @ x.new_ones(2))),
            "TerminalCost gets 4 coordinates",
        ),
        (lambda: tdcfm.solve(moving(SecondOrder(2)), tdcfm.GridSolver()), "take the SecondOrder"),
        (lambda: TerminalCost(lambda t, x: x[:, 0]), "takes no time"),
        (lambda: TerminalCost(THERE), r"function of \(x\)"),
        (lambda: Problem(HERE, TerminalCost(lambda x: x)), "TerminalCost.*returned shape"),
        (lambda: Problem(HERE, TerminalCost(lambda x: x[:, 0] / 0)), "NaN or infinity"),
        (lambda: Problem(HERE, lambda x: x[:, 0]), "use tdcfm.TerminalCost"),
        (lambda: Problem(HERE, TerminalCost(lambda x: x[:, 0])).reversed(), "cannot be a source"),
        (lambda: Problem(HERE, THERE, waypoints={0.5: TerminalCost(abs)}), "is for the target"),
        (lambda: Problem(Relaxed(HERE, 1), THERE), "source cannot be Relaxed"),
        (lambda: Relaxed(THERE, 0), "weight must be positive"),
        (lambda: Relaxed([[1, 2]], 1), "bandwidth"),
        (lambda: Game([Problem(HERE, THERE)]), "maps names to problems"),
        (lambda: Game({"a": Problem(HERE, THERE, Congestion(of="A"))}), "reacts to 'A', which is"),
        (
            lambda: Game({"a": Problem(HERE, TerminalCost(lambda x, p: p.of("b").log_density(x)))}),
            "reacts to 'b', which is not in the game",
        ),
        (lambda: Game({"a": moving(Brownian()), "b": moving(Brownian(), horizon=2)}), "horizon"),
        (
            lambda: Game({"a": moving(Brownian(), Congestion(of="b")), "b": Problem([[0]], [[1]])}),
            "moves in 2 dimensions and reacts to 'b'",
        ),
        (lambda: tdcfm.solve(Problem(HERE, THERE, Congestion(of="b"))), "solve a tdcfm.Game"),
        (lambda: from_snapshots({0: HERE}), "two or more times"),
        (lambda: from_snapshots({0: HERE, 1: [[0.0], [1.0]]}), "t = 1 has 1 coordinates"),
        (lambda: from_snapshots({0: [[0, 0]], 1: THERE}), "give sigma"),
    ],
)
def test_bad_noise_free_ends_and_groups_are_named(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_with_momentum_costs_see_positions_unless_they_ask_for_more():
    def total(t, x):
        return x.sum(1)

    class Own(Interaction):
        def cost(self, t, x, population):
            return total(t, x)

    state, terms = (
        torch.tensor([[1.0, 2, 30, 40]]),
        (StateCost(total), StateCost(total, True), Own()),
    )
    costs = [moving(SecondOrder(2), term).field_cost(0.0, state, None).item() for term in terms]
    assert costs == [3, 73, 73]


def test_snapshots_give_one_problem_in_any_units_and_order():
    clouds = {t: torch.randn(300, 2).double() + t for t in (5, 2, 3)}
    plain = from_snapshots(clouds)
    scaled = from_snapshots({24 * t: 1000 * clouds[t] for t in sorted(clouds)})
    assert (plain.horizon, list(plain.waypoints), plain.dim) == (3, [1], 4)
    assert torch.equal(plain.source.points, clouds[2])
    assert scaled.dynamics.sigma == pytest.approx(plain.dynamics.sigma * 1000 / 24**1.5)
    assert from_snapshots({t: clouds[t] for t in (2, 3)}).dim == 2


def test_ends_agree_with_torchs_distributions():
    covariance, x = torch.tensor([[2.0, 0.6], [0.6, 0.5]]), torch.randn(9, 2)
    theirs = distributions.MultivariateNormal(torch.ones(2), covariance)
    ours = tdcfm.gaussian([1, 1], covariance=covariance)
    for end, tolerance in (
        (ours, 1e-4),
        (as_marginal(theirs), 1e-4),
        (as_marginal(ours.sample(8000)), 0.1),
    ):
        assert torch.allclose(end.log_prob(x), theirs.log_prob(x), rtol=tolerance, atol=tolerance)
        assert torch.allclose(end.sample(20_000).T.cov().float(), covariance, atol=0.08)
    box = as_marginal(distributions.Uniform(torch.zeros(2), 2 * torch.ones(2)))
    assert box.log_prob(torch.tensor([[1.0, 1], [3, 1]])).exp().tolist() == pytest.approx([0.25, 0])


@pytest.mark.parametrize("dim", [1, 2, 3, 6])
def test_crowd_costs_agree_with_their_definitions(dim):
    crowd, x = Population(torch.randn(4000, dim)), torch.randn(200, dim)
    direct = (2 / (1 + torch.cdist(x, crowd.particles) ** 2 / 1.5**2)).mean(1)
    assert (Congestion(1.5).cost(0.0, x, crowd) - direct).abs().mean() < 0.03
    exact = tdcfm.gaussian([0] * dim).log_prob(x)
    assert (Entropy().cost(0.0, x, crowd) - exact - 1).abs().mean() < 0.1
    total = 2 * DensityCost(torch.log) - Entropy()
    assert (total.cost(0.0, x, crowd) - exact + 1).abs().mean() < 0.1


def test_a_reversed_problem_runs_its_clock_backwards():
    dynamics = Brownian(LinearSchedule(1, 3), lambda t, x: t * x)
    problem = tdcfm.Problem(HERE, THERE, StateCost(lambda t, x: t + x[:, 0]), dynamics, horizon=2)
    back, x = problem.reversed(), torch.ones(1, 2)
    assert back.source is THERE and back.dynamics.noise(0.5) == pytest.approx(2.5)
    assert back.field_cost(0.5, x, None).item() == 2.5
    assert back.base_drift(0.5, x, None).tolist() == [[-1.5, -1.5]]
    assert back.reversed().base_drift(0.5, x, None).tolist() == [[0.5, 0.5]]


@given(st.integers(2, 120), st.floats(0.1, 50))
def test_the_integrator_is_a_plain_euler_loop(steps, horizon):
    clock, x = Clock.of(lambda t: 1 + t / horizon, horizon, steps), torch.ones(3, 2)
    with seeded(0):
        paths = integrate(lambda t, x: (t - x) / horizon, x, clock)
    with seeded(0):
        for t, variance in zip(clock.times, clock.variance, strict=False):
            x = x + (t - x) / horizon * clock.dt + torch.empty_like(x).normal_(std=variance**0.5)
    assert len(paths) == steps + 1 and torch.allclose(paths[-1], x, atol=1e-4)


def test_opinions_split_when_left_alone():
    x = tdcfm.presets.opinion(2).left_alone()
    along = x @ torch.linalg.eigh(x.T.cov()).eigenvectors[:, -1]
    assert (along.abs() < 0.5 * along.std()).double().mean() < 0.01
    assert 0.4 < (along > 0).double().mean() < 0.6
