"""The last word on a plan. It looks only at the finished paths."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import PPoly

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.solution.paths import Paths
from tdcfm.swarm.arrays import Array, Index, near_misses, norm
from tdcfm.swarm.body import TOLERANCE
from tdcfm.swarm.curves import hulls, peak
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.movers import shifts

_SUBSTEPS = 4  # into which a doubtful step is cut; a moving obstacle goes straight over each
_SEGMENTS = 200_000  # tested against a wall at once
_SAG = 0.02  # radii by which a curve may leave the chords that are tested first
_MOST_STEPS = 4000  # of that first test


class _Doubt(NamedTuple):
    """Bodies that come too near each other, or one that comes too near the wall `touched`."""

    step: int
    bodies: Index
    time: float
    touched: str = ""

    def error(self, names: Index) -> RuntimeError:
        rows, when = names[self.bodies], f"at t = {self.time:.6g}."
        if self.touched:
            return RuntimeError(f"Body {rows[0]} touches {self.touched} {when}")
        return RuntimeError(f"Bodies {rows[0]} and {rows[1]} overlap {when}")


def verify_swarm(
    paths: Paths,
    radius: float,
    walls: Sequence[Obstacle] = (),
    max_speed: float | None = None,
    *,
    downwash: float = 1.0,
    floor: float | None = None,
) -> None:
    """Raise `RuntimeError` if bodies overlap, touch `walls`, go below `floor` or go too fast.

    Bodies move straight from each point of `paths` to the next, and every instant counts.

    >>> x = torch.tensor([[[0.0, 0], [2, 0]], [[2, 0], [0, 0]]])
    >>> verify_swarm(Paths(torch.tensor([0.0, 1]), x), radius=0.1)
    Traceback (most recent call last):
    RuntimeError: Bodies 0 and 1 overlap at t = 0.5.
    """
    t, x = (v.detach().to("cpu", torch.float64).numpy() for v in (paths.t, paths.x))
    limits = SafetyLimits.checked(x.shape[-1], radius, max_speed, None, downwash, floor)
    verify_lines(t, x, limits, walls)


def verify_lines(t: Array, x: Array, limits: SafetyLimits, walls: Sequence[Obstacle]) -> None:
    """Check bodies that move straight between the frames `x` (k, n, d), at times `t` (k,)."""
    if not np.isfinite(x).all():
        raise RuntimeError("The paths hold NaN or infinity.")
    for doubt in _doubts(t, x, limits, walls, 0.0):
        raise doubt.error(np.arange(x.shape[1]))
    speed = norm(np.diff(x, axis=0)) / np.diff(t)[:, None]
    for step, body in np.argwhere(speed > limits.speed * (1 + TOLERANCE))[:1]:
        raise RuntimeError(f"Body {body} is over the speed limit at t = {t[step]:.6g}.")
    _check_floor(x, limits)


def verify_curves(curves: PPoly, limits: SafetyLimits, walls: Sequence[Obstacle]) -> None:
    """Check piecewise polynomials at every instant.

    Over a time h, a curve whose acceleration is at most a stays within a h² / 8 of its chord. So
    chords with that much room to spare prove it safe, and the others are cut shorter.
    """
    if not np.isfinite(curves.c).all():
        raise RuntimeError("The paths hold NaN or infinity.")
    acceleration = peak(curves, 2)
    if limits.slowdown(peak(curves, 1), acceleration) > 1 + TOLERANCE:
        raise RuntimeError("The paths are over the limit of speed or of acceleration.")
    if limits.floor > -math.inf:
        for hull in hulls(curves):
            _check_floor(hull, limits)

    def check(part: PPoly, names: Index, t: Array) -> None:
        sag = acceleration * (t[1] - t[0]) ** 2 / 8
        x, doubted = part(t), np.zeros((len(t) - 1, len(names)), bool)
        for doubt in _doubts(t, x, limits, walls, sag):
            if sag < TOLERANCE * limits.radius / 4:
                raise doubt.error(names)
            doubted[doubt.step, doubt.bodies] = True
        for step in np.flatnonzero(doubted.any(1)):
            fewer = PPoly(part.c[:, :, doubted[step]], part.x)
            check(fewer, names[doubted[step]], _subdivided(t[step : step + 2]))

    steps = steps_for(curves, acceleration, limits.radius)
    check(curves, np.arange(curves.c.shape[2]), np.linspace(0, curves.x[-1], steps + 1))


def steps_for(curves: PPoly, acceleration: float, radius: float) -> int:
    """The number of equal steps whose chords stay close to curves with that peak acceleration."""
    steps = math.ceil(curves.x[-1] * math.sqrt(acceleration / (8 * _SAG * radius)))
    return max(min(steps, _MOST_STEPS), 2 * (len(curves.x) - 1), 64)


def _check_floor(x: Array, limits: SafetyLimits) -> None:
    for _, body in np.argwhere(x[..., -1] < limits.floor - TOLERANCE * limits.radius)[:1]:
        raise RuntimeError(f"Body {body} goes below the floor.")


def _doubts(
    t: Array, x: Array, limits: SafetyLimits, walls: Sequence[Obstacle], spare: float
) -> Iterator[_Doubt]:
    """Every straight step that is unsafe for bodies wider by `spare`."""
    least, squashed = limits.radius * (1 - TOLERANCE) + spare, limits.squashed(x)
    for step in range(len(t) - 1):
        pairs = near_misses(squashed[step], squashed[step + 1], 2 * least)
        for i, j, when, _ in zip(*pairs, strict=True):
            yield _Doubt(step, np.array([i, j]), t[step] + when * (t[step + 1] - t[step]))
    block = max(_SEGMENTS // x.shape[1], 1)
    for wall in walls:
        kind = "a wall" if wall.motion is None else "a moving obstacle"
        for first in range(0, len(t) - 1, block):
            steps = slice(first, first + block + 1)
            for step, body in first * np.array([1, 0]) + _touches(t[steps], x[steps], wall, least):
                yield _Doubt(step, np.array([body]), t[step], kind)


def _touches(t: Array, x: Array, wall: Obstacle, least: float) -> Index:
    """Rows of the step and the body, for the moves that come within `least` of the wall."""
    substeps = 1 if wall.motion is None else _SUBSTEPS
    if wall.motion is not None:
        x = _subdivided(x) - shifts(wall, _subdivided(t))[:, None]
    points = torch.from_numpy(x)
    return wall.shape.touches(points[:-1], points[1:], least).nonzero().numpy() // (substeps, 1)


def _subdivided(v: Array) -> Array:
    between = [v[:-1] + part / _SUBSTEPS * np.diff(v, axis=0) for part in range(_SUBSTEPS)]
    return np.concatenate([np.stack(between, 1).reshape(-1, *v.shape[1:]), v[-1:]])
