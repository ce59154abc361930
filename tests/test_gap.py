"""The report's gap and verdict, on policies whose distance from exact is known in closed form."""

import math
from dataclasses import dataclass, replace

import pytest
import torch
from gaussian_policy import GaussianPolicy, bridge
from scipy.integrate import quad

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Congestion, Entropy, Obstacle, StateCost
from tdcfm.interactions.safety import KEEP_OUT_MARGIN
from tdcfm.interpolants import BrownianBridge
from tdcfm.sde import Brownian


def close(gap, exact, factor=1.3):
    return abs(gap - exact) < 0.1 or 1 / factor < gap / exact < factor


def changed(solution, kind, **more):
    return replace(solution, policy=kind(**vars(solution.policy), **more))


@dataclass(frozen=True)
class Swirling(GaussianPolicy):
    """Turns the crowd about its middle, which changes none of its densities."""

    spin: float = 0.0

    def drift(self, t, x, backward):
        across, up = (x - self.moments(t)[0])[:, :2].T
        turn = torch.zeros_like(x)
        turn[:, :2] = torch.stack([-up, across], 1)
        return super().drift(t, x, backward) + self.spin * turn


@pytest.mark.parametrize(("dim", "spin"), [(2, 0.0), (2, 1.0), (2, 3.0), (16, 2.0), (64, 0.0)])
def test_effort_that_moves_no_density_is_seen(dim, spin):
    solution = changed(bridge([2.0] + [0] * (dim - 1), steps=200), Swirling, spin=spin)
    exact = spin**2 * quad(lambda t: solution.policy.moments(t)[1], 0, 1)[0]
    report = solution.report()
    assert close(report.gap, exact)
    assert report.converged == (exact < 0.6)
    assert all(reason.startswith("the paths") for reason in report.reasons)


@pytest.mark.parametrize("widen", [0.6, 1.5, 3.0])
def test_a_final_crowd_of_the_wrong_width(widen):
    wrong, right = (bridge([3.0, 0], std=0.3, steps=400, widen=w) for w in (widen, 1.0))
    exact = []

    def observe(k, x, drift, x_next):
        exact.append((drift - right.drift(k / 400, x)).square().sum(1).mean() / 800)

    wrong.sample(2000, seed=0, times=[1.0], observe=observe)
    report = wrong.report()
    assert close(report.gap, float(sum(exact)), factor=1.6)
    assert report.reasons[0].startswith("the final crowd")


@pytest.mark.parametrize(("dim", "shift"), [(1, 0.0), (1, 0.1), (8, 0.0), (8, 0.1)])
def test_a_slight_miss_is_dear_where_the_noise_is_weak(dim, shift):
    right = bridge([0.1] * dim, std=1.0, sigma=0.05)
    moved = replace(right.policy, goal=right.policy.goal + shift * torch.eye(dim)[0])
    report, exact = replace(right, policy=moved).report(), shift**2 / (2 * 0.05**2)
    assert close(report.gap, exact)
    assert report.converged == (shift == 0)


def test_a_gap_of_many_nats_is_not_read_low():
    solution = changed(bridge([20.0] + [0] * 15, steps=400), Swirling, spin=6.0)
    exact = 6.0**2 * quad(lambda t: solution.policy.moments(t)[1], 0, 1)[0]
    assert close(solution.report().gap, exact)


def test_a_blob_in_place_of_fine_structure_is_seen_on_a_dear_journey():
    solution = bridge([60.0, 0], std=2.0, steps=400)
    points = solution.problem.target.sample(20_000)
    points[:, 1] = points[:, 1].round() + 0.12 * torch.randn(20_000)
    report = replace(solution, problem=tdcfm.Problem(solution.problem.source, points)).report()
    assert report.gap < 0.01 * report.control_cost
    assert report.reasons[0].startswith("the final crowd")


def test_bridges_that_ignore_a_dear_disc_have_not_converged():
    ends = (tdcfm.gaussian([side, 0], 0.5) for side in (-4, 4))
    problem = tdcfm.Problem(*ends, StateCost(lambda t, x: 2e4 * (x.norm(dim=1) < 1)))
    solver = tdcfm.FBSDESolver(interpolant=BrownianBridge(), warm_up=0, stages=0, pairs=1024)
    report = tdcfm.solve(problem, solver).report()
    assert report.gap > 0.5 * report.running_cost > 500 and not report.converged


def test_the_gap_of_a_starved_solver_is_that_from_the_grid_solver(quick):
    ends = (tdcfm.gaussian([side, 0], 0.5) for side in (-4, 4))
    problem = tdcfm.Problem(*ends, Obstacle(Disc([0, 0.3], 1.0), 1500), steps=100)
    solution = tdcfm.solve(problem, quick(interpolant=BrownianBridge()))
    exact = tdcfm.solve(problem, tdcfm.GridSolver(margin=0))
    for each in (solution, solution.reversed()):
        assert close(
            each.report(n=2048).gap, tdcfm.distance_from_exact(each, exact, n=2000).kl, 1.6
        )


def test_the_margin_from_a_flat_wall_has_the_price_that_images_give():
    """A Brownian bridge from height h to h stays above m with chance 1 - exp(-2 (h - m)²)."""
    ends = [tdcfm.gaussian([0.8], 0.1)] * 2
    problem = tdcfm.Problem(*ends, Obstacle(Box([-9], [0])), steps=400)
    report = tdcfm.solve(problem, tdcfm.GridSolver()).report()
    free, kept = (1 - math.exp(-2 * (0.8 - m) ** 2) for m in (0, KEEP_OUT_MARGIN / 400**0.5))
    assert 0 < report.margin_cost < report.gap
    assert report.gap == pytest.approx(math.log(free / kept), rel=0.4)


@pytest.mark.parametrize("sigma", [1.0, [[1.5, 0.3], [0, 0.6]]], ids=["plain", "matrix"])
def test_the_gap_counts_the_margin_from_a_wall_to_keep_out_of(sigma):
    ends = (tdcfm.gaussian([side, 0], 0.5) for side in (-3, 3))
    problem = tdcfm.Problem(*ends, Obstacle(Disc([0, 0.3], 1.0)), Brownian(sigma), steps=60)
    solution = tdcfm.solve(problem, tdcfm.GridSolver())
    exact = tdcfm.distance_from_exact(solution, n=500).kl
    assert exact > 1 and close(solution.report(n=1024).gap, exact)


@dataclass(frozen=True)
class Assuming(GaussianPolicy):
    """Takes the crowd to be `times` as wide as it is."""

    times: float = 1.0

    def population(self, t):
        mean, variance, _ = self.moments(t)
        noise = torch.randn(4096, 2, generator=torch.Generator().manual_seed(0))
        return tdcfm.Population(mean + self.times * math.sqrt(variance) * noise)


@pytest.mark.parametrize("times", [0.7, 1.0, 1.5])
def test_the_mean_field_residual_is_measured_afresh(times):
    solution = changed(bridge([4.0, 0], 20 * Entropy()), Assuming, times=times)
    # A quarter of the weight, times the symmetrised divergence of the two crowds.
    exact = 5 * (times**2 + times**-2 - 2)
    report = solution.report()
    # It is read on the true crowd, so one assumed too wide reads low, and one too narrow high.
    least, most = (exact / 4, exact) if times > 1 else (exact, 2 * exact)
    assert least <= report.mean_field_residual <= most + 0.25
    assert any("the mean field" in reason for reason in report.reasons) == (times != 1)


def test_a_kernels_residual_needs_no_density():
    def residual(times):
        solution = changed(bridge([4.0, 0], 100 * Congestion()), Assuming, times=times)
        return solution.report().mean_field_residual

    assert residual(1.0) < 0.1 and residual(2.0) > 2
