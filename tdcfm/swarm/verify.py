"""The last word on a plan. It looks only at the finished paths."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.solution.paths import Paths
from tdcfm.swarm.arrays import TINY, close_pairs, dot, norm
from tdcfm.swarm.body import TOLERANCE
from tdcfm.swarm.walls import Walls, covered

_SUBSTEPS = 4  # over each of which a moving obstacle is taken to move straight
_SEGMENTS = 200_000  # tested against a wall at once


def verify_swarm(
    paths: Paths, radius: float, walls: Sequence[Obstacle] = (), max_speed: float | None = None
) -> None:
    """Raise `RuntimeError` if bodies overlap, touch one of `walls` or go too fast.

    Bodies move straight from each point of `paths` to the next, and every instant counts.

    >>> x = torch.tensor([[[0.0, 0], [2, 0]], [[2, 0], [0, 0]]])
    >>> verify_swarm(Paths(torch.tensor([0.0, 1]), x), radius=0.1)
    Traceback (most recent call last):
    RuntimeError: Bodies 0 and 1 overlap at t = 0.5.
    """
    t, x = (v.detach().to("cpu", torch.float64) for v in (paths.t, paths.x))
    if not x.isfinite().all():
        raise RuntimeError("The paths hold NaN or infinity.")
    least = radius * (1 - TOLERANCE)
    _check_pairs(t, x, 2 * least)
    block = max(_SEGMENTS // x.shape[1], 1)
    for wall in walls:
        for first in range(0, len(t) - 1, block):
            _check_wall(t[first : first + block + 1], x[first : first + block + 1], wall, least)
    if max_speed is not None:
        speed = x.diff(dim=0).norm(dim=-1) / t.diff()[:, None]
        for step, body in (speed > max_speed * (1 + TOLERANCE)).nonzero()[:1].tolist():
            raise RuntimeError(f"Body {body} is over the speed limit at t = {t[step]:.6g}.")


def _check_pairs(t: torch.Tensor, x: torch.Tensor, least: float) -> None:
    for step, (before, after) in enumerate(pairwise(x.numpy())):
        move = after - before
        i, j = close_pairs(before + move / 2, least + norm(move - move.mean(0)).max())
        offset, change = before.take(i, 0) - before.take(j, 0), move.take(i, 0) - move.take(j, 0)
        when = np.clip(-dot(offset, change) / (dot(change, change) + TINY), 0, 1)
        for pair in np.flatnonzero(norm(offset + when[:, None] * change) < least)[:1]:
            now = t[step].lerp(t[step + 1], when[pair])
            raise RuntimeError(f"Bodies {i[pair]} and {j[pair]} overlap at t = {now:.6g}.")


def _check_wall(t: torch.Tensor, x: torch.Tensor, wall: Obstacle, least: float) -> None:
    if wall.motion is not None:
        t, x = _subdivided(t), _subdivided(x)
        x = wall.local(t.tolist(), x)
    doubtful = wall.shape.touches(x[:-1], x[1:], least).nonzero()
    # A shape may understate its distance part of the way, where the two ends prove it safe.
    a, b = (ends[tuple(doubtful.T)].numpy() for ends in (x[:-1], x[1:]))
    room = Walls([wall.shape]).room
    proven = covered(norm(b - a), room(a), room(b), least)
    for step, body in doubtful.numpy()[~proven][:1].tolist():
        kind = "a wall" if wall.motion is None else "a moving obstacle"
        raise RuntimeError(f"Body {body} touches {kind} at t = {t[step]:.6g}.")


def _subdivided(v: torch.Tensor) -> torch.Tensor:
    between = [v[:-1].lerp(v[1:], part / _SUBSTEPS) for part in range(_SUBSTEPS)]
    return torch.cat([torch.stack(between, 1).flatten(0, 1), v[-1:]])
