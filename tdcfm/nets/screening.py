"""Which axes need a net at all.

Along an axis on which paths are Gaussian, and independent of the other axes and of the walls, the
first guess is exact and a net could only add noise. In many dimensions that noise would dominate.
The solver takes the screen away if its answer is not within tolerance.
Paths here are (instants, n, d), at a few instants and with their means taken out.
"""

import torch
from torch import Tensor

ALWAYS_ACTIVE = 3  # dimensions up to which nothing is screened
EVIDENCE = 5.0  # standard errors
WORTHWHILE = 0.01  # nats that there must be to gain along an axis
WALL_SHARE = 0.01  # of the normals' squared length


def structured(z: Tensor, normals: Tensor | None) -> Tensor:
    """Whether each axis (d,) is not Gaussian, follows other axes, or faces the `normals` (m, d)."""
    instants, n, dim = z.shape
    if dim <= ALWAYS_ACTIVE:
        return torch.ones(dim, dtype=torch.bool, device=z.device)
    z = _standard(z)
    shape = z.pow(3).mean(1).square() / 6 + (z.pow(4).mean(1) - 3).square() / 24
    found = _telling(shape, 2, n).any(0)
    for k in (0, instants // 2, -1):
        squares = (z[k].T @ z[instants // 2] / n).square().fill_diagonal_(0)
        found |= _telling(squares.sum(1), dim - 1, n) | _telling(squares.amax(1), 4, n)
    if normals is not None:
        found |= normals.square().mean(0) > min(WALL_SHARE, 0.5 / dim)
    return found


def differs_by_group(z: Tensor, groups: Tensor) -> Tensor:
    """Whether each axis (d,) has other means or variances in different groups (k, n)."""
    z, n = _standard(z), z.shape[1]
    contrast = groups.to(z) / (groups.sum(1, keepdim=True) * n).sqrt().to(z)
    explained = (contrast @ z).square().sum(1) + (contrast @ (z.square() - 1)).square().sum(1) / 2
    return _telling(explained, 2 * len(groups), n).any(0)


def _standard(z: Tensor) -> Tensor:
    return z / z.std(1, keepdim=True).clamp_min(1e-20)


def _telling(squares: Tensor, terms: int, n: int) -> Tensor:
    """Whether a sum of that many squared correlations is both beyond chance and worth having."""
    return squares - terms / n > max(2 * WORTHWHILE, 2 * EVIDENCE * (2 * terms) ** 0.5 / n)
