import json
import math
from dataclasses import dataclass, replace

import pytest
import torch
from gaussian_policy import GaussianPolicy, bridge
from scipy.integrate import quad
from scipy.stats import norm

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Congestion, Obstacle, StateCost
from tdcfm.sde import Brownian


def variance(solution, t):
    return solution.policy.moments(t)[1]


def test_the_control_cost_is_the_bridges_relative_entropy():
    solution = bridge([3, 4], sigma=2.0, std=1.0, horizon=0.5, steps=400)
    noise, cross = 2.0, math.sqrt(2) - 1  # of the ends, along each axis
    each_axis = ((2 - 2 * cross) / noise - 1 - math.log((1 - cross**2) / noise)) / 2
    report = solution.report()
    assert report.converged
    assert report.control_cost == pytest.approx(25 / (2 * noise) + 2 * each_axis, rel=0.02)
    assert report.sliced_wasserstein.value < 2 * report.sliced_wasserstein.floor
    assert solution.reversed().report().control_cost == pytest.approx(report.control_cost, rel=0.03)


def test_the_base_drift_is_free():
    solution = bridge([6.0])
    dynamics = Brownian(drift=lambda t, x: torch.full_like(x, 6.0))
    carried = replace(solution, problem=replace(solution.problem, dynamics=dynamics))
    saved = solution.report().control_cost - carried.report().control_cost
    assert saved == pytest.approx(18, rel=0.02)


@pytest.mark.parametrize("steps", [100, 157])
def test_the_running_cost_adds_fields_and_soft_obstacles(steps):
    cost = StateCost(lambda t, x: t * x[:, 0] ** 2) + Obstacle(Box([1], [2]), 4.0, clearance=0.25)
    solution = bridge([3.0], cost, steps=steps)

    def expected(t):
        crowd = norm(3 * t, math.sqrt(variance(solution, t)))
        return t * crowd.moment(2) + 4 * (crowd.cdf(2.25) - crowd.cdf(0.75))

    report = solution.report()
    assert report.running_cost == pytest.approx(quad(expected, 0, 1)[0], rel=0.03)
    assert report.converged
    assert report.touched is None


@pytest.mark.parametrize("weight", [None, 1500.0])
def test_a_wall_jumped_between_two_steps_counts(weight):
    report = bridge([8, 0], Obstacle(Box([4, -9], [4.000001, 9]), weight)).report(n=256)
    assert report.touched == 1
    assert "wall" in report.reasons[0]


def test_a_moving_wall_is_met_where_it_is():
    def report(motion):
        return bridge([20, 0], Obstacle(Disc([10, 0], 2), motion=motion)).report(n=256)

    assert report(lambda t: [0, 40 * (t - 0.5)]).touched > 0.9
    assert report(lambda t: [0, 40 * t]).converged


def test_grazing_is_allowed_only_where_a_wall_has_a_price():
    def report(weight):
        return bridge([8, 0], Obstacle(Disc([4, 1.9], 0.3), weight)).report()

    heavy, forbidden = report(1500.0), report(None)
    assert 0.002 < heavy.touched == forbidden.touched < 0.02
    assert heavy.converged
    assert "keep out" in forbidden.reasons[0]


@pytest.mark.parametrize(("length", "time"), [(1, 1), (1000, 1 / 60), (1e-4, 3600)])
@pytest.mark.parametrize("widen", [0.8, 1.0, 1.2])
def test_the_verdict_and_the_costs_ignore_units(length, time, widen):
    sizes = {"std": 0.5 * length, "sigma": length / math.sqrt(time), "horizon": time}
    report = bridge([4 * length, 0], widen=widen, **sizes).report()
    assert report.converged == (widen == 1)
    assert report.control_cost == pytest.approx(8.8, rel=0.1)


@pytest.mark.parametrize(("known", "shift"), [(3, 0), (40, 0), (1000, 0), (1000, 2), (100_000, 0)])
def test_a_target_given_as_samples(known, shift):
    solution = bridge([4, 0], std=0.5)
    problem = tdcfm.Problem(solution.problem.source, solution.problem.target.sample(known) + shift)
    # A few points are goals, which a Gaussian crowd round them does not meet.
    assert replace(solution, problem=problem).report().converged == (known > 256 and not shift)


def test_a_target_thinner_than_a_steps_noise_is_not_met():
    solution = bridge([4, 0], std=0.5, widen=0.02)
    problem = tdcfm.Problem(solution.problem.source, tdcfm.gaussian([4, 0], 0.01))
    report = replace(solution, problem=problem).report()
    assert report.reasons[0].startswith("the clock") and report.gap > 10


def test_touches_of_a_swinging_obstacle_count_between_steps():
    swing = Obstacle(Disc([4, 0], 1.0), motion=lambda t: [0, 9 * math.cos(200 * math.pi * t)])
    report = bridge([8, 0], swing).report(n=256)
    assert report.touched > 0.9 and not report.converged


@dataclass(frozen=True)
class Exploding(GaussianPolicy):
    def drift(self, t, x, backward):
        return x * self.widen if t > 0.5 else super().drift(t, x, backward)


@pytest.mark.parametrize("rate", [math.nan, math.inf, 1e4])
def test_divergence_is_reported_in_strict_json(rate):
    solution = bridge([4, 0], Congestion())
    report = replace(solution, policy=Exploding(torch.ones(2), 0.5, 1, 1, rate)).report(n=64)
    figures = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert (figures["converged"], figures["diverged"]) == (False, True)
    assert figures["mean_field_residual"] is None
    assert "NOT CONVERGED" in str(report)


@pytest.mark.parametrize(
    ("notes", "reason"),
    [({"noise_factor": 9.4}, "9.4 times sigma"), ({"diverged": 1.0}, "diverged")],
)
def test_the_solvers_own_doubts_count(notes, reason):
    report = bridge([4, 0], **notes).report(n=256)
    assert reason in json.loads(report.to_json())["reasons"][0]


def test_one_seed_gives_one_report_and_leaves_the_random_state():
    solution, state = bridge([4, 0]), torch.get_rng_state()
    first, again, other = (solution.report(n=128, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())
    assert first.to_dict()["solver"] == "closed form"


@pytest.mark.parametrize("n", [3, 10**9, 100.5])
def test_a_bad_number_of_paths_is_refused(n):
    with pytest.raises(ValueError, match="number of paths"):
        bridge([4, 0]).report(n=n)
