"""The neural solver against answers that are known by another route.

The first guess alone would pass these tests, so it is spoiled, and only training can mend it.
"""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from linear_quadratic import moments

import tdcfm
from tdcfm.couplings import Entropic, Independent
from tdcfm.interactions import Entropy, Pairwise, StateCost
from tdcfm.interpolants import BrownianBridge, Linear, TrajectoryOptimised
from tdcfm.losses import IPF, TD
from tdcfm.nets import GuidedNet, PlainNet
from tdcfm.sde import Brownian, CosineSchedule, LinearDrift, MeanField

START, END, TIMES = (-2.0, 0.25), (3.0, 1.0), [0.0, 0.25, 0.5, 0.75, 1.0]


def misguided(frame):
    wrong = {"means": 0.6 * frame.means, "variances": 2 * frame.variances}
    return GuidedNet(replace(frame, **wrong, active=torch.arange(frame.dim), bridge=None))


SMALL = {"net": misguided, "pairs": 4096, "warm_up": 150, "updates": 40, "stages": 1, "batch": 512}


def on_a_line(interaction=None, dynamics=None, steps=50):
    ends = (tdcfm.gaussian([mean], std=variance**0.5) for mean, variance in (START, END))
    return tdcfm.Problem(*ends, interaction, dynamics or Brownian(), steps=steps)


def assert_matches(solution, tolerance=0.08, **terms):
    mean, variance, covariance = moments(START, END, TIMES, **terms)
    x = solution.sample(8000, seed=0, times=TIMES).x[..., 0]
    assert x.mean(1).tolist() == pytest.approx(mean, abs=tolerance)
    assert x.var(1).tolist() == pytest.approx(variance, rel=1.5 * tolerance)
    assert float(x[[0, -1]].cov()[0, 1]) == pytest.approx(covariance, abs=tolerance / 2)
    return mean, variance


def test_the_reference_agrees_with_the_formula_for_brownian_motion():
    assert moments(START, END, TIMES)[2] == pytest.approx((math.sqrt(1 + 4 * 0.25) - 1) / 2, 1e-4)


CASES = {
    "free": (None, None, {}),
    "linear drift": (None, Brownian(1.0, LinearDrift(-2.0)), {"pull": 2.0}),
    "schedule": (None, Brownian(CosineSchedule(0.4, 2.0)), {"sigma": CosineSchedule(0.4, 2.0)}),
    "quadratic cost": (StateCost(lambda t, x: 4 * x[:, 0] ** 2), None, {"spring": 8.0}),
    "entropy": (4 * Entropy(), None, {"entropy": 4.0}),
    "strong entropy": (30 * Entropy(), None, {"entropy": 30.0}),
    "all at once": (
        2 * Entropy() + StateCost(lambda t, x: x[:, 0] ** 2),
        Brownian(lambda t: 1.5 - t, lambda t, x: -x),
        {"entropy": 2.0, "spring": 2.0, "pull": 1.0, "sigma": lambda t: 1.5 - t},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_gaussian_bridges(case):
    interaction, dynamics, terms = CASES[case]
    solver = tdcfm.FBSDESolver(
        **SMALL | {"stages": 3 if case in ("all at once", "strong entropy") else 1}
    )
    solution = tdcfm.solve(on_a_line(interaction, dynamics), solver)
    mean, variance = assert_matches(solution, 0.12 if "strong" in case else 0.08, **terms)
    for each, noise in ((solution.reversed(), True), (solution, False)):
        halfway = each.sample(3000, noise, seed=0, times=[0.5]).x
        assert float(halfway.mean()) == pytest.approx(mean[2], abs=0.12)
        assert float(halfway.var()) == pytest.approx(variance[2], rel=0.18)
    exact = torch.distributions.Normal(mean[2], variance[2] ** 0.5)
    x = exact.sample((500, 1))
    assert (solution.log_density(0.5, x) - exact.log_prob(x[:, 0])).abs().mean() < 0.15
    assert solution.report(n=2048).converged


def test_with_training_switched_off_the_answer_is_wrong_and_says_so():
    solution = tdcfm.solve(on_a_line(), tdcfm.FBSDESolver(**SMALL, learning_rate=1e-12))
    with pytest.raises(AssertionError):
        assert_matches(solution, tolerance=0.25)
    assert not solution.report().converged


@pytest.mark.parametrize(
    ("interaction", "dynamics", "terms", "middle"),
    [
        (4 * Pairwise(lambda gap: gap[:, 0] ** 2), None, {"spring": 8.0}, 0.5),
        # Each agent takes the crowd's mean as given, so all put off their effort: m' ~ exp(2 t).
        (
            None,
            MeanField(drift=lambda t, x, crowd: 2 * (crowd.particles.mean(0) - x)),
            {"pull": 2.0},
            5 / (math.e + 1) - 2,
        ),
    ],
)
def test_a_pull_towards_the_crowd(interaction, dynamics, terms, middle):
    solution = tdcfm.solve(on_a_line(interaction, dynamics), tdcfm.FBSDESolver(**SMALL))
    x = solution.sample(8000, seed=0, times=TIMES).x[..., 0]
    assert x.var(1).tolist() == pytest.approx(moments(START, END, TIMES, **terms)[1], rel=0.12)
    assert float(x[2].mean()) == pytest.approx(middle, abs=0.1)


@pytest.mark.parametrize("coupling", [Independent(), Entropic()])
def test_other_couplings_and_the_brownian_bridge(coupling):
    solver = tdcfm.FBSDESolver(interpolant=BrownianBridge(), coupling=coupling, rounds=2, **SMALL)
    assert_matches(tdcfm.solve(on_a_line(), solver))


def test_many_dimensions():
    problem = tdcfm.Problem(tdcfm.gaussian([-0.1] * 8), tdcfm.gaussian([0.1] * 8))
    solver = tdcfm.FBSDESolver(**SMALL | {"stages": 3, "pairs": 2048})
    x = tdcfm.solve(problem, solver).sample(10_000, seed=0, times=[0, 1]).x
    x = x - x.mean(1, keepdim=True)
    assert float(x[1].square().mean()) == pytest.approx(1, rel=0.025)
    assert float((x[0] * x[1]).mean()) == pytest.approx((5**0.5 - 1) / 2, rel=0.025)


@pytest.mark.parametrize("actor", [False, True])
def test_ipf_and_td_alone(actor):
    solver = tdcfm.FBSDESolver(
        IPF() + TD(),
        net=partial(PlainNet, actor=actor),
        interpolant=BrownianBridge(),
        stages=10 if actor else 5,
        updates=60,
        batch=256,
        pairs=1024,
        paths=300,
    )
    assert_matches(tdcfm.solve(on_a_line(), solver), tolerance=0.15)


def test_the_papers_settings():
    problem = tdcfm.Problem(tdcfm.gaussian([-1.0]), tdcfm.gaussian([1.0]), steps=25)
    solution = tdcfm.solve(
        problem, tdcfm.FBSDESolver.paper(stages=10, updates=50, batch=128, learning_rate=0.005)
    )
    x = solution.sample(5000, seed=0, times=[0.5, 1]).x[..., 0]
    assert x.mean(1).tolist() == pytest.approx([0, 1], abs=0.15)
    assert float(x[1].std()) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("interpolant", "dynamics"),
    [(Linear(), Brownian(lambda t: 1 + t)), (BrownianBridge(), Brownian(1.0, lambda t, x: -x))],
)
def test_a_closed_form_interpolant_says_when_it_cannot_be_right(interpolant, dynamics):
    with pytest.raises(ValueError, match="TrajectoryOptimised"):
        tdcfm.solve(on_a_line(None, dynamics), tdcfm.FBSDESolver(interpolant=interpolant))


def test_opinions_split_when_left_alone_and_not_under_control():
    problem = tdcfm.presets.opinion(2)
    alone = problem.left_alone(2000)
    along = alone @ torch.linalg.eigh(alone.T.cov()).eigenvectors[:, -1]
    assert (along.abs() < 0.3 * along.std()).double().mean() < 0.02
    solver = tdcfm.FBSDESolver(interpolant=TrajectoryOptimised(0.3), **SMALL | {"pairs": 1024})
    end = tdcfm.solve(problem, solver).sample(4000, seed=0, times=[3.0]).x[0]
    assert torch.linalg.eigvalsh(end.T.cov()).tolist() == pytest.approx([3, 3], rel=0.15)
