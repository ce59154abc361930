"""How far a policy's paths are from the bridge that joins their own two ends.

Along a path let W = ∫ (½|Z|² + F) dt + ∫ Z · dW. For a bridge, and only for a bridge,
W = a(X₀) + b(X_T). With r = W − a(X₀) − b(X_T), the least of E r + log E exp(−r) over a and b is
the KL divergence of the paths from that bridge (Donsker and Varadhan's variational formula).
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor

from tdcfm.density.clusters import clustered
from tdcfm.density.mixture import monomials, normalised

PATHS_PER_FEATURE = 12  # at each end
MOST_FEATURES = 512  # of one kind: a fit's time grows with their square
RIDGES = (1e-9, 1e-5, 1e-2)  # on standardised features
LUCKIEST = 0.002  # share of paths whose residuals are raised: one bad fit would swamp exp(−r)
EFFECTIVE_SHARE = 0.2
POWERS = tuple((k / 30) ** 2 for k in range(30, -1, -1))  # to which weights may be tempered
SCORING_STEPS, QUADRATURE = 4, 4


class PathEnd(NamedTuple):
    """The paths at one end of their window, and what the solution knows of a or b there."""

    x: Tensor  # (n, d)
    known: Tensor  # (n, k): functions of x, such as the solution's own values
    gradient: Callable[[Tensor], Tensor]  # ∇Y at any points (n, d), as the control has it


def path_gap(work: Tensor, ends: list[PathEnd]) -> tuple[float, Tensor]:
    """The divergence in nats, and each path's residual r (n,), from its work W (n,).

    Ever richer features are tried for a and b, and judged by their leave-one-out residuals.
    """
    best, columns = (math.inf, work), [torch.ones_like(work)[:, None]]
    for features in zip(*map(_features, ends), strict=True):
        columns += [_standard(table) for table in features]
        for residual in _residuals(work, torch.cat(columns, 1)):
            best = min(best, (divergence(residual), residual), key=lambda pair: pair[0])
    return best


def divergence(residual: Tensor) -> float:
    """E r + log E exp(−r): the cumulant generating function K of E r − r, at 1.

    Beyond a few nats that mean rests on paths too rare to be drawn. K is then read at the highest
    power that leaves enough paths effective, and continued as a parabola, as for a Gaussian tail.
    """
    residual = residual.clamp_min(residual.quantile(LUCKIEST))
    luck = residual.mean() - residual
    power = effective_power(luck, EFFECTIVE_SHARE)
    weights = (power * luck).softmax(0)
    slope = weights @ luck
    rest = (1 - power) * slope + (1 - power) ** 2 / 2 * weights @ (luck - slope).square()
    return float((power * luck).logsumexp(0) + rest) - math.log(len(luck))


def effective_power(log_weights: Tensor, share: float) -> float:
    """The highest power, up to 1, at which weights (n,) leave that share of the paths effective."""

    def suffices(power: float) -> bool:
        weights = (power * log_weights).softmax(0)
        return float(weights @ weights) * share * len(weights) <= 1

    return POWERS[bisect_left(POWERS, True, hi=len(POWERS) - 1, key=suffices)]


def _residuals(work: Tensor, table: Tensor) -> Iterator[Tensor]:
    """Leave-one-out residuals of ridge regressions: least squares, then Fisher scoring."""
    strengths, directions = torch.linalg.eigh(table.T @ table / len(table))
    turned, work = table @ directions, work - work.median()
    squares = turned.square()
    for ridge in RIDGES:
        gain = 1 / (len(table) * (strengths.clamp_min(0) + ridge))
        leverage = (squares @ gain).clamp_max(0.999)
        residual = response = work
        for _ in range(1 + SCORING_STEPS):
            residual = residual - turned @ (gain * (response @ turned))
            if response is work:
                response = residual
            yield residual + response * leverage / (1 - leverage)
            # Least squares would let a few very dear paths, such as touch a wall, bend a and b.
            # The step is tempered, or else it would rest on the few luckiest paths.
            power = effective_power(-residual, EFFECTIVE_SHARE) or 1.0
            weights = len(residual) * (-power * residual).softmax(0)
            response = (1 - weights).clamp_min(-4) / power


def _features(end: PathEnd) -> Iterator[Tensor]:
    """Known, linear and square terms; the control's potential; products; local linear models."""
    x, room = end.x, min(len(end.x) // PATHS_PER_FEATURE, MOST_FEATURES)
    z = x - x.median(0).values
    z = _standard(z @ torch.linalg.svd(z, full_matrices=False).Vh[: room // 2].T)
    yield torch.cat([end.known, z, z.square()], 1)

    # Integrated from the middle of a small cell, the control gives Y at any fineness, but for one
    # constant in each cell.
    cells, centres = clustered(x, x[: max(room // 6, 2)])
    reach, (nodes, weights) = x - cells.T @ centres, leggauss(QUADRATURE)
    slopes = (
        w * end.gradient(x - (1 + s) / 2 * reach) for s, w in zip(nodes, weights, strict=True)
    )
    yield torch.cat([cells.T, (sum(slopes) * reach).sum(1, keepdim=True)], 1)

    leading = z[:, : int(math.sqrt(max(room - 2 * z.shape[1], 0)))]
    yield monomials(leading.T).T[:, 1 + leading.shape[1] :]

    squares = torch.cdist(centres, x).square()
    nearest = squares.topk(2, 0, largest=False).values
    shares = normalised(-squares / (nearest[1] - nearest[0]).mean().clamp_min(1e-100))[0].T
    yield (shares[..., None] * z[:, None, :2]).flatten(1)


def _standard(table: Tensor) -> Tensor:
    """Columns of mean 0 and variance 1, or 0 where they were constant."""
    table = table.nan_to_num(0, 0, 0)
    spread, mean = torch.std_mean(table, 0) if table.numel() else (table.sum(0), table.sum(0))
    return (table - mean) / spread.masked_fill(spread <= 1e-12 * mean.abs(), math.inf)
