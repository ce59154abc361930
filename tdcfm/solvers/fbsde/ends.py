"""End points for training, with as little sampling noise as can be had cheaply."""

import copy
import math

import torch
from torch import Tensor

from tdcfm.density.diagonal import FEW_DIMS, DiagonalMixture, principal_axes
from tdcfm.marginals import Samples
from tdcfm.marginals.constraint import Constraint
from tdcfm.problem import Problem
from tdcfm.support.checks import settle

SURPLUS, FEWEST_DRAWN = 8, 2**13  # points drawn for each one that is kept; in all
DRAWN_NUMBERS = 2**24
OUTLYING, MOST_OUTLIERS = 10.0, 0.005  # times the radius that holds 99% of an end; share of it


def without_outliers(problem: Problem) -> Problem:
    """The problem without those few samples of a density that lie very far from all the rest.

    Their squared errors would drown all others. Leaving out a share s costs about s nats.
    """
    kept = []
    for end in problem.constraints:
        given = end.marginal
        if isinstance(given, Samples) and not given.atoms:
            away = (given.points - given.points.median(0).values).norm(dim=1)
            near = away <= OUTLYING * away.kthvalue(math.ceil(0.99 * len(away))).values
            if 0 < given.shares[~near].sum() <= MOST_OUTLIERS:
                given = Samples(given.points[near], given.shares[near], given.bandwidth)
        kept.append(end._replace(end=given))
    trimmed = copy.copy(problem)
    settle(trimmed, source=kept[0].marginal, target=kept[1].marginal, constraints=tuple(kept))
    return trimmed


def draw_evenly(problem: Problem, end: Constraint, n: int, like: Tensor) -> Tensor:
    """n points of an end, stratified so that every region has very nearly its share.

    Of several such sets, that with the truest means and variances is taken: a policy fitted to a
    few hundred paths would inherit their errors.
    """
    wanted = max(SURPLUS, 2 ** math.ceil(math.log2(FEWEST_DRAWN / n)))
    surplus = max(1, min(wanted, DRAWN_NUMBERS // (n * problem.dim)))
    points = problem.draw(end, surplus * n).to(like)
    cells = points[None]
    while len(cells) < n / 16 and cells.shape[1] % 2 == 0 and surplus > 1:
        widest = cells[:, :64].var(1).argmax(1)[:, None, None]
        order = cells.gather(2, widest.expand(-1, cells.shape[1], 1)).argsort(1)
        cells = cells.gather(1, order.expand_as(cells)).reshape(2 * len(cells), -1, points.shape[1])
    sets = cells.reshape(n, surplus, -1)
    z = (sets - points.mean(0)) / points.std(0).clamp_min(1e-30)
    miss = z.mean(0).square() + (z.square().mean(0) - 1).square() / 2
    return sets[torch.randperm(n), int(miss.sum(1).argmin())]


def repaired(problem: Problem, end: Constraint, paths: Tensor) -> Tensor:
    """Paths (instants, n, d) sheared and resampled so that they finish on `end`, mode by mode."""
    if end.atoms:
        goals = end.atoms.nearest(paths[-1])
        shift = end.atoms.points.to(paths)[goals] - paths[-1]
        weights = (
            end.atoms.shares.to(paths.device) / goals.bincount(minlength=len(end.atoms.shares))
        )[goals].to(paths)
    else:
        shift, weights = _correction(problem, end, paths[-1])
    paths.addcmul_(
        torch.linspace(0, 1, len(paths), dtype=torch.float64).to(paths)[:, None, None], shift
    )
    return resampled(paths, weights)


def resampled(paths: Tensor, weights: Tensor) -> Tensor:
    """As many paths (instants, n, d) again, by systematic resampling with weights (n,)."""
    marks = (torch.arange(len(weights)).to(weights) + 0.5) * weights.mean()
    return paths[:, torch.searchsorted(weights.cumsum(0), marks).clamp_max(len(weights) - 1)]


def _correction(problem: Problem, end: Constraint, points: Tensor) -> tuple[Tensor, Tensor]:
    """Shifts (n, d) and weights (n,) that give each component the end's moments and share."""
    count = min(200_000, DRAWN_NUMBERS // problem.dim)
    truth = problem.draw(end, count).to(points)
    mixture = DiagonalMixture.fit(truth[:8192], most=16)
    wanted, z = mixture.refit(truth), mixture.local(points)
    found, shares = mixture.refit(points), mixture.joint(z).softmax(0).T
    stretch = (wanted.variances / found.variances).sqrt().clamp(0, 2)
    shift = shares @ (wanted.means - stretch * found.means) + (shares @ stretch - 1) * z
    weights = shares @ (wanted.log_weights - found.log_weights).exp()
    if problem.dim > FEW_DIMS:
        deviations = (_deviations(wanted, v) for v in (z + shift, mixture.local(truth[:8192])))
        shift += _evened(*deviations) * (shares @ wanted.variances.sqrt())
    return shift if mixture.axes is None else shift @ mixture.axes.T, weights


def _deviations(mixture: DiagonalMixture, z: Tensor) -> Tensor:
    """How many standard deviations local points (n, d) lie from their components."""
    shares = mixture.joint(z).softmax(0).T
    return (z - shares @ mixture.means) / (shares @ mixture.variances.sqrt())


def _evened(found: Tensor, wanted: Tensor) -> Tensor:
    """The shift that mends an excess spread along directions between the axes."""
    axes = principal_axes(found)
    if axes is None:
        return torch.zeros_like(found)
    found, wanted = found @ axes, wanted @ axes
    return found * ((wanted.std(0) / found.std(0)).nan_to_num(1).clamp(0, 2) - 1) @ axes.T
