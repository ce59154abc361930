"""Fits the potential that takes a crowd to a Gaussian mixture, component by component.

An agent at x ends at y, in component k, with odds exp(x · y + a_k + b_k · y − y' P_k y / 2). That
is an exponential family, so its likelihood is concave, and greatest where each component receives
its weight, mean and covariance. Lengths are in units of the whole noise, from each end's mean.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tdcfm.density.mixture import (
    CACHED_NUMBERS,
    GaussianMixture,
    monomials,
    normalised,
    quadratic_coefficients,
)
from tdcfm.nets.potentials import MixturePotential
from tdcfm.support.devices import at_once

MATCHED, MATCHED_SHARE = (
    1e-4,
    0.01,
)  # nats of mismatch, or that share of the moments' sampling error
USABLE = 10  # times that
PATIENCE = 50  # evaluations; a fit still outside the sampling error has too little noise to succeed
MOST_EVALUATIONS = 200
ROUNDING = 0.005  # nats that may be lost by making a component's variances equal

Objective = Callable[[Tensor], tuple[float, Tensor]]


def fit_potential(starts: Tensor, goal: GaussianMixture) -> MixturePotential | None:
    """The potential from `starts` (n, m) to `goal`; None if the noise is too small to find it."""
    weights, (count, dim) = goal.log_weights.exp(), goal.means.shape
    root = torch.linalg.cholesky(goal.covariances)
    powers = monomials(starts.T).split(at_once(max(CACHED_NUMBERS // count, 1024), starts), 1)
    # In u = root⁻¹ (y − mean), each component's goal is N(0, I). The unknowns are scaled so that a
    # plain gradient step is one of Sinkhorn's, and start where the bridge of Gaussians has them.
    tilt = _gaussian_tilt(starts, goal)
    first_level = goal.log_weights - (goal.means @ tilt * goal.means).sum(1) / 2
    first_slope = -(goal.means @ tilt)[:, None] @ root
    first_curvature = torch.eye(dim).to(root) + root.mT @ tilt @ root

    def components(unknowns: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The log-weights, means and covariances, and the goal's own expected log-odds."""
        level, slope, bend = (unknowns / weights.sqrt()[:, None]).split([1, dim, dim * dim], 1)
        bend = bend.unflatten(1, (dim, dim))
        level, slope = level[:, 0] + first_level, slope[:, None] + first_slope
        curvature = first_curvature + (bend + bend.mT) / math.sqrt(2)
        trace = curvature.diagonal(0, 1, 2).sum(1)
        level = level + (trace - first_curvature.diagonal(0, 1, 2).sum(1)) / 2
        factor = torch.linalg.cholesky(curvature)
        solved = torch.linalg.solve_triangular(
            factor, torch.cat([slope.mT, root.mT], 2), upper=False
        )
        pull, spread = solved[..., :1], solved[..., 1:]
        log_weights = level + pull.square().sum((1, 2)) / 2 - factor.diagonal(0, 1, 2).log().sum(1)
        means = goal.means + (spread.mT @ pull)[..., 0]
        return log_weights, means, spread.mT @ spread, weights @ (level - trace / 2)

    @torch.enable_grad()
    def objective(unknowns: Tensor) -> tuple[float, Tensor]:
        unknowns = unknowns.detach().requires_grad_()
        try:
            *parts, expected = components(unknowns)
        except torch.linalg.LinAlgError:  # the step has left the cone of covariances
            return math.inf, unknowns
        table, total, sums = quadratic_coefficients(*parts), 0.0, 0.0
        for chunk in powers:
            shares, log_total = normalised(table.detach() @ chunk)
            total, sums = total + float(log_total.sum()), sums + shares @ chunk.T
        (gradient,) = torch.autograd.grad((table * sums).sum() / len(starts) - expected, unknowns)
        return total / len(starts) - float(expected.detach()), gradient

    sampling_error = count * len(powers[0]) / (2 * len(starts))
    matched, least = max(MATCHED, MATCHED_SHARE * sampling_error), math.inf
    descent = _descend(objective, root.new_zeros(count, 1 + dim + dim * dim))
    for evaluations in range(MOST_EVALUATIONS):
        unknowns, gradient = next(descent)
        least = min(least, float(gradient.square().sum()) / 2)
        if least < matched or (evaluations >= PATIENCE and least > sampling_error):
            break
    return _rounded(weights, *components(unknowns)[:3]) if least < USABLE * matched else None


def _gaussian_tilt(starts: Tensor, goal: GaussianMixture) -> Tensor:
    """Σ⁻¹ − S⁻¹, where S = Σ + Σ U Σ joins Gaussians of the ends' covariances U and S."""
    weights = goal.log_weights.exp()
    spread = torch.tensordot(weights, goal.covariances, 1) + goal.means.T * weights @ goal.means
    root = torch.linalg.cholesky(spread)
    values, vectors = torch.linalg.eigh(root.T @ (starts.T @ starts / len(starts)) @ root)
    vectors = root.inverse().T @ vectors
    return vectors * ((1 + 4 * values.clamp_min(0)).sqrt() - 1) / 2 @ vectors.T


def _descend(objective: Objective, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """L-BFGS with backtracking on a convex function: the best point so far, and its gradient.

    SciPy's and torch's cannot step back from a point at which the function is infinite.
    """
    value, gradient = objective(x)
    memory: deque[tuple[Tensor, Tensor]] = deque(maxlen=20)
    direction = -gradient / gradient.norm().clamp_min(1)
    while True:
        yield x, gradient
        new_value, new_gradient = objective(x + direction)
        if not new_value <= value + 1e-4 * float((gradient * direction).sum()):
            direction = direction / 4
            continue
        if (direction * (change := new_gradient - gradient)).sum() > 0:
            memory.append((direction, change))
        x, value, gradient = x + direction, new_value, new_gradient
        direction, shares = -gradient, []
        for step, change in reversed(memory):
            shares.append((step * direction).sum() / (step * change).sum())
            direction = direction - shares[-1] * change
        if memory:
            step, change = memory[-1]
            direction = direction * (step * change).sum() / change.square().sum()
        for (step, change), share in zip(memory, reversed(shares), strict=True):
            direction = (
                direction + (share - (change * direction).sum() / (step * change).sum()) * step
            )


def _rounded(
    weights: Tensor, log_weights: Tensor, means: Tensor, covariances: Tensor
) -> MixturePotential:
    """Keep as few variances of their own as will do, since each slows every use of the drift."""
    variances, axes = torch.linalg.eigh(covariances)
    order = (variances / variances.median(1, True).values).log().abs().argsort(1, descending=True)
    variances, axes = variances.gather(1, order), axes.mT.take_along_dim(order[..., None], 1)
    for rank in range(variances.shape[1]):
        rest = variances[:, rank:].mean(1, keepdim=True)
        ratio = variances[:, rank:] / rest
        # An error in S_k moves the mean S_k x too, which the term in `rest` allows for.
        if weights @ (ratio.log().square() * (1 / 4 + rest / 2)).sum(1) < ROUNDING:
            break
    kept = torch.cat([variances[:, :rank], rest], 1)
    basis = torch.eye(means.shape[1]).to(means)
    return MixturePotential(basis, log_weights, means, axes[:, :rank].contiguous(), kept)
