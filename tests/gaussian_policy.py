"""The exact bridge between two round Gaussians, blind to everything else, as a `Solution`."""

import math
from dataclasses import dataclass

import torch

import tdcfm
from tdcfm.sde import Brownian
from tdcfm.solution import Policy, Solution


@dataclass(frozen=True)
class GaussianPolicy(Policy):
    """From N(0, std²) to N(goal, (widen x std)²)."""

    goal: torch.Tensor
    std: float
    sigma: float
    horizon: float
    widen: float = 1.0
    dtype = torch.float32
    device = torch.device("cpu")

    def moments(self, t):
        """The mean, the variance, and the variance's rate of change."""
        a, b = self.std**2, (self.widen * self.std) ** 2
        cross, u = math.sqrt((self.sigma**2 * self.horizon) ** 2 + 4 * a * b), t / self.horizon
        variance = (1 - u) ** 2 * a + u**2 * b + u * (1 - u) * cross
        rate = (2 * (u - 1) * a + 2 * u * b + (1 - 2 * u) * cross) / self.horizon
        return u * self.goal, variance, rate

    def velocity(self, t, x):
        mean, variance, rate = self.moments(t)
        return self.goal / self.horizon + rate / (2 * variance) * (x - mean)

    def drift(self, t, x, backward):
        mean, variance, _ = self.moments(t)
        inwards = self.sigma**2 / (2 * variance) * (mean - x)
        return inwards + (-1 if backward else 1) * self.velocity(t, x)

    def log_density(self, t, x):
        mean, variance, _ = self.moments(t)
        return -((x - mean) ** 2 / variance + math.log(2 * math.pi * variance)).sum(1) / 2

    def value(self, t, x, backward):
        return (x * self.drift(t, x / 2, backward)).sum(1) / self.sigma**2

    def population(self, t):
        return None


def bridge(
    goal, interaction=None, *, std=0.5, sigma=1.0, horizon=1.0, steps=100, widen=1.0, **notes
):
    """`widen` makes it miss the target's spread; `notes` go into the solution's diagnostics."""
    ends = tdcfm.gaussian([0] * len(goal), std), tdcfm.gaussian(goal, std)
    problem = tdcfm.Problem(*ends, interaction, Brownian(sigma), horizon)
    policy = GaussianPolicy(torch.tensor(goal, dtype=torch.float32), std, sigma, horizon, widen)
    return Solution(problem, policy, steps, "closed form", [{"loss": 9.0}, {"loss": 0.1}], notes)
