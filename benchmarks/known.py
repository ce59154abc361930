"""Problems whose answer is known, each with a function that gives a drift's path KL from it.

Brownian paths from any source, weighted by any function Ψ of their end, are the bridge to wherever
they then end. With Ψ a sum of small Gaussians, that bridge's drift is exact and cheap.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import torch

import tdcfm
from benchmarks.common import exact_solution
from tdcfm.sde import Brownian

SAMPLES, AGENTS, STEPS = 50_000, 1000, 200


@dataclass(frozen=True)
class Weighted:
    """Ψ(y) = Σ_j exp(levels_j − |y − centres_j|² / 2 width²), from a source of round modes."""

    modes: torch.Tensor
    spread: float
    centres: torch.Tensor
    width: float
    sigma: float
    levels: torch.Tensor | float = 0.0

    def starts(self, n):
        chosen = self.modes[torch.randint(len(self.modes), (n,))]
        return chosen + self.spread * torch.randn_like(chosen)

    def shares(self, t, x):
        variance = self.sigma**2 * (1 - t) + self.width**2
        return (self.levels - torch.cdist(x, self.centres).square() / (2 * variance)).softmax(1)

    def drift(self, t, x):
        return (self.shares(t, x) @ self.centres - x) / (1 - t + (self.width / self.sigma) ** 2)

    def ends(self, n):
        x, kept = self.starts(n), self.width**2 / (self.sigma**2 + self.width**2)
        chosen = self.centres[self.shares(0, x).multinomial(1)[:, 0]]
        return chosen.lerp(x, kept) + self.sigma * kept**0.5 * torch.randn_like(x)

    def even(self):
        """With levels that send as many agents to each centre."""
        x, found = self.starts(2000), self
        for _ in range(60):
            got = found.shares(0, x).mean(0).clamp_min(1e-30)
            found = replace(found, levels=found.levels - got.log())
        return found


class Planted:
    """Independent `Weighted` parts side by side, in a frame turned at random."""

    def __init__(self, *parts):
        self.parts, self.sigma = [part.even() for part in parts], parts[0].sigma
        self.widths = [part.centres.shape[1] for part in parts]
        self.turn = torch.linalg.qr(torch.randn(sum(self.widths), sum(self.widths))).Q
        ends = self.draw(Weighted.starts, SAMPLES), self.draw(Weighted.ends, SAMPLES)
        self.problem = tdcfm.Problem(*ends, dynamics=Brownian(self.sigma))

    def draw(self, method, n):
        return torch.cat([method(part, n) for part in self.parts], 1) @ self.turn

    @torch.no_grad()
    def kl(self, drift):
        """E ∫ |drift − exact drift|² / 2σ² dt, along the drift's own paths."""
        x, total = self.draw(Weighted.starts, AGENTS), 0.0
        for step in range(STEPS):
            pieces = zip(self.parts, (x @ self.turn.T).split(self.widths, 1), strict=True)
            exact = torch.cat([part.drift(step / STEPS, piece) for part, piece in pieces], 1)
            own = drift(step / STEPS, x)
            total += float((own - exact @ self.turn).square().sum(1).mean())
            x = x + own / STEPS + self.sigma / STEPS**0.5 * torch.randn_like(x)
        return total / (2 * self.sigma**2 * STEPS)

    def distance(self, solution):
        return self.kl(solution.drift)


class OnGrid:
    """A problem in one or two dimensions, whose answer is the grid solver's."""

    def __init__(self, problem):
        self.problem, self.exact = problem, exact_solution(problem)

    def distance(self, solution):
        return tdcfm.distance_from_exact(solution, self.exact, n=8000).kl


def _from_the_middle(centres, width, sigma=0.7):
    return Weighted(torch.zeros(1, centres.shape[1]), 1.0, centres, width, sigma)


def _square(count, reach):
    return torch.cartesian_prod(*[torch.linspace(-reach, reach, count)] * 2)


def _on_circle(turns):
    return torch.stack([(2 * math.pi * turns).cos(), (2 * math.pi * turns).sin()], 1)


def _folded(points, dim):
    return (points @ torch.randn(points.shape[1], dim) + 7 * torch.rand(dim)).cos() * 6 / dim**0.5


def _tiles():
    points = _square(30, 3.6)
    return _from_the_middle(points[(points / 1.86).floor().sum(1) % 2 == 0], 0.15)


def _coil():
    turns = 3 * torch.linspace(0.02, 1, 300).sqrt()
    centres = 1.6 * turns[:, None] * _on_circle(turns)
    return Weighted(4 * _on_circle(torch.arange(6) / 6), 0.3, centres, 0.15, 0.7)


def _modes():
    return _from_the_middle(_square(5, 4.0), 0.2)


def _crossing(force, start, goal, std, sigma, horizon, steps):
    ends = tdcfm.gaussian(start, std), tdcfm.gaussian(goal, std)
    return OnGrid(tdcfm.Problem(*ends, None, Brownian(sigma, force), horizon, steps))


def _well(depth):
    return lambda t, x: depth * (x - x**3)


CASES = {
    "Tiles": lambda: Planted(_tiles()),
    "25 modes": lambda: Planted(_modes()),
    "Coil": lambda: Planted(_coil()),
    "All three, 6-D": lambda: Planted(_tiles(), _modes(), _coil()),
    "Sheet, 16-D": lambda: Planted(_from_the_middle(_folded(_square(20, 1.5), 16), 0.2)),
    "Clusters, 64-D": lambda: Planted(
        Weighted(0.4 * torch.randn(5, 64), 0.6, 0.7 * torch.randn(40, 64), 0.4, 1.0)
    ),
    "Slow well": lambda: _crossing(_well(4), [-1], [1], 0.15, 0.5, 5.0, 500),
    "Deep well": lambda: _crossing(_well(20), [-1], [1], 0.15, 1.0, 1.0, 400),
    "Müller–Brown": lambda: OnGrid(tdcfm.presets.muller_brown()),
}


@cache
def case(name):
    """One of the `CASES`."""
    torch.manual_seed(0)
    return CASES[name]()


def random_case(seed):
    """Clusters, a curve or a sheet, in 1 to 32 dimensions."""
    torch.manual_seed(seed)
    dim, sigma = 2 ** int(torch.randint(6, ())), float(0.5 + torch.rand(()))
    curve, sheet = torch.linspace(-3, 3, 250)[:, None], _square(18, 1.1)
    shapes = 3.5 * torch.randn(20, dim) / dim**0.5, _folded(curve, dim), _folded(sheet, dim)
    modes = 1.5 * torch.randn(1 + seed % 5, dim) / dim**0.5
    return Planted(Weighted(modes, 0.7, shapes[seed % 3], 0.35 * sigma, sigma))
