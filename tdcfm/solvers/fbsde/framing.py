"""The first guess for any problem: a frame of moving Gaussians, fitted to its bridges."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tdcfm.density.diagonal import FEW_DIMS
from tdcfm.density.mixture import GaussianMixture
from tdcfm.interpolants import Scene
from tdcfm.marginals import Samples
from tdcfm.marginals.constraint import Constraint
from tdcfm.measuring.structure import DRAWS, Structure
from tdcfm.nets import Frame
from tdcfm.nets.frame import MOST_GROUPS
from tdcfm.nets.guides import guide_of
from tdcfm.nets.knots import KnotMixture
from tdcfm.nets.potentials import MixtureBridge
from tdcfm.problem import Problem
from tdcfm.sde import Clock
from tdcfm.sde.reference import LinearReference
from tdcfm.solvers.fbsde.policy import obstacle_groups

MOST_LABELS, PATHS_PER_LABEL = 64, 40
PATHS_PER_NUMBER = 20  # of a component's mean
COMPONENT_AXES = 256  # in all components: every use of the drift takes time in proportion
PIECES = 6  # of a path, between the knots of a guess that must follow costs
EM_ROUNDS = 6  # for components that begin near their places
JUDGED_INSTANTS, JUDGED_PATHS = 11, 2048  # on which two first guesses are compared
TABLE_STEPS, TABLE_NUMBERS = 400, 2**23


def fit_frame(
    problem: Problem, paths: Tensor, steps: int, structures: tuple[Structure, ...], screen: bool
) -> Frame:
    """The frame of paths (instants, n, d), for a net that is told of this problem's obstacles."""
    times, normals = problem.clock(len(paths) - 1).times, []
    for obstacle in problem.obstacles:
        distance, normal = obstacle.distance_and_normal(times, paths[:, :256].contiguous())
        normals.append(normal[distance.abs() <= distance.abs().quantile(0.1)])
    first, last = map(_labels, problem.constraints, structures, (paths[0], paths[-1]), strict=True)
    walls = torch.cat(normals) if normals else None
    return Frame.fit(
        paths, problem.clock(steps), *context_of(problem), walls, (first, last), screen
    )


def likelier(frame: Frame, bridge: MixtureBridge, paths: Tensor, clock: Clock) -> Frame:
    """`frame`, or that of a `bridge` which ignores the costs: whichever explains the paths better.

    The bridge has the ends' fine structure, but the costs may draw the crowd far from it.
    """
    costless = Frame.of_guess(bridge, paths, clock, frame.has_drift, frame.shapes)
    return max(frame, costless, key=lambda each: _log_likelihood(each, paths))


def are_intricate(structures: tuple[Structure, ...]) -> bool:
    """Whether the ends have densities, and one has more parts than groups of paths can follow."""
    return not any(end.singular for end in structures) and any(map(_has_many_parts, structures))


def _has_many_parts(structure: Structure) -> bool:
    return structure.components > 0.75 * MOST_GROUPS


def _log_likelihood(frame: Frame, paths: Tensor) -> float:
    """The mean log-density of paths (instants, n, d) under the frame's first guess."""
    rows = torch.linspace(0, len(paths) - 1, JUDGED_INSTANTS).round().long()
    times, x = (rows * frame.horizon / (len(paths) - 1)).to(paths), paths[rows, :JUDGED_PATHS]
    return float(guide_of(frame)(times, frame.turn(x - frame.center).mT).log_density.mean())


def context_of(problem: Problem) -> tuple[bool, int]:
    """Whether a net is told of f, and of how many obstacles."""
    return problem.dynamics.has_drift, len(obstacle_groups(problem))


def fit_knots(scene: Scene, paths: Tensor) -> KnotMixture:
    """A Gaussian mixture of paths (instants, n, d), or of their two ends alone."""
    problem, last = scene.problem, len(paths) - 1
    rows = torch.linspace(0, last, min(PIECES, last) + 1).round().long()
    finer = math.ceil(min(scene.steps, TABLE_STEPS) / last)
    reference = LinearReference(problem.affine_drift, problem.clock(finer * last))
    ends = paths[[0, -1], :, : problem.positions].cpu().double()
    if goals := Samples(ends[1]).atoms:
        labels = goals.nearest(ends[1])
        if starts := Samples(ends[0]).atoms:  # each common pair of points gets a group of its own
            both = labels + len(goals.shares) * (1 + starts.nearest(ends[0]))
            labels = both.where(both.bincount()[both] >= PATHS_PER_LABEL, labels)
        groups = one_hot(labels.unique(return_inverse=True)[1]).T.double()
    else:
        x = torch.cat(
            [paths[0], paths[-1], paths[last // 2, :, : problem.positions * (last > 1)]], 1
        )
        x = (x - x.mean(0)) / x.std(0).clamp_min(1e-30)
        room = TABLE_NUMBERS // (finer * last * problem.dim**2)
        most = min(MOST_LABELS, room, len(x) // (PATHS_PER_NUMBER * problem.dim * (len(rows) - 1)))
        most = max(min(most, COMPONENT_AXES // problem.dim), 1)
        groups = _mixture_of_paths(x, problem, most).shares(x).double()
    return KnotMixture.fit(reference, finer * rows, paths[rows], groups[groups.sum(1) >= 1])


def _mixture_of_paths(x: Tensor, problem: Problem, most: int) -> GaussianMixture:
    """For rows (n, c) that begin with a path's first and last state: the likelier of two fits.

    Splitting components stalls on a row of modes that the other coordinates blur. The ends'
    positions alone show such modes, so the second fit starts from every pair of them.
    """
    seen = x[: min(DRAWS, 3 * len(x) // 4)]
    ends = (seen[:, start : start + problem.positions] for start in (0, problem.dim))
    first, last = (GaussianMixture.fit(end, most).shares(end) for end in ends)
    pairs = (first[:, None] * last).flatten(0, 1)
    count = int((pairs.sum(1) > 2 * x.shape[1]).sum().clamp(1, most))
    paired = GaussianMixture.of_groups(seen, pairs[pairs.sum(1).topk(count).indices])
    fits = GaussianMixture.fit(seen, most), paired.refit(seen, EM_ROUNDS)
    unseen = x[len(seen) :][:DRAWS]
    return max(fits, key=lambda fit: float(fit.log_prob(unseen).mean())).refit(x, EM_ROUNDS)


def _labels(end: Constraint, structure: Structure, x: Tensor) -> Tensor | None:
    """Which part of an end each of x (n, d) is in, (k, n), if groups of paths might mix them up."""
    if end.atoms:
        labels = one_hot(end.atoms.nearest(x)).T.double()
    elif _has_many_parts(structure) and x.shape[1] <= FEW_DIMS:
        most = min(MOST_LABELS, len(x) // PATHS_PER_LABEL)
        labels = GaussianMixture.fit(x, most).shares(x).double()
    else:
        return None
    return labels[labels.sum(1) >= 1]
