"""The FBSDE's identities, in float64, on bridges that are known in closed form."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_quadratic import transitions
from torch.distributions import MultivariateNormal as Normal

import tdcfm
from tdcfm.divergence import Exact, Hutchinson
from tdcfm.interactions import StateCost
from tdcfm.losses import IPF, TD, increments
from tdcfm.losses.increments import step_increments
from tdcfm.nets import Frame, ValueNet
from tdcfm.sde import Brownian, LinearDrift, SecondOrder
from tdcfm.solvers.fbsde import NeuralPolicy
from tdcfm.solvers.fbsde.experience import Side
from tdcfm.solvers.fbsde.replay import draws
from tdcfm.support.randomness import seeded

DIM, TOLL = 2, 3.0
NOISES = {
    "full rank": [[1, 0.5], [-0.2, 0.4]],
    "wide": [[1, 0.3, 0.2], [0, 0.4, -0.5]],
    "rank one": [[0.6, 0.3], [0.8, 0.4]],
    "momentum": [[0], [1]],
}


def log_normal(x, mean, variance):
    return (-((x - mean) ** 2) / (2 * variance) - 0.5 * (2 * math.pi * variance).log()).sum(-1)


class Exactly(ValueNet):
    """Two Gaussian potentials carried by dX = -pull X dt + sigma dW, under a constant F."""

    def __init__(self, frame, sigma, pull):
        super().__init__(frame)
        self.sigma, self.pull = sigma, pull
        self.skew = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))

    def factors(self, t):
        """Psi = N(1.5; ahead x, a), and Psi-hat = N(x; mean, b)."""
        ahead, behind = (-self.pull * (1 - t)).exp(), (-self.pull * t).exp()
        rest = self.sigma**2 / (2 * self.pull)
        return ahead, 0.7 + rest * (1 - ahead**2), -behind, 0.4 * behind**2 + rest * (1 - behind**2)

    def density(self, t):
        """The mean and variance of their product."""
        ahead, a, mean, b = self.factors(torch.tensor(t, dtype=torch.float64))
        variance = 1 / (ahead**2 / a + 1 / b)
        return variance * (1.5 * ahead / a + mean / b), variance

    def forward(self, t, x):
        ahead, a, mean, b = self.factors(t[:, None])
        mass = log_normal(torch.full_like(x, 1.5), ahead * mean, a + ahead**2 * b)
        y = log_normal(1.5, ahead * x, a) + TOLL * t
        return torch.stack([y, log_normal(x, mean, b) - TOLL * t - mass], 1) * self.skew


def world(sigma, pull, steps=200, backward=False, divergence=None, n=400):
    """The exact net, its policy's paths, and a batch of their steps."""
    dynamics = Brownian(sigma, LinearDrift(-pull))
    clock = tdcfm.sde.Clock.of(dynamics.noise, 1.0, steps)
    with seeded(0):
        frame = Frame.fit(torch.randn(5, 64, DIM, dtype=torch.float64), clock, has_drift=True)
        net = Exactly(frame, sigma, pull)
        ends = [tdcfm.gaussian([m] * DIM, std=v.sqrt()) for m, v in map(net.density, (0.0, 1.0))]
        return run(net, ends, dynamics, steps, backward, divergence, n)


def run(net, ends, dynamics, steps, backward, divergence, n):
    toll = StateCost(lambda t, x: torch.full_like(x[:, 0], TOLL))
    problem = tdcfm.Problem(*ends, toll, dynamics)
    side = Side(NeuralPolicy(problem, net, steps), problem.clock(steps), backward, divergence)
    paths, drifts = side.simulate(ends[backward].sample(n))
    draw = next(
        draws([side.transitions(paths, drifts)], 20 * n, steps=True, context=bool(divergence))
    )
    return net, paths, side.batch({"on_policy": draw, "replay": draw})


class ExactlyLinear(ValueNet):
    """The same for dX = A X dt + B dW, at the instants of a clock."""

    def __init__(self, frame, matrix, noise, steps):
        super().__init__(frame)
        self.steps, unit = steps, torch.eye(DIM).double()
        carry, spread = transitions(matrix, noise, np.linspace(0, 1, steps + 1))
        self.ahead, self.a = carry.flip(0), 0.7 * unit + spread.flip(0)
        self.mean, self.b = -carry.sum(2), 0.4 * carry @ carry.mT + spread
        self.goal = torch.tensor([1.5, -0.5]).double()
        self.mass = Normal(self.mean[-1], self.a[-1] + self.b[-1]).log_prob(self.goal)
        self.skew = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))

    def density(self, k):
        seen, own = self.ahead[k].T @ self.a[k].inverse(), self.b[k].inverse()
        covariance = (seen @ self.ahead[k] + own).inverse()
        mean = covariance @ (seen @ self.goal + own @ self.mean[k])
        return tdcfm.gaussian(mean, covariance=(covariance + covariance.T) / 2)

    def forward(self, t, x):
        def log_density(gap, covariance):
            fit = (gap[:, None] @ covariance.inverse()[k] @ gap[..., None])[:, 0, 0]
            return -(fit + (2 * math.pi * covariance).logdet()[k]) / 2

        k = (t * self.steps).round().long()
        y = log_density((self.ahead[k] @ x[..., None])[..., 0] - self.goal, self.a) + TOLL * t
        y_hat = log_density(x - self.mean[k], self.b) - TOLL * t - self.mass
        return torch.stack([y, y_hat], 1) * self.skew


def linear_world(kind, sigma, pull, steps=200, backward=False, divergence=None, n=400):
    matrix = [[0, 1], [0, -pull]] if kind == "momentum" else [[-pull, 1], [-1, -pull / 2]]
    noise = sigma * np.array(NOISES[kind])
    dynamics = Brownian(noise, LinearDrift(matrix))
    dynamics = SecondOrder(1, sigma, drag=pull) if kind == "momentum" else dynamics
    clock = tdcfm.sde.Clock.of(dynamics.noise, 1.0, steps)
    with seeded(0):
        frame = Frame.fit(torch.randn(5, 64, DIM, dtype=torch.float64), clock, has_drift=True)
        net = ExactlyLinear(replace(frame, mixing=dynamics.mixing), matrix, noise, steps)
        return run(net, [net.density(0), net.density(-1)], dynamics, steps, backward, divergence, n)


sigmas, pulls = st.floats(0.5, 2.0), st.floats(0.1, 1.5)
estimators = st.sampled_from([None, Exact()])


@given(sigmas, pulls, st.booleans(), estimators)
def test_both_increments_follow_the_values(sigma, pull, backward, divergence):
    check_increments(world(sigma, pull, backward=backward, divergence=divergence, n=40)[2].replay)


@settings(max_examples=8)
@given(st.sampled_from(list(NOISES)), sigmas, pulls, st.booleans(), estimators)
def test_both_increments_follow_the_values_under_matrix_noise(kind, sigma, pull, back, divergence):
    check_increments(linear_world(kind, sigma, pull, 200, back, divergence, n=30)[2].replay)


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("backward", [False, True])
def test_matrix_noise_keeps_the_density_the_td_target_and_the_least_ipf(kind, backward):
    net, paths, batch = linear_world(kind, 1.2, 0.8, steps=100, backward=backward, n=1000)
    halfway = net.density(50)
    assert torch.allclose(paths[50].mean(0), halfway.mean, atol=0.08)
    assert torch.allclose(paths[50].T.cov(), halfway.scale @ halfway.scale.T, atol=0.05)
    assert (batch.replay.after.value.sum(1) - batch.replay.target[:, 1]).abs().mean() < 0.25
    assert abs(newton_step(net, batch, backward)) < 0.06


def check_increments(steps):
    change = steps.after.value - steps.before.value
    for column, increment in enumerate(step_increments(steps, steps.before.control[:, 0])):
        error = change[:, column] - increment
        assert error.square().mean().sqrt() < 0.2 * change[:, column].std()
        assert abs(error.mean() / steps.dt) < 0.3 + 4 * error.std() / steps.dt / len(error) ** 0.5


@pytest.mark.parametrize("misprint", ["none", "twice Z-hat.Z", "Z-hat.Z-hat", "no sigma", "no dW"])
def test_each_misprint_breaks_the_increments(misprint):
    sigma = 0.6
    steps = world(sigma, 0.5, divergence=Exact())[2].replay
    (z, z_hat), noise, dt = steps.before.control.unbind(1), steps.noise, steps.dt
    own, other = increments(
        z / sigma if misprint == "no sigma" else z,
        z_hat,
        steps.divergence,
        steps.cost,
        0 * noise if misprint == "no dW" else noise,
        dt,
    )
    if misprint == "twice Z-hat.Z":
        other = other + (z_hat * z).sum(1) * dt
    if misprint == "Z-hat.Z-hat":
        other = other + (z_hat * (z_hat - z)).sum(1) * dt
    error = (steps.after.value - steps.before.value - torch.stack([own, other], 1)) / dt
    holds = error.mean(0).abs().max() < 0.15 and error.std(0).max() < 3
    assert holds == (misprint == "none")


@given(sigmas, pulls, st.booleans())
def test_the_values_add_up_to_the_log_density_of_the_paths(sigma, pull, backward):
    net, paths, batch = world(sigma, pull, steps=100, backward=backward, n=500)
    mean, variance = net.density(0.5)
    assert abs(paths[50].mean() - mean) < 0.15 * variance.sqrt()
    assert paths[50].var() == pytest.approx(float(variance), rel=0.2)
    total = net(torch.full((500,), 0.5, dtype=torch.float64), paths[50]).sum(1)
    assert torch.allclose(total, log_normal(paths[50], mean, variance), atol=1e-10)
    error = batch.replay.after.value.sum(1) - batch.replay.target[:, 1]
    assert error.abs().mean() < 0.25


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("divergence", [None, Exact(), Hutchinson()])
def test_the_reversed_policy_minimises_ipf(backward, divergence):
    net, _, batch = world(1.3, 0.5, backward=backward, divergence=divergence, n=2000)
    assert abs(newton_step(net, batch, backward)) < 0.04


def newton_step(net, batch, backward):
    """The loss is quadratic in a factor on Y-hat, so one step finds the best factor."""
    (slope,) = torch.autograd.grad(IPF()(batch), net.skew, create_graph=True)
    learner = int(not backward)
    (bend,) = torch.autograd.grad(slope[learner], net.skew)
    assert slope[1 - learner] == 0
    return slope[learner] / bend[learner]


@pytest.mark.parametrize("divergence", [None, Exact()])
def test_the_order_of_the_td_error(divergence):
    def errors(count):
        steps = world(1.0, 0.5, steps=count, divergence=divergence)[2].replay
        single = (
            steps.after.value[:, 1]
            - steps.before.value[:, 1]
            - step_increments(steps, steps.before.control[:, 0])[1]
        )
        multi = steps.after.value[:, 1] - steps.target[:, 0]
        return torch.stack([single, multi]).square().mean(1).sqrt()

    order = (errors(50) / errors(800)).log() / math.log(16)
    assert order.tolist() == pytest.approx([1.0, 0.5], abs=0.1)


def test_td_is_least_at_the_exact_values():
    batch = world(1.0, 0.5)[2]
    exact, after = TD(density=1.0)(batch), batch.replay.after
    for shift in (-0.2, 0.2):
        wrong = replace(batch.replay, after=after._replace(value=after.value + shift))
        assert TD(single_step=0.0, density=1.0)(replace(batch, replay=wrong)) > exact


@given(sigmas, pulls, st.sampled_from(["rademacher", "gaussian"]))
def test_hutchinsons_mean_is_the_divergence(sigma, pull, kind):
    exact, noisy = (
        world(sigma, pull, steps=20, divergence=estimator, n=200)[2].replay.divergence
        for estimator in (Exact(), Hutchinson(kind=kind))
    )
    error = noisy - exact
    assert abs(error.mean()) <= 4 * error.std() / len(error) ** 0.5 + 1e-9
    assert exact.mean() < -0.1
