"""The frame that a net starts from."""

import torch
from torch import Tensor

from tdcfm.nets import Frame
from tdcfm.problem import Problem
from tdcfm.solvers.fbsde.policy import obstacle_groups


def fit_frame(problem: Problem, paths: Tensor, steps: int) -> Frame:
    """The frame of paths (instants, n, d), for a net that is told of this problem's obstacles."""
    times, normals = problem.clock(len(paths) - 1).times, []
    for obstacle in problem.obstacles:
        distance, normal = obstacle.distance_and_normal(times, paths[:, :256].contiguous())
        normals.append(normal[distance.abs() <= distance.abs().quantile(0.1)])
    sees = (problem.dynamics.has_drift, len(obstacle_groups(problem)))
    return Frame.fit(paths, problem.clock(steps), *sees, torch.cat(normals) if normals else None)
