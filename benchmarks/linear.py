"""Problems with matrix noise, momentum or waypoints whose exact drift is known.

Paths of dX = A X dt + B dW, weighted by any function of what they pass at a few times, are the
bridge through the marginals that they then have. Sums of Gaussians give it a closed form.
"""

import math
from typing import NamedTuple

import torch

import tdcfm
from tdcfm.sde import Brownian, LinearDrift, SecondOrder

SAMPLES, AGENTS = 50_000, 1000


class Attractors(NamedTuple):
    """A sum of Gaussians at `centres` (k, c), in the first c coordinates of the state at `time`."""

    time: float
    centres: torch.Tensor
    width: float


class Steered:
    """Paths from `source`, weighted by `stops` so that as many pass each of a stop's centres."""

    def __init__(self, matrix, noise, source, *stops):
        self.matrix, self.noise, self.source = matrix.double(), noise.double(), source
        self.stops = [stop._replace(centres=stop.centres.double()) for stop in stops]
        counts = [len(stop.centres) for stop in stops]
        # A route picks one centre at each stop.
        self.routes = torch.cartesian_prod(*map(torch.arange, counts)).reshape(-1, len(stops)).T
        self.levels, starts = [torch.zeros(count).double() for count in counts], source.sample(2000)
        for _ in range(40):
            for route, level in zip(self.routes, self.levels, strict=True):
                shares = self._odds(0.0, starts)[0].mean(0)
                level -= torch.zeros_like(level).index_add_(0, route, shares).add(1e-30).log()

    def problem(self, dynamics):
        """All that a solver sees of it: samples of each marginal."""
        x = self.source.sample(SAMPLES)
        odds, centres, seen, covariance, blur = self._odds(0.0, x)
        gain, means = torch.linalg.solve(covariance + blur, covariance), x @ seen.T
        means = means + (centres[odds.multinomial(1)[:, 0]] - means) @ gain
        points = means + torch.randn_like(means) @ torch.linalg.cholesky(blur @ gain).T
        pieces = points.split([stop.centres.shape[1] for stop in self.stops], 1)
        *waypoints, (horizon, target) = zip((s.time for s in self.stops), pieces, strict=True)
        return tdcfm.Problem(self.source, target, None, dynamics, horizon, None, dict(waypoints))

    def terminal_cost(self, x):
        """Minus the logarithm of the last stop's sum."""
        _, centres, width = self.stops[-1]
        gaps = (x[:, None] - centres.to(x)).square().sum(-1)
        return -(self.levels[-1].to(x) - gaps / (2 * width**2)).logsumexp(1)

    def control(self, t, x):
        """The exact Z = B' ∇ log Ψ."""
        odds, centres, seen, covariance, blur = self._odds(t, x)
        miss = odds @ centres - x @ seen.T
        return miss @ torch.linalg.solve(covariance + blur, seen) @ self.noise

    def distance(self, solution):
        """The path KL, E ∫ |Z − exact Z|² / 2 dt, along the solution's own paths."""
        times, errors = solution.clock.times, []

        def observe(k, x, drift, _):
            x = x.double()
            own = (drift - x @ self.matrix.T) @ self.noise.pinverse().T
            error = (own - self.control(times[k], x)).square().sum(1).mean()
            errors.append(float(error) * (times[k + 1] - times[k]) / 2)

        solution.sample(AGENTS, seed=0, times=[0], observe=observe)
        return sum(errors)

    def _odds(self, t, x):
        """Each route's odds from x, its centres ahead, and the free motion's law at those stops."""
        ahead = [k for k, stop in enumerate(self.stops) if stop.time > t]
        stops = [self.stops[k] for k in ahead]
        centres = torch.cat([self.stops[k].centres[self.routes[k]] for k in ahead], 1)
        seen = torch.cat([self._seen(stop, t) for stop in stops])
        rows = [torch.cat([self._covariance(t, a, b) for b in stops], 1) for a in stops]
        widths = torch.cat([torch.full_like(stop.centres[0], stop.width) for stop in stops])
        covariance, blur = torch.cat(rows), widths.square().diag()
        whiten = torch.linalg.cholesky(covariance + blur).inverse().T
        gaps = torch.cdist(x @ seen.T @ whiten, centres @ whiten)
        levels = sum(self.levels[k][self.routes[k]] for k in ahead)
        return (levels - gaps.square() / 2).softmax(1), centres, seen, covariance, blur

    def _seen(self, stop, t):
        return (self.matrix * (stop.time - t)).matrix_exp()[: stop.centres.shape[1]]

    def _covariance(self, t, a, b):
        """Between what two stops see, by Simpson's rule over the noise that they share."""
        shared = min(a.time, b.time)
        spans = torch.linspace(0, shared - t, 65, dtype=torch.float64)[:, None, None]
        kicks = (self.matrix * spans).matrix_exp() @ self.noise
        weights = torch.tensor([1.0, *[4, 2] * 31, 4, 1])[:, None, None] * spans[1] / 3
        gathered = (weights * kicks @ kicks.mT).sum(0)
        return self._seen(a, shared) @ gathered @ self._seen(b, shared).T


def _ring(count, radius):
    turns = 2 * math.pi * torch.arange(count) / count
    return radius * torch.stack([turns.cos(), turns.sin()], 1)


def _with_momentum(sigma, *stops):
    matrix, noise = torch.ones(2).diag(2), sigma * torch.eye(4)[:, 2:]
    source = tdcfm.gaussian([0] * 4, [0.5, 0.5, 0.15, 0.15])
    steered = Steered(matrix, noise, source, *stops)
    return steered.problem(SecondOrder(2, sigma)), steered


def turning_flow():
    """A vortex that is stirred more along one slanted axis than across it, to five modes."""
    matrix, noise = torch.tensor([[-0.3, -2], [2, -0.3]]), torch.tensor([[1, 0.4], [0, 0.5]])
    steered = Steered(matrix, noise, tdcfm.gaussian([1, 0], 0.6), Attractors(1.0, _ring(5, 3), 0.3))
    return steered.problem(Brownian(noise, LinearDrift(matrix))), steered


def rest_to_rest():
    """From one pad to six, with positions and velocities given at both ends."""
    pads = torch.cat([_ring(6, 3), torch.zeros(6, 2)], 1)
    return _with_momentum(1.0, Attractors(2.0, pads, 0.25))


def formations():
    """Through a ring and a row to a triangle, of which only the positions are given."""
    row = torch.stack([torch.linspace(-3, 3, 4), torch.full((4,), 2.0)], 1)
    stops = (2.0, _ring(6, 2.5)), (4.0, row), (6.0, _ring(3, 2))
    return _with_momentum(1.0, *(Attractors(t, centres, 0.25) for t, centres in stops))


def many_modes():
    """25 modes, of which the solver is given only the terminal cost."""
    centres, source = torch.cartesian_prod(*[torch.linspace(-4, 4, 5)] * 2), tdcfm.gaussian([0, 0])
    steered = Steered(torch.zeros(2, 2), 0.7 * torch.eye(2), source, Attractors(1.0, centres, 0.2))
    return tdcfm.Problem(
        source, tdcfm.TerminalCost(steered.terminal_cost), None, Brownian(0.7)
    ), steered
