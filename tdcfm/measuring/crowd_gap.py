"""The KL divergence of a final crowd from its target, where both are known by points.

Two estimates are made, each blind to something that the other sees, and the larger one counts.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.mixture import GaussianMixture
from tdcfm.density.product import EndDensity, ProductMixture
from tdcfm.measuring.path_statistics import TOUCH

FARTHEST = 1000.0  # nats for one agent; a fitted density says nothing of places beyond that
NEIGHBOURS = 4
NEIGHBOUR_DIMS = 3  # above this, distances to neighbours say little of the local density
LEVELS = (0.02, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98)


class CrowdGap(NamedTuple):
    """In nats. In the `bulk`, no agent counts for more than a touch of a wall, however far off."""

    whole: float
    bulk: float


def crowd_gap(crowd: Tensor, target: Tensor, density: EndDensity) -> CrowdGap:
    """KL(crowd ‖ target), from points (n, d) and (m, d) and the target's fitted density."""
    ours, theirs = -density.log_prob(crowd), -density.log_prob(target)
    by_place = 0.0
    if isinstance(density, ProductMixture):
        for basis, factor in zip(density.bases, density.factors, strict=True):
            x, y = crowd @ basis, target @ basis
            few = basis.shape[1] <= NEIGHBOUR_DIMS and _hardly_repeat(y)
            by_place += _of_neighbours(x, y) if few else _of_components(x, y, factor)
    by_level = (_of_surprise(ours, theirs, dearest) for dearest in (FARTHEST, TOUCH))
    return CrowdGap(*(max(nats, by_place, 0.0) for nats in by_level))


def _hardly_repeat(points: Tensor) -> bool:
    return len(np.unique(points.cpu().numpy(), axis=0)) > 0.9 * len(points)


def _of_surprise(ours: Tensor, theirs: Tensor, dearest: float) -> float:
    """Of −log p, in bins and with an exponential tail. It sees agents far from the target."""
    edges = theirs.quantile(theirs.new_tensor(LEVELS))
    bins = (torch.bucketize(each, edges) for each in (ours, theirs))
    total = _of_counts(*(each.bincount(minlength=len(edges) + 1).double() for each in bins))
    excess, usual = (each[each > edges[-1]] - edges[-1] for each in (ours, theirs))
    if len(excess) and len(usual):
        ratio = (excess / usual.mean()).clamp_max(dearest).mean()
        total += float(ratio - 1 - ratio.log()) * len(excess) / len(ours)
    return total


def _of_neighbours(x: Tensor, y: Tensor) -> float:
    """Wang, Kulkarni and Verdú's estimate. It sees fine structure and missing parts."""
    from scipy.spatial import KDTree

    x, y = x.cpu(), y[: 2 * len(x)].cpu()
    own = KDTree(x.numpy()).query(x.numpy(), [NEIGHBOURS + 1])[0]
    other = KDTree(y.numpy()).query(x.numpy(), [NEIGHBOURS])[0]
    ratios = torch.from_numpy((other + 1e-100) / (own + 1e-100))
    return x.shape[1] * float(ratios.log().mean()) + math.log(len(y) / (len(x) - 1))


def _of_components(x: Tensor, y: Tensor, mixture: GaussianMixture) -> float:
    """Of the components' shares, plus that of Gaussians fitted to the offsets from their means."""
    whiten, counts, offsets = torch.linalg.cholesky(mixture.covariances).inverse(), [], []
    for points in (x, y):
        nearest = torch.cat([mixture.joint(part).argmax(0) for part in points.split(2048)])
        counts.append(nearest.bincount(minlength=len(whiten)).double())
        own = [(points[nearest == k] - mixture.means[k]) @ w.T for k, w in enumerate(whiten)]
        offsets.append(torch.cat(own))
    (ours, here), (theirs, there) = (torch.var_mean(each, 0) for each in offsets)
    each_axis = ((ours + (here - there).square()) / theirs - 1 - (ours / theirs).log()) / 2
    return _of_counts(*counts) + float((each_axis - 1 / len(x) - 1 / len(y)).sum())


def _of_counts(ours: Tensor, theirs: Tensor) -> float:
    """Between two histograms, less the bias that sampling gives it (Miller and Madow)."""
    got, due = ours / ours.sum(), (theirs + 0.5) / (theirs + 0.5).sum()
    bias = ((ours > 0).sum() - 1) / 2 * (1 / ours.sum() + 1 / theirs.sum())
    return float(got.xlogy(got / due).sum() - bias)
