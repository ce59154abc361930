"""B-splines that start and end at rest, with one knot vector for all bodies."""

import math

import numpy as np
from scipy.interpolate import BSpline, PPoly
from scipy.sparse import diags_array
from scipy.sparse.linalg import splu

from tdcfm.swarm.arrays import Array
from tdcfm.swarm.curves import DEGREE

_HELD = 3  # control points at each end: they fix its position, velocity and acceleration
_FREE = slice(_HELD, -_HELD)


class SplineBasis:
    """Splines of degree 7 in equal `pieces`, seen at `steps` + 1 even instants.

    Control points are (pieces + 7, n, d). Derivatives are by the share of the duration that has
    passed, and the k-th is multiplied by `scale`**k, which gives them all a like size.
    """

    def __init__(self, pieces: int, steps: int) -> None:
        self.pieces, self.scale = pieces, min(0.5 / pieces, 0.05)
        self.knots = np.pad(np.linspace(0, 1, pieces + 1), DEGREE, mode="edge")
        self.shares, self._matrices = np.linspace(0, 1, steps + 1), []
        knots, differences = self.knots, diags_array(np.ones(pieces + DEGREE))
        # The basis functions are narrow at the ends, where derivatives could peak between instants.
        early = np.linspace(0, 1, 10)[1:-1] ** 2 / pieces
        denser = np.r_[self.shares, early, 1 - early]
        for degree in range(DEGREE, DEGREE - 4, -1):
            shares = self.shares if degree == DEGREE else denser
            self._matrices.append(BSpline.design_matrix(shares, knots, degree) @ differences)
            rates = self.scale * degree / (knots[degree + 1 : -1] - knots[1 : -degree - 1])
            slope = diags_array([-rates, rates], offsets=[0, 1], shape=(len(rates), len(rates) + 1))
            knots, differences = knots[1:-1], slope @ differences
        self._transposes = [matrix.T.tocsr() for matrix in self._matrices]
        grams = [(matrix.T @ matrix).tocsc()[_FREE, _FREE] for matrix in self._matrices]
        self._sobolev = splu(sum(grams[1:], grams[0]).tocsc())
        self._smoothing = splu((grams[0] + grams[3]).tocsc())

    def at(self, points: Array, order: int = 0) -> Array:
        """The positions (steps + 1, n, d), or a scaled derivative, at a few instants more."""
        return (self._matrices[order] @ _flat(points)).reshape(-1, *points.shape[1:])

    def fit(self, x: Array) -> Array:
        """The control points of the smoothing splines through x (steps + 1, n, d), ends exact."""
        points = np.repeat(x[[0, -1]], [_HELD, self.pieces + DEGREE - _HELD], 0)
        pull = self._transposes[0] @ _flat(x - self.at(points))
        pull -= self._transposes[3] @ _flat(self.at(points, 3))
        points[_FREE] += self._smoothing.solve(pull[_FREE]).reshape(-1, *x.shape[1:])
        return points

    def descent(self, forces: list[Array]) -> Array:
        """The smooth change of control points that follows `forces` on derivatives 0, 1, ...

        This is the gradient in the Sobolev metric that sums the squares of derivatives 0 to 3.
        """
        pull = sum(self._transposes[order] @ _flat(force) for order, force in enumerate(forces))
        change = np.zeros_like(pull)
        change[_FREE] = self._sobolev.solve(np.asarray(pull)[_FREE])
        return change.reshape(-1, *forces[0].shape[1:])

    def curves(self, points: Array, duration: float) -> PPoly:
        """The splines as piecewise polynomials in time."""
        # Taken about the start, so that far from the origin the derivatives keep their digits.
        spline = BSpline(duration * self.knots, points - points[0], DEGREE)
        times = spline.t[DEGREE:-DEGREE]
        taylor = [spline(times[:-1], k) / math.factorial(k) for k in range(DEGREE, -1, -1)]
        taylor[-1] += points[0]
        return PPoly(np.stack(taylor), times)


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)
