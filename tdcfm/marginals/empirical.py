"""Ends given as points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.mixture import GaussianMixture
from tdcfm.density.product import EndDensity, ProductMixture, fit_density
from tdcfm.marginals.distributions import Marginal
from tdcfm.support.checks import as_array, as_point, as_positive, settle
from tdcfm.support.devices import Device
from tdcfm.support.randomness import seeded

MOST_ATOMS = 256  # distinct points; more of them lie too close for a clock of usual length
SMOOTHED_DRAWS = 2**14


class Atoms(NamedTuple):
    """Distinct points (k, d) and their shares (k,), each of which is a goal in itself."""

    points: Tensor
    shares: Tensor

    @property
    def spacing(self) -> float:
        """The median distance from a point to its nearest neighbour; infinite for a lone one."""
        gaps = torch.cdist(self.points, self.points, compute_mode="donot_use_mm_for_euclid_dist")
        return float(gaps.fill_diagonal_(torch.inf).amin(1).median())

    def blurred(self, variance: float) -> ProductMixture:
        """The density of a round Gaussian on each point."""
        unit = torch.eye(self.points.shape[1], dtype=torch.float64)
        covariances = (variance * unit).expand(len(self.shares), -1, -1)
        mixture = GaussianMixture(self.shares.log(), self.points, covariances)
        return ProductMixture((unit,), (mixture,))

    def nearest(self, x: Tensor) -> Tensor:
        """The row (n,) of the point that is nearest to each of x (n, d)."""
        points = self.points.to(x.device)
        return torch.cdist(x.double() - points[0], points - points[0]).argmin(1)


@dataclass(frozen=True, eq=False)
class Samples(Marginal):
    """The empirical measure of `points` (n, d). See `samples`."""

    points: Tensor
    weights: Tensor | None = None
    bandwidth: float = 0.0

    @property
    def dim(self) -> int:
        return self.points.shape[1]

    @property
    def shares(self) -> Tensor:
        """Each point's share (n,) of the whole."""
        weights = torch.ones_like(self.points[:, 0]) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def atoms(self) -> Atoms | None:
        """The points as goals, if they are few enough to be met one by one."""
        if self.bandwidth or len(self.points[: 8 * MOST_ATOMS].unique(dim=0)) > MOST_ATOMS:
            return None
        points, rows = self.points.unique(dim=0, return_inverse=True)
        return Atoms(points, rows.bincount(self.shares)) if len(points) <= MOST_ATOMS else None

    def sample(self, n: int) -> Tensor:
        # Systematic resampling gives each point its share to within one draw.
        order = torch.randperm(len(self.points))
        marks = (torch.arange(n) + torch.rand((), dtype=torch.float64).expand(n)) / n
        ranks = torch.searchsorted(self.shares[order].cumsum(0), marks).clamp_max(len(order) - 1)
        points = self.points[order[ranks[torch.randperm(n)]]]
        return points + self.bandwidth * torch.randn_like(points) if self.bandwidth else points

    def log_prob(self, x: Tensor) -> Tensor:
        return self.density.log_prob(x)

    @cached_property
    def density(self) -> EndDensity:
        """An estimate of the density that the points were drawn from."""
        return self.fitted_density("cpu")

    def fitted_density(self, device: Device) -> EndDensity:
        """`density`, which is fitted once, on the device of whoever first asks for it."""
        if "density" not in vars(self):
            with seeded(0):
                points, weights = self.points, self.weights
                if self.bandwidth:
                    points, weights = self.sample(max(len(points), SMOOTHED_DRAWS)), None
                settle(self, density=fit_density(points, weights, device))
        return self.density


def samples(points: Any, weights: Any = None, bandwidth: float = 0.0) -> Samples:
    """An end of `points` (n, d), each with a share in proportion to its weight.

    Up to 256 distinct points are goals: agents end on them. More stand for the density that they
    were drawn from. `bandwidth` spreads each point into a Gaussian of that deviation.

    >>> samples([[0.0], [1.0]], weights=[1, 3]).shares.tolist()
    [0.25, 0.75]
    """
    kept, rows = as_points(points, "points")
    if weights is not None:
        weights = as_point(weights, "weights")
        if len(weights) != len(rows) or (weights < 0).any() or not weights[rows].any():
            raise ValueError(f"weights must be {len(rows)} numbers, none negative and not all zero")
        weights = weights[rows]
        kept, weights = kept[weights > 0], weights[weights > 0]
    return Samples(kept, weights, as_positive(bandwidth, "bandwidth", or_zero=True))


def as_points(values: Any, name: str) -> tuple[Tensor, Tensor]:
    """The rows (n, d) in which NumPy masks nothing, and which of all the rows those are."""
    masked = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    points = as_array(values if masked is None else values.filled(0), name)
    if points.ndim != 2 or not points.numel():
        raise ValueError(
            f"{name} must be a distribution or samples of shape (n, d), not of shape "
            f"{tuple(points.shape)}; for samples on a line, use samples[:, None]"
        )
    rows = torch.from_numpy(np.ones(len(points), bool) if masked is None else ~masked.any(1))
    if not rows.any():
        raise ValueError(f"every row of {name} is masked; unmask some")
    return points[rows], rows
