"""First paths for agents whose noise is a matrix: the reference's mean, bent round the walls."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from tdcfm.geometry.shape import length
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.linear_action import LinearAction
from tdcfm.interpolants.routes import find_routes
from tdcfm.marginals import Samples
from tdcfm.problem import Problem
from tdcfm.sde import Brownian

LOOSENESS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)  # of the reference's variance, tried in turn


def spline_routes(
    scene: Scene, x0: Tensor, x1: Tensor, levels_for: Callable[[int], list[list[int]]]
) -> tuple[list[list[int]], Tensor]:
    """The clocks for so many corners, and paths (instants, n, d) on the coarsest.

    Each path is the smoothest smoothing spline of its route's positions that touches no wall.
    """
    problem, seen = scene.problem, scene.problem.positions
    corners = _corners(scene, x0[:, :seen], x1[:, :seen]) if problem.obstacles else x0[None]
    levels = levels_for(4 * len(corners))
    action, x = LinearAction(scene, levels[0], x0), x0.new_zeros(len(levels[0]), *x0.T.shape)
    x[0], x[-1] = x0.T, x1.T
    blocks = action.blocks([0, len(x) - 1])
    x = mean = blocks.line(x)
    if len(corners) == 1:
        return levels, x.mT
    # The route is taken at the pace of the reference's own mean.
    miss = (_along(corners, _progress(mean[:, :seen].mT)).mT - mean[:, :seen]).flatten(0, 1)
    probes = torch.zeros(len(x), problem.dim, len(miss)).to(x)
    probes[:, :seen] = torch.eye(len(miss)).to(x).unflatten(0, (len(x), seen))
    covariance = blocks.smoothed(probes).double()
    among = covariance[:, :seen].flatten(0, 1)
    for looseness in LOOSENESS:
        ridge = looseness * among.trace() * torch.eye(len(among)).to(among)
        bent = mean + (covariance @ torch.linalg.solve(among + ridge, miss.double())).to(x)
        ways = x.mT
        stuck = problem.free_space.touches(action.times[:-1], ways[:-1], action.times[1:], ways[1:])
        if looseness == LOOSENESS[0]:  # soft obstacles have a say in the route too
            stuck[0] |= bool(problem.soft_obstacles)
        x = torch.where(stuck.any(0), bent, x)
    return levels, x.mT


def without_momentum(problem: Problem, a: Tensor, b: Tensor, noise: float) -> Problem:
    """Brownian agents between positions (n, d), among the same obstacles. `noise` is ∫σ² dt."""
    walls = [(1.0, each) for each in problem.spatial_obstacles]
    return problem.changed(
        source=Samples(a.cpu().double()),
        target=Samples(b.cpu().double()),
        interaction=problem.fields.combine(walls),
        dynamics=Brownian((noise / problem.horizon) ** 0.5),
    )


def _corners(scene: Scene, a: Tensor, b: Tensor) -> Tensor:
    """Those of the routes that agents with no momentum would take, with as much noise."""
    spread = scene.reference.whole().covariance[0].diagonal()[: a.shape[1]].max()
    plain = without_momentum(scene.problem, a, b, float(spread) / 4)
    return find_routes(replace(scene, problem=plain), a, b)


def _progress(x: Tensor) -> Tensor:
    """The share (instants, n) of its length that each path (instants, n, d) has covered."""
    covered = length(x.diff(dim=0)).cumsum(0)
    return torch.cat([torch.zeros_like(covered[:1]), covered / covered[-1]])


def _along(corners: Tensor, shares: Tensor) -> Tensor:
    """Points (instants, n, d) at those shares of the routes' lengths."""
    marks = _progress(corners)
    leg = torch.searchsorted(marks.T.contiguous(), shares.T.contiguous()).T.clamp(1, len(marks) - 1)
    before, after = marks.gather(0, leg - 1), marks.gather(0, leg)
    within = ((shares - before) / (after - before).clamp_min(1e-30)).clamp(0, 1)[..., None]
    leg = leg[..., None].expand(-1, -1, corners.shape[2])
    return corners.gather(0, leg - 1).lerp(corners.gather(0, leg), within)
