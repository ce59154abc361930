"""Pairs points of several marginals as a linear-Gaussian process would: multi-marginal entropic
transport, by Metropolis swaps.

With the coordinates that no marginal gives integrated out, a row y of stacked points has the
energy |E y − e|² / 2. Permutations weighted by exp(−energy) tend to the Schrödinger bridge's own
coupling as the number of rows grows.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from tdcfm.sde.reference import Transition, root

TREES, SWAPS = 24, 8  # of neighbours, for each set of marginals; swaps that are tried on each
COOLING = 0.6  # share of the trees during which the temperature falls to 1
RIDGE = 1e-10  # keeps a velocity that nothing bears on finite


def paired(points: Sequence[Tensor], legs: Sequence[Transition], effort: float = 1.0) -> Tensor:
    """Whole states (marginals, n, d), row by row, from each marginal's points (n, d or fewer)."""
    dim, (count, n) = legs[0].carry.shape[-1], (len(points), len(points[0]))
    design, goal = torch.zeros(count - 1, dim, count, dim).double(), []
    for k, leg in enumerate(legs):
        whiten = root(leg.covariance[0], -0.5).T
        design[k, :, k], design[k, :, k + 1] = -whiten @ leg.carry[0], whiten
        goal.append(whiten @ leg.shift[0])
    design, shift = design.reshape(-1, count * dim), torch.cat(goal)[:, 0]
    given = torch.cat([torch.arange(dim) < x.shape[1] for x in points])
    seen, hidden = design[:, given], design[:, ~given]
    precision = hidden.T @ hidden
    covariance = (precision + RIDGE * precision.diagonal().diag()).inverse()
    explained = seen - hidden @ covariance @ hidden.T @ seen
    y = torch.cat([x.cpu().double() for x in points], 1)
    center = y.mean(0)
    edges = list(accumulate((x.shape[1] for x in points), initial=0))
    y = center + _annealed((y - center).float(), (seen.T @ explained).float(), edges, effort)
    states = y.new_empty(n, count * dim)
    states[:, given] = y
    if len(covariance):
        noise = torch.randn(n, len(covariance), dtype=y.dtype) @ root(covariance).T
        states[:, ~given] = (shift - y @ seen.T) @ hidden @ covariance + noise
    return states.reshape(n, count, dim).transpose(0, 1).to(points[0]).contiguous()


def _annealed(y: Tensor, curvature: Tensor, edges: list[int], effort: float) -> Tensor:
    """Swap the tails of rows (n, c), and single marginals' points, from hot to cold."""
    columns, trees = torch.arange(y.shape[1]), round(effort * TREES)
    tails = [columns >= edge for edge in edges[1:-1] if edge < edges[-1]]
    singles = [(columns >= a) & (columns < b) for a, b in pairwise(edges[1:-1])]
    for tree in range(trees):
        for moved in (*tails, *singles):
            # Only the cross term changes, and each row's pull on the moved part does not.
            own, pull = y[:, moved], y[:, ~moved] @ curvature[~moved][:, moved]
            if not own.numel() or not pull.abs().max() > 1e-4 / own.abs().max():
                continue
            hottest = float((pull * own.roll(1, 0)).sum(1).std().clamp_min(1))
            temperature = hottest ** max(1 - (tree + 1) / (COOLING * trees), 0)
            order = neighbourly(pull @ root(torch.atleast_2d(own.T.cov()).double()).to(y))
            y[order[:, None], moved.nonzero()[:, 0]] = _swapped(
                own[order], pull[order], temperature
            )
    return y


def _swapped(own: Tensor, pull: Tensor, temperature: float) -> Tensor:
    """Rows (n, c) after swaps at every distance in their order, from far to near."""
    n, own, pull = len(own), own.T.contiguous(), pull.T.contiguous()
    for share in (
        torch.rand(SWAPS * min(max(len(own) // 2, 2), 8)).sort(descending=True).values.tolist()
    ):
        gap = max(round((n / 4) ** share), 1)
        first = int(torch.randint(min(2 * gap, n - 2 * gap + 1), ()))
        rows = slice(first, first + (n - first) // (2 * gap) * 2 * gap)
        (a, b), (p, q) = (v[:, rows].unflatten(1, (-1, 2, gap)).unbind(2) for v in (own, pull))
        extra = ((p - q) * (b - a)).sum(0)
        # Points must keep every digit, or a target of a few would seem to have many.
        chosen = (torch.rand_like(extra).log_().mul_(-temperature) > extra).to(own)
        swapped = torch.stack([a.lerp(b, chosen), b.lerp(a, chosen)], 2)
        own[:, rows].unflatten(1, (-1, 2, gap)).copy_(swapped)
    return own.T


def neighbourly(points: Tensor) -> Tensor:
    """An order (n,) of points (n, d) in which neighbours are near: a randomly turned k-d tree."""
    from scipy.spatial import KDTree

    turn = torch.linalg.qr(torch.randn(points.shape[1], points.shape[1])).Q.to(points)
    tree = KDTree((points @ turn).cpu().numpy(), leafsize=4, compact_nodes=False)
    return torch.tensor(tree.indices, device=points.device)
