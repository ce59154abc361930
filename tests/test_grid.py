"""The grid solver against closed forms and a boundary-value problem."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import solve_bvp

import tdcfm
from tdcfm import GridSolver, Problem, gaussian
from tdcfm.interactions import Entropy, Interaction, Pairwise, StateCost
from tdcfm.sde import Brownian, LinearDrift, MeanField
from tdcfm.solution.policy import Policy


def bridge_variance(a, b, noise, share):
    """Of a Gaussian bridge between variances a and b, once `share` of the noise is spent."""
    covariance = (math.sqrt(noise**2 + 4 * a * b) - noise) / 2
    return (1 - share) ** 2 * a + share**2 * b + share * (1 - share) * (2 * covariance + noise)


def normal_log_density(x, mean, variance):
    return -((x - mean) ** 2 / variance + math.log(2 * math.pi * variance)).sum(-1) / 2


@pytest.mark.parametrize("dim", [1, 2])
def test_every_field_of_a_gaussian_bridge(dim):
    problem = Problem(gaussian([-2] * dim, 0.5), gaussian([2] * dim, 0.8), steps=100)
    solution = tdcfm.solve(problem, GridSolver(spacing=0.1, dtype="float64"))
    t, mean = 0.3, -0.8
    variance, later, earlier = (bridge_variance(0.25, 0.64, 1, t + h) for h in (0, 1e-4, -1e-4))
    x = mean + variance**0.5 * torch.linspace(-2, 2, 9).double()[:, None].expand(-1, dim)
    velocity = 4 + (x - mean) * (later - earlier) / 2e-4 / (2 * variance)
    score = -(x - mean) / variance

    close = {"atol": 0.02, "rtol": 0}
    torch.testing.assert_close(
        solution.log_density(t, x), normal_log_density(x, mean, variance), **close
    )
    torch.testing.assert_close(solution.velocity(t, x), velocity, **close)
    torch.testing.assert_close(solution.drift(t, x), velocity + score / 2, **close)
    torch.testing.assert_close(solution.reversed().drift(1 - t, x), score / 2 - velocity, **close)
    both = solution.value(t, x) + solution.reversed().value(1 - t, x)
    torch.testing.assert_close(both, solution.log_density(t, x))
    rise = (solution.value(t, x + 0.05) - solution.value(t, x - 0.05)) / 0.1
    torch.testing.assert_close(rise, (velocity + score / 2).sum(1), atol=0.04, rtol=0)


class Homesick(Interaction):
    """A user's term that reads the particles."""

    def cost(self, t, x, population):
        return 3 * (x - population.particles.mean(0)).square().sum(-1)


# The mean m and the deviation s obey m'' = pull(m, m'), s'' = force(s) - 1 / (4 s^3).
CASES = {
    "quadratic": (
        StateCost(lambda t, x: 2 * x.square().sum(-1)),
        Brownian(),
        lambda m, v: 4 * m,
        lambda s: 4 * s,
    ),
    "entropy": (3 * Entropy(), Brownian(), lambda m, v: 0 * m, lambda s: -3 / s),
    "strong entropy": (30 * Entropy(), Brownian(), lambda m, v: 0 * m, lambda s: -30 / s),
    "cohesion": (
        Pairwise(lambda gap: 3 * gap.square().sum(-1)),
        Brownian(),
        lambda m, v: 0 * m,
        lambda s: 6 * s,
    ),
    "user's term": (Homesick(), Brownian(), lambda m, v: 0 * m, lambda s: 6 * s),
    "base drift": (None, Brownian(drift=LinearDrift(-2.0)), lambda m, v: 4 * m, lambda s: 4 * s),
    "flocking": (
        None,
        MeanField(drift=lambda t, x, crowd: 2 * (crowd.particles.mean(0) - x)),
        lambda m, v: 2 * v,
        lambda s: 4 * s,
    ),
}


@pytest.mark.parametrize(
    ("case", "dim"), [(case, 1) for case in CASES] + [("cohesion", 2), ("flocking", 2)]
)
def test_gaussian_crowds_follow_their_ode(case, dim):
    interaction, dynamics, pull, force = CASES[case]
    times = np.linspace(0, 1, 50)
    known = solve_bvp(
        lambda t, y: np.array([y[1], pull(y[0], y[1]), y[3], force(y[2]) - 1 / (4 * y[2] ** 3)]),
        lambda a, b: np.array([a[0] - 1, b[0] - 3, a[2] - 0.6, b[2] - 0.8]),
        times,
        np.ones((4, 50)),
    )
    problem = Problem(gaussian([1] * dim, 0.6), gaussian([3] * dim, 0.8), interaction, dynamics)
    solution = tdcfm.solve(problem, GridSolver(spacing=0.2 if dim == 2 else None))
    mean, _, deviation, _ = known.sol(0.5)
    x = mean + deviation * torch.linspace(-1.5, 1.5, 7)[:, None].expand(-1, dim)
    expected = normal_log_density(x, mean, deviation**2)
    torch.testing.assert_close(solution.log_density(0.5, x), expected, atol=0.08 * dim, rtol=0)
    for way, (end, spread) in ((solution, (3, 0.8)), (solution.reversed(), (1, 0.6))):
        final = way.sample(3000, seed=0, times=[1.0]).x
        assert float(final.mean()) == pytest.approx(end, abs=0.07)
        assert float(final.std()) == pytest.approx(spread, rel=0.06)


def test_a_noise_schedule_is_a_change_of_clock():
    dynamics = Brownian(sigma=lambda t: 2 * t**0.5)  # a quarter of the noise by half time
    solution = tdcfm.solve(Problem(gaussian([0]), gaussian([4], 0.5), None, dynamics), GridSolver())
    x = torch.linspace(-1, 3, 9)[:, None]
    expected = normal_log_density(x, 1.0, bridge_variance(1, 0.25, 2, 0.25))
    torch.testing.assert_close(solution.log_density(0.5, x), expected, atol=0.02, rtol=0)
    assert float(solution.sample(4000, seed=0).x[-1].std()) == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize(("length", "sigma"), [(100, 1.0), (5, 0.06)])
def test_thousands_of_nats_do_not_underflow(length, sigma):
    problem = Problem(gaussian([0], 0.5), gaussian([length], 1.0), dynamics=Brownian(sigma))
    solution = tdcfm.solve(problem, GridSolver())
    x = length / 2 + torch.linspace(-1.5, 1.5, 7)[:, None]
    expected = normal_log_density(x, length / 2, bridge_variance(0.25, 1, sigma**2, 0.5))
    assert "noise_factor" not in solution.diagnostics
    torch.testing.assert_close(solution.log_density(0.5, x), expected, atol=0.03, rtol=0)


def test_noise_that_no_mesh_resolves_is_reported_and_the_ends_still_meet():
    problem = Problem(gaussian([0], 0.5), gaussian([5], 1.0), dynamics=Brownian(1e-4))
    with pytest.warns(UserWarning, match="cannot resolve"):
        solution = tdcfm.solve(problem, GridSolver())
    starts = torch.linspace(-1, 1, 5).double()[:, None]
    ends = solution.sample(starts, seed=0).x[-1]
    torch.testing.assert_close(ends, 5 + 2 * starts, atol=0.05, rtol=0)


def test_ends_may_be_samples_or_points():
    samples = torch.randn(3000, 2, generator=torch.Generator().manual_seed(0))
    problem = Problem(torch.zeros(1, 2), samples * torch.tensor([0.5, 0.0]) + 2, steps=50)
    final = tdcfm.solve(problem, GridSolver()).sample(2000, seed=0).x[-1]
    torch.testing.assert_close(final.mean(0), torch.tensor([2.0, 2.0]), atol=0.05, rtol=0)
    assert float(final[:, 0].std()) == pytest.approx(0.5, rel=0.1)
    assert float(final[:, 1].std()) < 0.2  # the last step's own noise is 0.14


def test_units_do_not_matter():
    def solve(metre, second):
        ends = gaussian([0], 0.5 * metre), gaussian([3 * metre], metre)
        dynamics = Brownian(metre / second**0.5)
        return tdcfm.solve(Problem(*ends, 2 / second * Entropy(), dynamics, second), GridSolver())

    x = torch.linspace(0, 3, 7)[:, None]
    scaled = solve(1000, 1 / 60).drift(0.5 / 60, 1000 * x) / 60_000
    torch.testing.assert_close(scaled, solve(1, 1).drift(0.5, x), atol=0.02, rtol=0)


def test_a_saved_solution_is_small_and_gives_the_same_paths(tmp_path):
    wall = tdcfm.interactions.Obstacle(tdcfm.geometry.Disc([0, 0.2], 0.8), 2000)
    problem = Problem(gaussian([-3, 0], 0.4), gaussian([3, 0], 0.4), wall, steps=40)
    solution = tdcfm.solve(problem, GridSolver(spacing=0.15))
    solution.save(tmp_path / "run")
    assert (tmp_path / "run").stat().st_size < 200_000
    again = tdcfm.load(tmp_path / "run")
    for noise in (True, False):
        assert torch.equal(*(s.sample(50, noise, seed=1).x for s in (solution, again)))


def test_progress_is_told_and_the_random_state_is_left_alone():
    news, state = [], torch.get_rng_state()
    tdcfm.solve(Problem(gaussian([0]), gaussian([1])), GridSolver(), callback=news.append)
    assert news[-1].done == news[-1].total
    assert news[-1].figures["source_error"] < 0.01
    assert torch.equal(state, torch.get_rng_state())


def test_jobs_that_cannot_be_done_are_refused():
    with pytest.raises(ValueError, match="one or two dimensions"):
        tdcfm.solve(Problem(gaussian([0] * 3), gaussian([1] * 3)), GridSolver())
    with pytest.raises(ValueError, match="GiB of memory"):
        tdcfm.solve(Problem(gaussian([0, 0]), gaussian([1, 1])), GridSolver(spacing=1e-5))
    with pytest.raises(ValueError, match="spacing must be positive"):
        GridSolver(spacing=0)


class Wiggled(Policy):
    """An exact plan with sin(2 pi t) added to its drift, and offsets in its other fields."""

    dtype, device = torch.float32, torch.device("cpu")

    def __init__(self, exact):
        self.exact = exact

    def drift(self, t, x, backward):
        return self.exact.drift(t, x, backward) + math.sin(2 * math.pi * t)

    def velocity(self, t, x):
        return self.exact.velocity(t, x) + 0.5

    def log_density(self, t, x):
        return self.exact.log_density(t, x) + 0.3

    def value(self, t, x, backward):
        return self.exact.value(t, x, backward)

    def population(self, t):
        return None


@pytest.mark.parametrize("backward", [False, True])
def test_distance_from_exact_is_girsanovs(backward):
    dynamics = Brownian(drift=lambda t, x: torch.sin(x))
    problem = Problem(gaussian([0]), gaussian([3]), 0.5 * Entropy(), dynamics)
    exact = tdcfm.solve(problem, GridSolver())
    wrong = replace(exact, policy=Wiggled(exact.policy))
    found = tdcfm.distance_from_exact(wrong.reversed() if backward else wrong, exact, n=8000)
    assert found.kl == pytest.approx(0.25, abs=0.04)  # the integral of sin^2 / 2
    assert found.log_density_error == pytest.approx(0.3, abs=1e-3)
    assert found.flow_sliced_w1 == pytest.approx(0.5, rel=0.3)


def test_distance_from_exact_adds_up_over_legs():
    problem = Problem(gaussian([0]), gaussian([1]), horizon=2, waypoints={1: gaussian([3])})
    exact = tdcfm.solve(problem, GridSolver())
    legs = tuple(replace(leg, policy=Wiggled(leg.policy)) for leg in exact.legs)
    wrong = replace(exact, policy=replace(exact.policy, solutions=legs))
    assert tdcfm.distance_from_exact(wrong, exact, n=4000).kl == pytest.approx(0.5, abs=0.07)


def test_distance_from_exact_refuses_the_answer_to_another_problem():
    a, b = (tdcfm.solve(Problem(gaussian([0]), gaussian([x])), GridSolver()) for x in (1, 2))
    with pytest.raises(ValueError, match="another problem"):
        tdcfm.distance_from_exact(a, b)
    hills = (
        a.problem.changed(interaction=StateCost(lambda t, x, k=k: k * x[:, 0])) for k in (1, 2)
    )
    with pytest.raises(ValueError, match="cost number 1 gives other values"):
        tdcfm.distance_from_exact(*(replace(a, problem=hill) for hill in hills))


def test_distance_from_exact_refuses_a_reference_that_has_not_settled():
    solution = tdcfm.solve(Problem(gaussian([0]), gaussian([1])), GridSolver())
    unsettled = replace(solution, diagnostics={"mean_field_residual": 1.3})
    with pytest.raises(ValueError, match="did not resolve"):
        tdcfm.distance_from_exact(solution, unsettled)


def test_distance_from_exact_takes_the_answer_to_the_reversed_problem():
    problem = Problem(gaussian([0]), gaussian([2], 0.5), StateCost(lambda t, x: 3 * t * x[:, 0]))
    forth, back = (tdcfm.solve(each, GridSolver()) for each in (problem, problem.reversed()))
    for solution in (back, back.reversed()):
        assert abs(tdcfm.distance_from_exact(solution, forth, n=1000).kl) < 0.05
