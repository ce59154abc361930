"""Gaussian mixtures with diagonal covariances, which stay cheap in many dimensions."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

POINTS_PER_NUMBER = 10  # that a mixture must have for each number it fits
FEW_DIMS = 8


@dataclass(frozen=True, eq=False)
class DiagonalMixture:
    """Gaussians whose covariances are all diagonal in one frame, (x - center) @ axes."""

    center: Tensor  # (d,)
    axes: Tensor | None  # (d, d); None for the coordinate axes
    log_weights: Tensor  # (k,)
    means: Tensor  # (k, d)
    variances: Tensor  # (k, d)

    @classmethod
    def fit(cls, points: Tensor, most: int = 8, rounds: int = 8) -> DiagonalMixture:
        """Split every component in two, up to `most` of them, for as long as that fits better."""
        n, dim = points.shape
        center = points.mean(0)
        zeros = points.new_zeros(1, dim)
        best = cls(center, principal_axes(points - center), zeros[:, 0], zeros, zeros + 1)
        mixture = best = best.refit(points)
        best_score = best._score(points)
        while 2 * len(mixture.means) <= min(most, n / (POINTS_PER_NUMBER * dim)):
            mixture = mixture._split().refit(points, rounds)
            # A ring gains nothing from its first splits, so a poor score does not end the search.
            if (score := mixture._score(points)) > best_score:
                best, best_score = mixture, score
        return best

    def refit(self, points: Tensor, rounds: int = 1) -> DiagonalMixture:
        """Follow the points by rounds of expectation-maximisation."""
        mixture, z = self, self.local(points)
        spread = z.var(0, correction=0)
        floor = (1e-4 * spread + 1e-10 * spread.max()).clamp_min(1e-30)
        for _ in range(rounds):
            shares = mixture.joint(z).softmax(0) + 1e-8
            mass = shares.sum(1, keepdim=True)
            means = shares @ z / mass
            scatter = (shares @ z.square() / mass - means.square()).clamp_min(0)
            variances = (mass * scatter + 0.1 * spread) / (mass + 0.1) + floor
            log_weights = (mass[:, 0] / mass.sum()).log()
            mixture = replace(mixture, log_weights=log_weights, means=means, variances=variances)
        return mixture

    def local(self, x: Tensor) -> Tensor:
        """Points (n, d) in the mixture's frame."""
        return x - self.center if self.axes is None else (x - self.center) @ self.axes

    def joint(self, z: Tensor) -> Tensor:
        """log(weight * density) of each component, (k, n), at local points (n, d)."""
        return self.log_weights[:, None] + gaussian_log_prob(z, self.means, self.variances)

    def log_prob(self, x: Tensor) -> Tensor:
        """The mixture's log-density (n,)."""
        return self.joint(self.local(x.to(self.center))).logsumexp(0).to(x)

    def _split(self) -> DiagonalMixture:
        widest = self.variances.argmax(1, keepdim=True)
        reach = 0.8 * self.variances.gather(1, widest).sqrt()
        step = torch.zeros_like(self.means).scatter(1, widest, reach)
        return replace(
            self,
            log_weights=self.log_weights.repeat(2) - math.log(2),
            means=torch.cat([self.means + step, self.means - step]),
            variances=(self.variances - step.square()).repeat(2, 1),
        )

    def _score(self, points: Tensor) -> float:
        """The Bayesian information criterion, with larger being better."""
        return float(self.log_prob(points).sum()) - self.means.numel() * math.log(len(points))


def gaussian_log_prob(z: Tensor, means: Tensor, variances: Tensor) -> Tensor:
    """Log-densities (k, n) of diagonal Gaussians (k, d) at points (n, d)."""
    level = (2 * math.pi * variances).log().sum(-1, keepdim=True)
    # The terms nearly cancel for a component that lies many of its widths from the centre.
    wide = torch.float64 if (means.square() > 1e3 * variances).any() else z.dtype
    points, precision = z.to(wide).T, 1 / variances.to(wide)
    pull = means * precision
    squares = torch.addmm((pull * means).sum(-1, keepdim=True) + level, precision, points.square())
    return -0.5 * torch.addmm(squares, pull, points, alpha=-2).to(z)


def principal_axes(centred: Tensor) -> Tensor | None:
    """The rotation that decorrelates points, or None if chance explains their correlations.

    In many dimensions most principal axes of a sample are noise, and a fit along them would keep
    that noise. There only the directions that stand out are turned.
    """
    n, dim = centred.shape
    covariance = centred.double().T @ centred.double() / n
    if _chance_explains(covariance, n):
        return None
    if dim > FEW_DIMS:
        axes = _outstanding_axes(covariance, n)
        if n < 4 * dim or _chance_explains(axes.T @ covariance @ axes, n):
            return axes.to(centred)
    return torch.linalg.eigh(covariance).eigenvectors.to(centred)


def _correlation(covariance: Tensor) -> Tensor:
    scale = covariance.diagonal().sqrt().clamp_min(1e-150)
    return covariance / scale / scale[:, None]


def _chance_explains(covariance: Tensor, n: int) -> bool:
    pairs = math.comb(len(covariance), 2)
    squares = _correlation(covariance).triu(1).square().sum()
    return bool(n * squares <= 1.2 * pairs + 8 * math.sqrt(2 * pairs))


def _outstanding_axes(covariance: Tensor, n: int) -> Tensor:
    """The directions beyond Marchenko and Pastur's edge, then nearly the coordinate axes."""
    strengths, directions = torch.linalg.eigh(_correlation(covariance))
    found = int((strengths > 1.05 * (1 + math.sqrt(len(covariance) / n)) ** 2).sum())
    leading = directions.flip(1)[:, :found] * covariance.diagonal().sqrt()[:, None]
    # Householder's reflections use up the first rows, so those that weigh most go first.
    order = leading.square().sum(1).argsort(descending=True)
    axes = torch.linalg.qr(leading[order], mode="complete").Q[order.argsort()]
    inner = axes[:, :found].T @ covariance @ axes[:, :found]
    axes[:, :found] = axes[:, :found] @ torch.linalg.eigh(inner).eigenvectors
    return axes
