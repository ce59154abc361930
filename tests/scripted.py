"""Stand-ins for solutions, which set the swarm planner hard cases without a solve."""

from dataclasses import dataclass

import numpy as np
import torch

import tdcfm
from tdcfm.sde import Brownian
from tdcfm.solution import Paths, Solution


@dataclass(frozen=True, eq=False, repr=False)
class Scripted(Solution):
    """A flow through given waypoints that ends at given points."""

    via: tuple = ()
    ends: np.ndarray | None = None

    @property
    def legs(self):
        if not self.problem.waypoints:
            return (self,)
        legs = self.problem.legs
        return [Scripted(leg, None, 50, "script", ends=leg.target.points.numpy()) for leg in legs]

    def sample(self, starts, **_):
        t, lines = np.linspace(0, self.problem.horizon, 51), []
        for start, end in zip(starts, self.ends, strict=False):
            corners = np.vstack([start, *self.via, end])
            gone = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()]
            lines.append([np.interp(t / t[-1] * gone[-1], gone, axis) for axis in corners.T])
        return Paths(torch.tensor(t), torch.tensor(np.array(lines)).permute(2, 0, 1))


def scripted(starts, target, interaction=None, via=(), ends=None, horizon=10.0, waypoints=None):
    problem = tdcfm.Problem(starts, target, interaction, Brownian(0.1), horizon, None, waypoints)
    return Scripted(problem, None, 50, "script", via=via, ends=target if ends is None else ends)


def lattice(corner, counts, spacing=0.55):
    axes = [low + spacing * np.arange(count) for low, count in zip(corner, counts, strict=True)]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(corner))


def scatter(low, high, n=1000):
    return np.random.default_rng(0).uniform(low, high, (n, len(low)))


def peak_acceleration(t, x):
    """By finite differences, with the bodies at rest before and after."""
    velocity = np.diff(x, axis=0, prepend=x[:1], append=x[-1:]) / t[1]
    return np.linalg.norm(np.diff(velocity, axis=0), axis=-1).max() / t[1]
