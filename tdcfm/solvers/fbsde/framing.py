"""The first guess for any problem: a frame of moving Gaussians, fitted to its bridges."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tdcfm.density.diagonal import FEW_DIMS
from tdcfm.density.mixture import GaussianMixture
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.structure import Structure
from tdcfm.nets import Frame
from tdcfm.nets.frame import MOST_GROUPS
from tdcfm.problem import Problem
from tdcfm.solvers.fbsde.policy import obstacle_groups

MOST_LABELS, PATHS_PER_LABEL = 64, 40


def fit_frame(
    problem: Problem, paths: Tensor, steps: int, structures: tuple[Structure, ...], screen: bool
) -> Frame:
    """The frame of paths (instants, n, d), for a net that is told of this problem's obstacles."""
    times, normals = problem.clock(len(paths) - 1).times, []
    for obstacle in problem.obstacles:
        distance, normal = obstacle.distance_and_normal(times, paths[:, :256].contiguous())
        normals.append(normal[distance.abs() <= distance.abs().quantile(0.1)])
    first, last = map(_labels, problem.constraints, structures, (paths[0], paths[-1]))
    sees = (problem.dynamics.has_drift, len(obstacle_groups(problem)))
    walls = torch.cat(normals) if normals else None
    return Frame.fit(paths, problem.clock(steps), *sees, walls, (first, last), screen)


def _labels(end: Constraint, structure: Structure, x: Tensor) -> Tensor | None:
    """Which part of an end each of x (n, d) is in, (k, n), if groups of paths might mix them up."""
    if end.atoms:
        labels = one_hot(end.atoms.nearest(x)).T.double()
    elif structure.components > 0.75 * MOST_GROUPS and x.shape[1] <= FEW_DIMS:
        most = min(MOST_LABELS, len(x) // PATHS_PER_LABEL)
        labels = GaussianMixture.fit(x, most).shares(x).double()
    else:
        return None
    return labels[labels.sum(1) >= 1]
