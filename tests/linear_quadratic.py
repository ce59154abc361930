"""Linear drifts and quadratic costs, by SciPy's integrators."""

import numpy as np
import torch
from scipy.integrate import solve_bvp, solve_ivp


def moments(start, end, times, sigma=lambda t: 1.0, pull=0.0, spring=0.0, entropy=0.0):
    """Means and variances at `times`, and Cov(X_0, X_1), from the ends' (mean, variance).

    On a line, with f = -pull x and F = spring x^2 / 2 + entropy log rho, the solution stays
    Gaussian, with Y = -a x^2 / 2 + b x, so it solves a boundary-value problem.
    """

    def change(t, state):
        mean, log_variance, a, b, _ = state
        rate, variance = np.array([sigma(s) ** 2 for s in t]), np.exp(log_variance)
        slope = -pull - rate * a
        return np.stack(
            [
                slope * mean + rate * b,
                2 * slope + rate / variance,
                rate * a**2 + 2 * pull * a - spring + entropy / variance,
                rate * a * b + pull * b + entropy * mean / variance,
                slope,
            ]
        )

    def ends(first, last):
        misses = [first[0] - start[0], first[1] - np.log(start[1]), first[4]]
        return np.array([*misses, last[0] - end[0], last[1] - np.log(end[1])])

    grid = np.linspace(0, 1, 50)
    found = solve_bvp(change, ends, grid, np.zeros((5, len(grid))), tol=1e-6, max_nodes=20_000)
    assert found.success
    mean, log_variance = found.sol(times)[:2]
    return mean, np.exp(log_variance), start[1] * np.exp(found.sol(1.0)[4])


def transitions(matrix, noise, times, level=lambda t: 1.0):
    """How dX = A X dt + level(t) B dW carries and spreads a point from the first of `times`."""
    matrix, noise = np.array(matrix, float), np.array(noise, float)
    first = np.stack([np.eye(len(matrix)), 0 * matrix])

    def change(t, state):
        carry, spread = state.reshape(first.shape)
        growth = matrix @ spread + spread @ matrix.T + level(t) ** 2 * noise @ noise.T
        return np.stack([matrix @ carry, growth]).ravel()

    span = times[0], times[-1]
    found = solve_ivp(change, span, first.ravel(), t_eval=times, rtol=1e-10, atol=1e-13)
    return torch.from_numpy(found.y.T.reshape(-1, *first.shape)).unbind(1)
