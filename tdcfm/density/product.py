"""The density of an end, as a product of Gaussian mixtures over independent subspaces.

A product of three mixtures of 50 components is one of 125,000, which no sample could fit whole.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tdcfm.density.diagonal import DiagonalMixture
from tdcfm.density.mixture import GaussianMixture
from tdcfm.support.devices import Device, moved

MOST_POINTS, TRIAL_POINTS = 2**16, 2**13  # for the fit, and for choosing between fits
FULL_DIMS = 128  # up to which covariances are full
SPLIT_DIMS = 32  # up to which independent subspaces are looked for
MOST_COMPONENTS, COMPONENT_NUMBERS = 256, 2**18  # in one factor; in its covariances
POINTS_PER_AXIS = 10  # in the mean component
RESTARTS, NARROW = 3, 3  # further searches in a subspace of more dimensions than that
BINS = 8  # along each axis, to measure dependence
DEPENDENT = 0.015  # nats of mutual information; axes that are a degree off leak about half of that


@dataclass(frozen=True, eq=False)
class ProductMixture:
    """p(x) = Π_g p_g(x @ bases[g]), where the bases (d, m) together are orthonormal."""

    bases: tuple[Tensor, ...]
    factors: tuple[GaussianMixture, ...]

    @classmethod
    def fit(
        cls, points: Tensor, bases: tuple[Tensor, ...], counts: Tensor | None = None
    ) -> ProductMixture:
        """A mixture in each subspace. The subspaces are then turned to the likeliest angles."""
        fits = (
            GaussianMixture.fit(points @ b, most_components(len(points), b.shape[1]), counts)
            for b in bases
        )
        product = cls(bases, tuple(fits))
        for _ in range(3 * (len(bases) > 1)):
            product = product._aligned(points, counts)
        return product

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-density (n,) at points (n, d)."""
        own = x.to(self.bases[0])
        pairs = zip(self.bases, self.factors, strict=True)
        return torch.stack([factor.log_prob(own @ basis) for basis, factor in pairs]).sum(0).to(x)

    def _aligned(self, points: Tensor, counts: Tensor | None) -> ProductMixture:
        """After one Newton step on the angles between axes of different subspaces."""
        axes, widths = torch.cat(self.bases, 1), [basis.shape[1] for basis in self.bases]
        with torch.enable_grad():
            x = points[: 2 * TRIAL_POINTS].clone().requires_grad_()
            (score,) = torch.autograd.grad(self.log_prob(x).sum(), x)
        z, score = (x.detach() - points.mean(0)) @ axes, score @ axes
        torque = z.T @ score / len(z)
        stiffness = z.square().mean(0)[:, None] * score.square().mean(0)
        apart = 1 - torch.block_diag(*(z.new_ones(width, width) for width in widths))
        turned = axes @ (apart * (torque - torque.T) / (stiffness + stiffness.T)).matrix_exp()
        bases, factors = turned.split(widths, 1), []
        for old, new, factor in zip(self.bases, bases, self.factors, strict=True):
            factors.append(factor.moved(points @ old, points @ new).refit(points @ new, 3, counts))
        return ProductMixture(tuple(basis.contiguous() for basis in bases), tuple(factors))


EndDensity = ProductMixture | DiagonalMixture


def most_components(n: int, dim: int) -> int:
    """That n points of that dimension can show, and that stay cheap."""
    return min(MOST_COMPONENTS, COMPONENT_NUMBERS // dim**2, n // (POINTS_PER_AXIS * dim))


def fit_density(
    points: Tensor, weights: Tensor | None = None, device: Device = "cpu"
) -> EndDensity:
    """The density that points (n, d) in float64 were drawn from, worked out on `device`."""
    rows = torch.randperm(len(points))[:MOST_POINTS]
    counts = None if weights is None else weights[rows] / weights[rows].mean()
    return moved(_fit(points[rows].to(device), moved(counts, device)), points.device)


def _fit(points: Tensor, counts: Tensor | None) -> EndDensity:
    dim = points.shape[1]
    if dim > FULL_DIMS:
        drawn = points if counts is None else points[counts.multinomial(TRIAL_POINTS, True)]
        return DiagonalMixture.fit(drawn[:TRIAL_POINTS], most=16)
    bases: tuple[Tensor, ...] = (torch.eye(dim).to(points),)
    if 3 <= dim <= SPLIT_DIMS and len(points) >= TRIAL_POINTS // 2 and not _is_flat(points):
        trial, held_out = points[: 2 * TRIAL_POINTS].tensor_split(2)
        if len(found := independent_subspaces(points[: 4 * TRIAL_POINTS])) > 1:
            # Axes can be independent in pairs and not all together, so the likelihood decides.
            whole, parts = (ProductMixture.fit(trial, b).log_prob(held_out) for b in (bases, found))
            bases = found if (parts - whole).mean() > DEPENDENT else bases
    return ProductMixture.fit(points, bases, counts)


def independent_subspaces(points: Tensor) -> tuple[Tensor, ...]:
    """Orthonormal bases (d, m), by FastICA and then grouping the axes that depend on each other.

    FastICA may stall between two subspaces, which joins them, so wide ones are searched again.
    """
    bases = _separated(points, afresh=False)
    for _ in range(RESTARTS):
        bases = tuple(part for basis in bases for part in _searched_again(points, basis))
    return bases


def _searched_again(points: Tensor, basis: Tensor) -> list[Tensor]:
    if basis.shape[1] <= NARROW:
        return [basis]
    return [basis @ inner for inner in _separated(points @ basis, afresh=True)]


def _separated(points: Tensor, afresh: bool) -> tuple[Tensor, ...]:
    """One search, from the principal axes or from random ones."""
    centred = points - points.mean(0)
    variances, directions = torch.linalg.eigh(centred.T.cov())
    # This whitening turns nothing, so subspaces at right angles stay where they are.
    whiten = directions * variances.rsqrt() @ directions.T
    white, axes = (centred @ whiten).float(), directions.float()
    if afresh:
        axes = _orthonormal(torch.randn_like(axes))
    for _ in range(60):
        z = white @ axes
        bump = (-z.square() / 2).exp()
        update = white.T @ (z * bump) / len(z) - axes * ((1 - z.square()) * bump).mean(0)
        axes = _orthonormal(update)
    return independent_groups(centred, _orthonormal(axes.double()).split(1, 1))


def independent_groups(points: Tensor, bases: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The bases (d, m), with those joined along which the points depend on each other."""
    axes = torch.cat(bases, 1)
    within = torch.block_diag(*(b.new_ones(b.shape[1], b.shape[1]) for b in bases))
    linked = within + (mutual_information(points @ axes) > DEPENDENT)
    joined = torch.linalg.matrix_power(linked, len(axes)) > 0
    return tuple(axes[:, members] for members in joined.unique(dim=0))


def mutual_information(z: Tensor) -> Tensor:
    """Between each two axes (d, d) of points (n, d), in bins of equal mass and less its bias."""
    n, dim = z.shape
    cells = one_hot(z.argsort(0).argsort(0) * BINS // n, BINS).flatten(1).float()
    joint = (cells.T @ cells / n).reshape(dim, BINS, dim, BINS)
    return joint.xlogy(joint * BINS**2).sum((1, 3)) - (BINS - 1) ** 2 / (2 * n)


def _is_flat(points: Tensor) -> bool:
    variances = torch.linalg.eigvalsh(points.T.cov())
    return bool(variances[0] <= 1e-10 * variances[-1])


def _orthonormal(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix)
    return left @ right
