"""The distributions at the two ends of a journey."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from tdcfm.blobs import Blobs
from tdcfm.checks import as_array, as_point


class Marginal(ABC):
    """A distribution over d coordinates. It draws from torch's ambient random state."""

    @property
    @abstractmethod
    def dim(self) -> int:
        """The number of coordinates."""

    @abstractmethod
    def sample(self, n: int) -> Tensor:
        """n points (n, d), in float64 on the CPU."""

    @abstractmethod
    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density (n,) of points (n, d)."""


@dataclass(frozen=True, eq=False)
class Gaussian(Marginal):
    """mean + scale * noise, where `scale` holds each axis's deviation or is a Cholesky factor."""

    mean: Tensor
    scale: Tensor

    @property
    def dim(self) -> int:
        return len(self.mean)

    def sample(self, n: int) -> Tensor:
        noise = torch.randn(n, self.dim, dtype=torch.float32, device="cpu").double()
        return self.mean + (noise * self.scale if self.scale.ndim == 1 else noise @ self.scale.T)

    def log_prob(self, x: Tensor) -> Tensor:
        offset, scale = x - self.mean.to(x), self.scale.to(x)
        if scale.ndim == 1:
            noise = offset / scale
        else:
            noise = torch.linalg.solve_triangular(scale.T, offset, upper=True, left=False)
            scale = scale.diagonal()
        return -0.5 * (noise.square().sum(-1) + (2 * math.pi * scale.square()).log().sum())


@dataclass(frozen=True, eq=False)
class Mixture(Marginal):
    """Draws from each part in proportion to its weight."""

    parts: tuple[Marginal, ...]
    weights: Tensor

    @property
    def dim(self) -> int:
        return self.parts[0].dim

    def sample(self, n: int) -> Tensor:
        # Systematic counts give each part its share to within one point.
        edges = (self.weights.cumsum(0) * n + torch.rand(1, dtype=torch.float32)).long()
        edges[-1] = n
        counts = edges.clamp_max(n).diff(prepend=edges.new_zeros(1)).tolist()
        points = [part.sample(k) for part, k in zip(self.parts, counts, strict=True) if k]
        return torch.cat(points)[torch.randperm(n)]

    def log_prob(self, x: Tensor) -> Tensor:
        each = torch.stack([part.log_prob(x) for part in self.parts], -1)
        return (each + self.weights.log().to(x)).logsumexp(-1)


@dataclass(frozen=True, eq=False)
class Samples(Marginal):
    """A distribution known only by points (n, d). Its density is that of a fitted mixture."""

    points: Tensor

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    def sample(self, n: int) -> Tensor:
        known = len(self.points)
        if n < known // 8:
            return self.points[torch.randint(known, (n,))]
        rows = torch.cat([torch.arange(known).repeat(n // known), torch.randperm(known)])[:n]
        return self.points[rows[torch.randperm(n)]]

    def log_prob(self, x: Tensor) -> Tensor:
        return self.blobs.log_prob(x)

    @cached_property
    def blobs(self) -> Blobs:
        """The fitted mixture."""
        return Blobs.fit(self.points[:: 1 + len(self.points) // 8192], most=16)


@dataclass(frozen=True, eq=False)
class TorchDistribution(Marginal):
    """A torch distribution over numbers or vectors; a batch of numbers counts as one vector."""

    distribution: Distribution

    def __post_init__(self) -> None:
        if len(self._shape) > 1:
            raise ValueError(
                f"{type(self.distribution).__name__} draws arrays of shape {tuple(self._shape)}; "
                "an end needs one distribution over vectors (see tdcfm.mixture for several)"
            )

    @property
    def _shape(self) -> torch.Size:
        return torch.Size([*self.distribution.batch_shape, *self.distribution.event_shape])

    @cached_property
    def _example(self) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            return self.distribution.sample(torch.Size([1]))

    @property
    def dim(self) -> int:
        return self._shape.numel()

    def sample(self, n: int) -> Tensor:
        return self.distribution.sample(torch.Size([n])).reshape(n, -1).to("cpu", torch.float64)

    def log_prob(self, x: Tensor) -> Tensor:
        points = x.to(self._example).reshape(len(x), *self._shape)
        support = self.distribution.support or torch.distributions.constraints.real
        inside = support.check(points).reshape(len(x), -1).all(1)
        result = points.new_full((len(x),), -math.inf)
        if inside.any():
            each = self.distribution.log_prob(points[inside])
            result[inside] = each.reshape(len(each), -1).sum(1)
        return result.to(x)


def gaussian(mean: Any, std: Any = None, covariance: Any = None) -> Gaussian:
    """A normal distribution, from one deviation, one for each axis, or a covariance matrix.

    >>> gaussian([-7, 0], std=0.5).dim
    2
    """
    center = as_point(mean, "a Gaussian's mean")
    dim = len(center)
    if covariance is None:
        scale = as_point(1.0 if std is None else std, "a Gaussian's std")
        if len(scale) not in (1, dim) or not (scale > 0).all():
            raise ValueError(
                f"a Gaussian's std must be one positive number or {dim} of them, not {std!r}; "
                "give an end that is flat in some direction as samples"
            )
        return Gaussian(center, scale.expand(dim).clone())
    if std is not None:
        raise ValueError("give a Gaussian either std or covariance, not both")
    matrix = as_array(covariance, "a Gaussian's covariance")
    if matrix.shape == (dim, dim) and (matrix - matrix.T).abs().max() <= 1e-5 * matrix.max():
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return Gaussian(center, factor.contiguous())
    raise ValueError(f"covariance must be a symmetric, positive-definite {dim} x {dim} matrix")


def mixture(parts: Sequence[Any], weights: Any = None) -> Mixture:
    """Several distributions as one, equally weighted unless `weights` says otherwise.

    >>> mixture([gaussian([-2]), gaussian([2])], weights=[1, 3]).weights.tolist()
    [0.25, 0.75]
    """
    marginals = tuple(as_marginal(part, "a mixture's part") for part in parts)
    if len(dims := {part.dim for part in marginals}) != 1:
        raise ValueError(f"a mixture needs parts of one dimension, not of dimensions {dims}")
    shares = as_point([1] * len(parts) if weights is None else weights, "a mixture's weights")
    if len(shares) != len(parts) or not (shares > 0).all():
        raise ValueError(f"a mixture of {len(parts)} parts needs {len(parts)} positive weights")
    return Mixture(marginals, shares / shares.sum())


def as_marginal(end: Any, name: str = "an end") -> Marginal:
    """Wrap a torch distribution or an (n, d) array of samples."""
    if isinstance(end, Marginal):
        return end
    if isinstance(end, Distribution):
        return TorchDistribution(end)
    points = as_array(end, name)
    if points.ndim != 2 or not points.numel():
        raise ValueError(
            f"{name} must be a distribution or samples of shape (n, d), not of shape "
            f"{tuple(points.shape)}; for samples on a line, use samples[:, None]"
        )
    return Samples(points)
