"""Piecewise polynomials of all bodies at once: a `PPoly` whose values are (n, d)."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.interpolate import PPoly

from tdcfm.swarm.arrays import Array, norm
from tdcfm.swarm.limits import SafetyLimits

DEGREE = 7  # what a Crazyflie flies
SPARE_TIME = 1.001  # keeps the limits when the numbers of a plan are rounded
_PARTS = 6  # of a piece, each with a convex hull of its own
_SMOOTHSTEP = np.array([0, 0, 6, -15, 10, 0, 0, 0.0])  # from 0 to 1, rest to rest, least jerk


def stretched(curves: PPoly, factor: float) -> PPoly:
    """The same curves, in `factor` times the time."""
    powers = np.arange(DEGREE, -1, -1)[:, None, None, None]
    return PPoly(curves.c / factor**powers, curves.x * factor)


def joined(legs: Sequence[PPoly]) -> PPoly:
    """The curves one after the other."""
    durations = np.concatenate([np.diff(leg.x) for leg in legs])
    return PPoly(np.concatenate([leg.c for leg in legs], 1), np.r_[0, durations.cumsum()])


def stop_and_go(frames: Array, limits: SafetyLimits, least: float) -> PPoly:
    """Curves that rest at each of `frames` (k, n, d), and take at least the time `least`.

    All bodies keep one pace, so they pass through the same places together as if they went straight
    from frame to frame: if that is safe among still walls, so is this.
    """
    moves = np.diff(frames, axis=0)
    # The smoothstep's peaks are 15/8 and 10/sqrt(3); `peak` may overstate them by a little.
    needed = [1.02 * limits.slowdown(15 / 8 * far, 10 / 3**0.5 * far) for far in norm(moves).max(1)]
    durations = np.maximum(needed, max(least / len(moves), max(needed) / 100))
    pace = _SMOOTHSTEP[:, None] / durations ** np.arange(DEGREE, -1, -1)[:, None]
    coefficients = pace[..., None, None] * moves
    coefficients[-1] = frames[:-1]
    return PPoly(coefficients, np.r_[0, durations.cumsum()])


def peak(curves: PPoly, order: int) -> float:
    """A tight upper bound on the length of the `order`-th derivative, over bodies and time."""
    return max(float(norm(hull).max()) for hull in hulls(curves.derivative(order)))


def hulls(curves: PPoly) -> Iterator[Array]:
    """For each piece, Bézier points (k, n, d) whose convex hulls hold each body's curve."""
    nodes, ranks = np.linspace(0, 1, DEGREE + 1)[:, None], np.arange(DEGREE + 1)
    ways = np.array([math.comb(DEGREE, rank) for rank in ranks])
    bernstein = ways * nodes**ranks * (1 - nodes) ** (DEGREE - ranks)
    powers = np.arange(len(curves.c))[::-1]
    places = (np.arange(_PARTS)[:, None, None] + nodes) / _PARTS
    to_points = np.linalg.solve(bernstein, places**powers).reshape(-1, len(powers))
    for piece, duration in enumerate(np.diff(curves.x)):
        yield np.tensordot(to_points * duration**powers, curves.c[:, piece], 1)
