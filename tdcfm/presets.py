"""Benchmark problems. Each is a plain `Problem`, built from public parts."""

import math

import torch
from torch import Tensor

from tdcfm.geometry.primitives import Disc, Quadric
from tdcfm.interactions import Congestion, Entropy, Obstacle
from tdcfm.marginals import gaussian, mixture
from tdcfm.problem import Problem
from tdcfm.sde import Brownian, Opinion
from tdcfm.support.checks import MAX_DIM, as_count

WALL = 1500.0
_MULLER_BROWN = (
    (-200, -1, 0, -10, 1, 0),
    (-100, -1, 0, -10, 0, 0.5),
    (-170, -6.5, 11, -6.5, -0.5, 1.5),
    (15, 0.7, 0.6, 0.7, -1, 1),
)


def gmm() -> Problem:
    """From one Gaussian to a ring of eight, past three discs."""
    angles = [k * math.pi / 4 for k in range(8)]
    ring = mixture([gaussian([16 * math.cos(a), 16 * math.sin(a)]) for a in angles])
    discs = Disc([6, 6], 1.5) | Disc([6, -6], 1.5) | Disc([-6, -6], 1.5)
    return Problem(gaussian([0, 0]), ring, Obstacle(discs, WALL), steps=100)


def vneck(entropy: float = 0.0) -> Problem:
    """Through a narrow neck; with `entropy`, agents also dislike dense crowds."""
    source, target = (gaussian([x, 0], std=0.2**0.5) for x in (-7, 7))
    walls = Obstacle(Quadric([[5, 0], [0, -1]], [0, 0], level=-0.36), WALL)
    return Problem(source, target, walls + entropy * Entropy(), steps=100)


def stunnel() -> Problem:
    """An S-shaped way round two long walls, with congestion."""
    source, target = (gaussian([11 * side, side], std=0.5**0.5) for side in (-1, 1))
    left, right = (Quadric([[20, 0], [0, 1]], [5 * side, 6 * side], level=90) for side in (-1, 1))
    interaction = Obstacle(left | right, WALL) + 0.5 * Congestion()
    return Problem(source, target, interaction, horizon=3.0, steps=300)


def plaza() -> Problem:
    """A crowd that dislikes itself and passes a fountain on both sides."""
    source, target = (gaussian([x, 0], std=0.5) for x in (-4, 4))
    interaction = Obstacle(Disc([0, 0.5], 1.0), WALL) + 15 * Congestion()
    return Problem(source, target, interaction, steps=100)


def muller_brown() -> Problem:
    """Transition paths between the two deepest wells of Müller and Brown's surface (1979)."""
    source, target = gaussian([-0.558, 1.442], std=0.1), gaussian([0.623, 0.028], std=0.1)
    dynamics = Brownian(sigma=5.0, drift=_muller_brown_force)
    return Problem(source, target, dynamics=dynamics, horizon=0.0275, steps=275)


def _muller_brown_force(t: float, x: Tensor) -> Tensor:
    """−∇V, for V = Σ_k height_k exp(a_k u² + b_k u v + c_k v²) with (u, v) = x − centre_k."""
    height, a, b, c, across, up = x.new_tensor(_MULLER_BROWN).T[..., None]
    u, v = x[:, 0] - across, x[:, 1] - up
    along, sideways = 2 * a * u + b * v, b * u + 2 * c * v
    terms = height * ((along * u + sideways * v) / 2).exp()
    return -torch.stack([(terms * along).sum(0), (terms * sideways).sum(0)], 1)


def opinion(dim: int = 2) -> Problem:
    """Bring opinions that would split into two camps to one broad Gaussian."""
    as_count(dim, "dim", most=MAX_DIM)
    first, sigma, steps, strength = (0.5, 0.1, 300, 1.0) if dim <= 2 else (4.0, 0.5, 500, 6.0)
    source = gaussian([0] * dim, std=[first**0.5] + [0.5] * (dim - 1))
    dynamics = Opinion(dim, sigma, strength, horizon=3.0, topics=steps)
    return Problem(source, gaussian([0] * dim, std=3**0.5), Entropy(), dynamics, 3.0, steps)
