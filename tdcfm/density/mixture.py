"""Gaussian mixtures with full covariances, fitted by expectation-maximisation (EM)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

CACHED_NUMBERS = 2**20  # in the tables of one chunk of points
SEARCHED_NUMBERS = 2**24  # points times d², on which the components are found
SEARCHED_PER_AXIS = 200  # points at least: a few dozen components then have full rank
SPLIT_ROUNDS = 6  # of EM, after which a split is judged
SPLIT_PRICE = 1.5  # nats for each new parameter: Akaike's 1, and half as much for the search
SEARCHED_AXES = 3  # of a component, widest first, along which a split is tried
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

    @classmethod
    def fit(cls, points: Tensor, most: int = 64, counts: Tensor | None = None) -> "GaussianMixture":
        """Split components, up to `most`, wherever that pays for its parameters (as X-means does).

        `points` is (n, d), and `counts` (n,) weighs them; its mean should be 1.
        """
        dim, wide = points.shape[1], points.double()
        spread = wide.var(0, correction=0).mean().clamp_min(1e-100)
        unit = torch.eye(dim).to(wide)[None]
        mixture = cls(wide.new_zeros(1), wide.mean(0)[None], spread * unit).refit(wide, 1, counts)
        stride = math.ceil(len(points) / max(SEARCHED_NUMBERS / dim**2, SEARCHED_PER_AXIS * dim))
        few, few_counts = points[::stride], None if counts is None else counts[::stride]
        failures = 0
        while failures < min(dim, SEARCHED_AXES) and len(mixture.means) < most:
            grown = mixture._grown(few, few_counts, failures, most - len(mixture.means))
            # Late passes that add a few components cost as much as the early ones that add many.
            stalled = len(grown.means) <= 1.03 * len(mixture.means)
            mixture, failures = grown, failures + 1 if stalled else 0
        return mixture.refit(points, 2, counts)

    def refit(
        self, points: Tensor, rounds: int = 1, counts: Tensor | None = None
    ) -> "GaussianMixture":
        """Follow points (..., n, d) by rounds of EM."""
        mixture = self
        for _ in range(rounds):
            mixture = mixture._step(points, counts)
        return mixture

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density (..., n) at points (..., n, d)."""
        parts = [_normalised(self.joint(part))[1] for part, _ in self._chunks(x, None)]
        return torch.cat(parts, -1).to(x)

    def joint(self, x: Tensor) -> Tensor:
        """log(w_k N(x; m_k, S_k)), (..., k, n)."""
        return self._coefficients @ self._monomials(x)

    def shares(self, x: Tensor) -> Tensor:
        """The responsibilities (..., k, n) of the components for points (..., n, d)."""
        return _normalised(self.joint(x))[0]

    def __getitem__(self, rows: int | list[int]) -> "GaussianMixture":
        return GaussianMixture(self.log_weights[rows], self.means[rows], self.covariances[rows])

    def moved(self, old: Tensor, new: Tensor) -> "GaussianMixture":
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
        size = max(CACHED_NUMBERS // each, 512)
        counts = points.new_ones(points.shape[-2]) if counts is None else counts
        return zip(points.split(size, -2), counts.split(size), strict=True)

    @cached_property
    def _scale(self) -> Tensor:
        offsets = (self.means - self.center).square() + self.covariances.diagonal(0, -2, -1)
        return (self.log_weights.exp()[..., None, :] @ offsets).sqrt()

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

    def _step(self, points: Tensor, counts: Tensor | None) -> "GaussianMixture":
        sums = torch.zeros_like(self._coefficients, dtype=torch.float64)
        for part, weights in self._chunks(points, counts):
            powers = self._monomials(part)
            sums += _normalised(self._coefficients @ powers)[0] @ powers.mul_(weights).mT
        mass, means, scatter = moments(sums, self.means.shape[-1])
        weights = mass / mass.sum(-1, keepdim=True)
        pooled = (weights[..., None, None] * scatter).sum(-3, keepdim=True)
        pooled = pooled + 1e-10 * torch.eye(means.shape[-1]).to(pooled)
        pooled = denoised(pooled, pooled.diagonal(0, -2, -1).diag_embed(), mass.sum(-1)[..., None])
        covariances, scale = denoised(scatter, pooled, mass), self._scale[..., None]
        return GaussianMixture(
            weights.log(), self.center + means * self._scale, covariances * scale * scale.mT
        )

    def _grown(
        self, points: Tensor, counts: Tensor | None, axis: int, room: int
    ) -> "GaussianMixture":
        """Split every component along one of its axes, and keep the splits that paid."""
        k, dim = self.means.shape
        variances, directions = torch.linalg.eigh(self.covariances)
        step = 0.8 * variances[:, -1 - axis, None].sqrt() * directions[..., -1 - axis]
        halves = GaussianMixture(
            self.log_weights.repeat(2) - math.log(2),
            torch.cat([self.means + step, self.means - step]),
            (self.covariances - step[..., None] * step[:, None]).repeat(2, 1, 1),
        ).refit(points, SPLIT_ROUNDS, counts)
        gain = self.log_weights.new_zeros(k)
        for part, weights in halves._chunks(points, counts):
            shares, before = _normalised(self.joint(part))
            gain += shares @ ((halves.log_prob(part) - before) * weights).to(shares)
        added = halves._parameters.reshape(2, k).sum(0) - self._parameters
        profit = gain - SPLIT_PRICE * added.clamp_min(2 + dim)
        split = (profit > 0) & (profit >= profit.topk(min(room, k)).values[-1])
        if not split.any():
            return self
        tables = (
            torch.cat([getattr(self, name)[~split], getattr(halves, name)[split.repeat(2)]])
            for name in ("log_weights", "means", "covariances")
        )
        log_weights, means, covariances = tables
        grown = GaussianMixture(log_weights.log_softmax(0), means, covariances)
        grown = grown.refit(points, 2, counts)
        # One component's gain may be its neighbour's loss, so the splits must also pay together.
        better = grown.log_prob(points) - self.log_prob(points)
        total = (better if counts is None else better * counts).sum()
        return grown if total > (gain - profit)[split].sum() else self

    @property
    def _parameters(self) -> Tensor:
        """How many numbers (k,) each component holds; equal variances need no axes of their own."""
        dim, pooled = self.means.shape[1], self.covariances[self.log_weights.argmax()]
        root = torch.linalg.cholesky(pooled).inverse()
        variances = torch.linalg.eigvalsh(root @ self.covariances @ root.T)
        distinct = ((variances / variances.median(1, True).values).log().abs() > 1e-3).sum(1)
        return 2 + dim + distinct * (2 * dim + 1 - distinct) / 2


def denoised(scatter: Tensor, like: Tensor, count: Tensor) -> Tensor:
    """Covariances (..., d, d) from `count` (...) points each: a multiple of `like`, plus spikes.

    Eigenvalues that chance explains, those between Marchenko and Pastur's edges, are made equal.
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
    return vectors * torch.where(bulk, level, values)[..., None, :] @ vectors.mT


def monomials(z: Tensor) -> Tensor:
    """1, z_i, and z_i z_j for i ≤ j, (..., f, n), of points (..., d, n)."""
    squares = (z[..., i : i + 1, :] * z[..., i:, :] for i in range(z.shape[-2]))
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


def _normalised(joint: Tensor) -> tuple[Tensor, Tensor]:
    """The softmax (..., k, n) over components, and the log of its normaliser (..., n)."""
    top = joint.detach().amax(-2, keepdim=True)
    shares = (joint - top).clamp_min(NEGLIGIBLE).exp()
    total = shares.sum(-2, keepdim=True)
    return shares / total, (top + total.log())[..., 0, :]
