"""Proposals that carry whole paths to another route, learned from the other paths.

Local moves never cross an obstacle, so they leave each route with the share that it began with.
Here a path's broad shape is drawn anew, given its ends, from a Gaussian mixture of those shapes.
"""

import torch
from torch import Tensor

from tdcfm.density.clusters import clustered
from tdcfm.density.mixture import GaussianMixture

ROUTES = 8  # components of the mixture
SHAPE_AXES, END_AXES = 12, 6  # principal axes of the bends, and of the ends that foretell them
MODELS = 2048  # paths to which the mixture is fitted, or a quarter of them
FEWEST_PATHS = 4 * ROUTES * (SHAPE_AXES + END_AXES)  # from which each route can have a covariance
BLUR = 0.02  # of the ends' spread; with it even ends that are points have a density


def redrawn_bends(bends: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Shifts (n, c) for the paths' bends (n, c) from the lines between their ends (n, e), and the
    log-odds (n,) of proposing each against proposing the way back.

    The paths that the mixture is fitted to stay where they are, which keeps the move exact.
    """
    models = torch.randperm(len(bends), device=bends.device)[: min(MODELS, len(bends) // 4)]
    bends, ends = (each - each[models].mean(0) for each in (bends, ends))
    axes = torch.svd_lowrank(bends[models], min(SHAPE_AXES, bends.shape[1]))[2]
    shapes = bends @ axes
    telling = torch.linalg.svd(ends[models].T @ shapes[models], full_matrices=False).U
    ends = ends @ telling[:, :END_AXES]
    ends = ends / ends.square().mean().sqrt().clamp_min(torch.finfo(ends.dtype).tiny)
    ends += BLUR * torch.randn_like(ends)
    old = torch.cat([ends, shapes], 1)
    routes = clustered(shapes[models], shapes[models[:ROUTES]])[0]
    mixture = GaussianMixture.of_groups(old[models], routes[routes.any(1)])
    new = mixture.completed(ends)
    shift, odds = (new - shapes) @ axes.T, mixture.log_prob(torch.cat([ends, new], 1))
    odds -= mixture.log_prob(old)
    return shift.index_fill_(0, models, 0), odds.index_fill_(0, models, 0)
