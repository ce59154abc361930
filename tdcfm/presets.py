"""Benchmark problems. Each is a plain `Problem`, built from public parts."""

import math

from tdcfm.geometry.primitives import Disc, Quadric
from tdcfm.interactions import Congestion, Entropy, Obstacle
from tdcfm.marginals import gaussian, mixture
from tdcfm.problem import Problem
from tdcfm.sde import Opinion
from tdcfm.support.checks import MAX_DIM, as_count

WALL = 1500.0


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


def opinion(dim: int = 2) -> Problem:
    """Bring opinions that would split into two camps to one broad Gaussian."""
    as_count(dim, "dim", most=MAX_DIM)
    first, sigma, steps, strength = (0.5, 0.1, 300, 1.0) if dim <= 2 else (4.0, 0.5, 500, 6.0)
    source = gaussian([0] * dim, std=[first**0.5] + [0.5] * (dim - 1))
    dynamics = Opinion(dim, sigma, strength, horizon=3.0, topics=steps)
    return Problem(source, gaussian([0] * dim, std=3**0.5), Entropy(), dynamics, 3.0, steps)
