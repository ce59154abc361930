"""Gaussian mixtures with full covariances, fitted by expectation-maximisation (EM)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tdcfm.support.devices import at_once

CACHED_NUMBERS = 2**18  # in the tables of one chunk of points
SEARCHED_NUMBERS = 2**24  # points times d², on which the components are found
SEARCHED_PER_AXIS = 200  # points at least: a few dozen components then have full rank
SPLIT_ROUNDS = 6  # of EM, after which a split is judged
SPLIT_PRICE = 1.5  # nats for each new parameter: Akaike's 1, and half as much for the search
LEAST_GAIN = 0.002  # nats a point, below which a pass of splits is not worth another
SEARCHED_AXES = 3  # of a component, widest first, along which a split is tried
FLAT = 1e-12  # of the whole variance: what is left across a component that has no thickness
NEGLIGIBLE = -40.0  # log of a share that counts as none; denormal numbers are very slow


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """p(x) = Σ_k w_k N(x; m_k, S_k), in float64. Leading axes hold independent mixtures.

    >>> noise = torch.randn(2000, 1, generator=torch.Generator().manual_seed(0))
    >>> GaussianMixture.fit(noise + 5 * (-1) ** torch.arange(2000)[:, None]).means.round().unique()
    tensor([-5.,  5.], dtype=torch.float64)
    """

    log_weights: Tensor  # (..., k)
    means: Tensor  # (..., k, d)
    covariances: Tensor  # (..., k, d, d)
    spikes: Tensor | None = None  # (..., k): how many axes of its own a fitted component has

    @classmethod
    def fit(
        cls,
        points: Tensor,
        most: int = 64,
        counts: Tensor | None = None,
        price: float = SPLIT_PRICE,
    ) -> GaussianMixture:
        """Split components, up to `most`, wherever that gains `price` nats a parameter (X-means).

        `points` is (n, d), and `counts` (n,) weighs them; its mean should be 1.
        """
        dim, wide = points.shape[1], points.double()
        spread = wide.var(0, correction=0).mean().clamp_min(1e-24)
        unit = torch.eye(dim).to(wide)[None]
        mixture = cls(wide.new_zeros(1), wide.mean(0)[None], spread * unit).refit(wide, 1, counts)
        stride = math.ceil(len(points) / max(SEARCHED_NUMBERS / dim**2, SEARCHED_PER_AXIS * dim))
        few, few_counts = points[::stride], None if counts is None else counts[::stride]
        failures = 0
        while failures < min(dim, SEARCHED_AXES) and len(mixture.means) < most:
            mixture, gain = mixture._grown(
                few, few_counts, failures, most - len(mixture.means), price
            )
            failures = 0 if gain > LEAST_GAIN else failures + 1
        return mixture.refit(points, 2, counts)

    @classmethod
    def of_groups(cls, points: Tensor, shares: Tensor) -> GaussianMixture:
        """One component for each group of points (n, d), given their shares (k, n) in them."""
        points, shares = points.double(), shares.double()
        mass = shares.sum(1)
        means = shares @ points / mass[:, None]
        away = points - means[:, None]
        scatter = away.mT * shares[:, None] @ away / mass[:, None, None]
        floor = FLAT**0.5 * points.var(0, correction=0).clamp_min(1e-24).diag()
        return cls(mass.log().log_softmax(0), means, scatter + floor)

    def refit(
        self, points: Tensor, rounds: int = 1, counts: Tensor | None = None
    ) -> GaussianMixture:
        """Follow points (..., n, d) by rounds of EM."""
        mixture = self
        for _ in range(rounds):
            mixture = mixture._step(points, counts)
        return mixture

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density (..., n) at points (..., n, d)."""
        parts = [_odds(self.joint(part))[2] for part, _ in self._chunks(x, None)]
        return torch.cat(parts, -1).clamp_min(-1e20).to(x)

    def sample(self, n: int) -> Tensor:
        """n points (n, d) of a single mixture."""
        rows = self.log_weights.exp().multinomial(n, replacement=True)
        noise = torch.randn(n, self.means.shape[1], 1, dtype=self.means.dtype)
        return self.means[rows] + (torch.linalg.cholesky(self.covariances)[rows] @ noise)[..., 0]

    def completed(self, given: Tensor) -> Tensor:
        """A draw (n, d - e) of a single mixture's other coordinates, given the first (n, e)."""
        e, root = given.shape[1], torch.linalg.cholesky(self.covariances)
        seen = GaussianMixture(self.log_weights, self.means[:, :e], self.covariances[:, :e, :e])
        chosen = seen.shares(given).T.multinomial(1)[:, 0]
        drawn = given.new_empty(len(given), self.means.shape[1] - e)
        for k, (mean, lower) in enumerate(zip(self.means, root, strict=True)):
            rows = (chosen == k).nonzero()[:, 0]
            white = (given[rows] - mean[:e]) @ lower[:e, :e].inverse().T
            white = torch.cat([white, torch.randn_like(drawn[rows], dtype=white.dtype)], 1)
            drawn[rows] = torch.addmm(mean[e:], white, lower[e:].T).to(drawn)
        return drawn

    def joint(self, x: Tensor) -> Tensor:
        """log(w_k N(x; m_k, S_k)), (..., k, n)."""
        return self._coefficients @ self._monomials(x)

    def shares(self, x: Tensor) -> Tensor:
        """The responsibilities (..., k, n) of the components for points (..., n, d)."""
        return normalised(self.joint(x))[0]

    def __getitem__(self, rows: int) -> GaussianMixture:
        return GaussianMixture(self.log_weights[rows], self.means[rows], self.covariances[rows])

    def halved(self, axis: int = 0) -> GaussianMixture:
        """Each component as two with its mean and covariance, along its `axis`-th widest axis."""
        direction = torch.linalg.eigh(self.covariances).eigenvectors[..., -1 - axis, None]
        # By way of the root, so that rounding leaves even a flat component a covariance.
        root = torch.linalg.cholesky(self.covariances)
        step = 0.8 * (root @ normalize(root.mT @ direction, dim=1, eps=1e-300))[..., 0]
        return GaussianMixture(
            self.log_weights.repeat(2) - math.log(2),
            torch.cat([self.means + step, self.means - step]),
            (self.covariances - step[..., None] * step[:, None]).repeat(2, 1, 1),
        )

    def moved(self, old: Tensor, new: Tensor) -> GaussianMixture:
        """This mixture shifted and scaled along each axis, as points (..., n, d) `old` to `new`."""
        (was, before), (now, after) = (
            torch.var_mean(x.double(), -2, keepdim=True) for x in (old, new)
        )
        stretch = (now / was).nan_to_num(1, 1).clamp(1e-3, 1e3).sqrt()
        covariances = self.covariances * stretch[..., None] * stretch[..., None, :]
        means = after + stretch * (self.means - before)
        return GaussianMixture(self.log_weights.expand(means.shape[:-1]), means, covariances)

    @cached_property
    def center(self) -> Tensor:
        """The mean (..., 1, d)."""
        return self.log_weights.exp()[..., None, :] @ self.means

    def _chunks(self, points: Tensor, counts: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Points and their weights, in parts whose tables stay in the cache."""
        each = self.log_weights.numel() + self._coefficients[..., 0, :].numel()
        size = at_once(max(CACHED_NUMBERS // each, 512), points)
        counts = points.new_ones(points.shape[-2]) if counts is None else counts
        return zip(points.split(size, -2), counts.split(size), strict=True)

    @cached_property
    def _scale(self) -> Tensor:
        offsets = (self.means - self.center).square() + self.covariances.diagonal(0, -2, -1)
        scale = (self.log_weights.exp()[..., None, :] @ offsets).sqrt()
        return scale.maximum(1e-7 * scale.amax(-1, keepdim=True)).clamp_min(1e-12)

    @cached_property
    def _coefficients(self) -> Tensor:
        """Of each component's log-density as a quadratic in the standardised coordinates."""
        means, scale = (self.means - self.center) / self._scale, self._scale[..., None]
        root = torch.linalg.cholesky(self.covariances)
        precision = torch.cholesky_inverse(root) * scale * scale.mT
        pull = (precision @ means[..., None])[..., 0]
        volume = (math.sqrt(2 * math.pi) * root.diagonal(0, -2, -1)).log().sum(-1)
        level = self.log_weights - volume - (pull * means).sum(-1) / 2
        table = quadratic_coefficients(level, pull, -precision)
        # The terms nearly cancel for a component that is far thinner than the whole.
        return table if precision.abs().max() > 2e3 else table.float()

    def _monomials(self, x: Tensor) -> Tensor:
        center, scale = self.center.to(x.device), self._scale.to(x.device)
        return monomials(((x - center) / scale).mT.to(self._coefficients.dtype).contiguous())

    def _step(self, points: Tensor, counts: Tensor | None) -> GaussianMixture:
        sums = torch.zeros_like(self._coefficients, dtype=torch.float64)
        for part, weights in self._chunks(points, counts):
            powers = self._monomials(part)
            odds, total, _ = _odds(self._coefficients @ powers)
            sums += odds @ powers.mul_(weights / total).mT
        mass, means, scatter = moments(sums, self.means.shape[-1])
        weights = mass / mass.sum(-1, keepdim=True)
        pooled = (weights[..., None, None] * scatter).sum(-3, keepdim=True)
        unit, scale = torch.eye(means.shape[-1]).to(pooled), self._scale[..., None]
        pooled, _ = denoised(pooled, pooled.clamp_min(FLAT) * unit, mass.sum(-1, keepdim=True))
        pooled = pooled + FLAT * unit
        covariances, spikes = denoised(scatter, pooled, mass)
        if len(unit) > 3:
            # Components strung along a curved sheet share a round noise, not their mean shape.
            round_ = unit * (pooled * unit * scale.square()).sum((-2, -1), True) / len(unit)
            others, fewer = denoised(scatter, round_ / scale.square(), mass)
            if (weights * (fewer - spikes)).sum() < 0:
                covariances, spikes = others, fewer
        means = self.center + means * self._scale
        covariances = (covariances + FLAT * unit) * scale * scale.mT
        return GaussianMixture(weights.log(), means, covariances, spikes)

    def _grown(
        self, points: Tensor, counts: Tensor | None, axis: int, room: int, price: float
    ) -> tuple[GaussianMixture, float]:
        """Split every component along one axis; keep the splits that pay, and give their gain."""
        k, dim = self.means.shape
        halves = self.halved(axis).refit(points, SPLIT_ROUNDS, counts)
        gain = self.log_weights.new_zeros(k)
        for part, weights in halves._chunks(points, counts):
            shares, before = normalised(self.joint(part))
            gain += shares @ ((halves.log_prob(part) - before) * weights).to(shares)
        added = halves._parameters.reshape(2, k).sum(0) - self._parameters
        profit = gain - price * added.clamp_min(2 + dim)
        split = (profit > 0) & (profit >= profit.topk(min(room, k)).values[-1])
        if not split.any():
            return self, 0.0
        tables = (
            torch.cat([getattr(self, name)[~split], getattr(halves, name)[split.repeat(2)]])
            for name in ("log_weights", "means", "covariances")
        )
        log_weights, means, covariances = tables
        grown = GaussianMixture(log_weights.log_softmax(0), means, covariances)
        grown = grown.refit(points, 2, counts)
        # One component's gain may be its neighbour's loss, so the splits must also pay together.
        better = grown.log_prob(points) - self.log_prob(points)
        total = float((better if counts is None else better * counts).sum())
        return (grown, total / len(points)) if total > (gain - profit)[split].sum() else (self, 0.0)

    @property
    def _parameters(self) -> Tensor:
        """How many numbers (k,) each component holds."""
        dim = self.means.shape[1]
        spikes = torch.full_like(self.log_weights, dim) if self.spikes is None else self.spikes
        return 2 + dim + spikes * (2 * dim + 1 - spikes) / 2


def denoised(scatter: Tensor, like: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Covariances (..., d, d) from `count` (...) points each: a multiple of `like`, plus spikes.

    Eigenvalues that chance explains, those between Marchenko and Pastur's edges, are made equal.
    Also gives the number (...) of the others.
    """
    dim, root = scatter.shape[-1], torch.linalg.cholesky(like)
    whiten = root.inverse()
    values, vectors = torch.linalg.eigh(whiten @ scatter @ whiten.mT)
    # Too few points show nothing of a shape.
    values = values.clamp_min(1e-8).lerp(values.new_ones(()), (-count / (dim + 1)).exp()[..., None])
    reach = (dim / count).sqrt()[..., None]
    level = values.median(-1, keepdim=True).values
    for _ in range(3):
        ratio = (values / level).sqrt()
        bulk = ((ratio - 1).abs() <= 1.1 * reach) | (values == level)
        level = torch.where(
            bulk.any(-1, True), (values * bulk).sum(-1, True) / bulk.sum(-1, True), level
        )
    vectors = root @ vectors
    return vectors * torch.where(bulk, level, values)[..., None, :] @ vectors.mT, (~bulk).sum(-1)


def monomials(z: Tensor) -> Tensor:
    """1, z_i, and z_i z_j for i ≤ j, (..., f, n), of points (..., d, n)."""
    if z.device.type == "cpu":
        squares = [z[..., i : i + 1, :] * z[..., i:, :] for i in range(z.shape[-2])]
    else:  # three calls, in place of one for each axis
        rows, columns = torch.triu_indices(z.shape[-2], z.shape[-2], device=z.device)
        squares = [z[..., rows, :] * z[..., columns, :]]
    return torch.cat([torch.ones_like(z[..., :1, :]), z, *squares], -2)


def quadratic_coefficients(level: Tensor, slope: Tensor, curvature: Tensor) -> Tensor:
    """Those (..., f) of level + slope · z + z' curvature z / 2 on the `monomials`."""
    i, j = torch.triu_indices(*curvature.shape[-2:], device=slope.device)
    return torch.cat([level[..., None], slope, curvature[..., i, j] / (1 + (i == j))], -1)


def moments(sums: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """Masses (...), means (..., d) and covariances (..., d, d) from sums of `monomials`."""
    mass = sums[..., 0].clamp_min(1e-30)
    means, second = (sums[..., 1:] / mass[..., None]).tensor_split([dim], -1)
    i, j = torch.triu_indices(dim, dim, device=sums.device)
    square = second.new_zeros(*mass.shape, dim, dim)
    square[..., i, j] = square[..., j, i] = second
    return mass, means, square - means[..., None] * means[..., None, :]


def normalised(joint: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax (..., k, n) over components, and the log of its normaliser (..., n)."""
    odds, total, log_total = _odds(joint)
    return odds / total, log_total


def _odds(joint: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The softmax before its division; what to divide it by; and the log of the normaliser."""
    top = joint.detach().amax(-2, keepdim=True)
    odds = (joint - top).clamp_min_(NEGLIGIBLE).exp_()
    total = odds.sum(-2, keepdim=True)
    return odds, total, (top + total.log())[..., 0, :]
