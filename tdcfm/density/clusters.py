"""k-means, for a rough partition of some points."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

ROUNDS = 4


def clustered(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """The members (k, n) and means (k, d) of clusters of points (n, d), begun at `centres`.

    A cluster with no members keeps its centre.
    """
    for _ in range(ROUNDS):
        members = one_hot(torch.cdist(points, centres).argmin(1), len(centres)).to(points).T
        counts = members.sum(1, keepdim=True)
        centres = centres.where(counts == 0, members @ points / counts)
    return members, centres
