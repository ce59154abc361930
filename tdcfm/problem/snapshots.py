"""Smooth paths through unpaired snapshots: the momentum Schrödinger bridge (Chen et al. 2019)."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch

from tdcfm.marginals import Marginal, Samples, as_marginal
from tdcfm.problem.problem import Problem
from tdcfm.sde import Brownian, SecondOrder
from tdcfm.support.checks import as_number
from tdcfm.support.randomness import seeded

SPACED_POINTS = 2048  # of a snapshot, among which neighbours are looked for


def from_snapshots(snapshots: Mapping[float, Any], sigma: Any = None) -> Problem:
    """The problem of least acceleration through the points (n, d) seen at each time.

    Its state is (position, velocity), and its clock starts at the first snapshot. Two snapshots
    say nothing of acceleration, so between just two the agents are Brownian.

    Left out, `sigma` is such that midway between two snapshots the noise is as large as the gaps
    between their points, which is the finest structure that they can show.

    >>> from tdcfm import gaussian
    >>> problem = from_snapshots({day: gaussian([day, day**2]) for day in (2, 3, 5)})
    >>> problem.dim, problem.horizon, list(problem.waypoints)
    (4, 3.0, [1.0])
    """
    if not isinstance(snapshots, Mapping) or len(snapshots) < 2:
        raise ValueError("from_snapshots needs two or more times, as in {0: first, 1: second}")
    timed = [(as_number(t, "a snapshot's time"), points) for t, points in snapshots.items()]
    timed.sort(key=lambda pair: pair[0])
    ends = {t - timed[0][0]: as_marginal(x, f"the snapshot at t = {t:g}") for t, x in timed}
    (_, source), *waypoints, (horizon, target) = ends.items()
    for (t, _), end in zip(timed, ends.values(), strict=True):
        if end.dim != source.dim:
            raise ValueError(
                f"the snapshot at t = {t:g} has {end.dim} coordinates and the first {source.dim}; "
                "give them the same ones"
            )
    if sigma is None:
        spacing = math.sqrt(sum(_spacing(end) ** 2 for end in ends.values()) / len(ends))
        span = max(after - before for before, after in pairwise(ends))
        # The variance midway is σ² span / 4 without momentum. With it, it is σ² span³ over 48 if
        # the velocities at the ends are free, and over 192 if given; the neighbours half fix them.
        sigma = spacing * math.sqrt(96 / span**3 if waypoints else 4 / span)
    dynamics = SecondOrder(source.dim, sigma) if waypoints else Brownian(sigma)
    return Problem(source, target, None, dynamics, horizon, waypoints=dict(waypoints))


@seeded(0)
def _spacing(end: Marginal) -> float:
    """The median gap from a point to the nearest other one, along one axis."""
    x = end.points.unique(dim=0) if isinstance(end, Samples) else end.sample(SPACED_POINTS)
    if len(x) < 2:
        raise ValueError("a snapshot of one point shows no scale for the noise; give sigma")
    x = x[torch.randperm(len(x))[:SPACED_POINTS]] - x[0]
    return float(torch.cdist(x, x).fill_diagonal_(math.inf).amin(1).median()) / math.sqrt(end.dim)
