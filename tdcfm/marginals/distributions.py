"""The distributions at the two ends of a journey."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from tdcfm.support.checks import as_array, as_point
from tdcfm.support.randomness import seeded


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
        with seeded(0):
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
