"""Trajectory optimisation: from a draft to splines that are safe and within the limits.

Accelerated gradient descent (Nesterov) lowers the sum of the squared violations, over all bodies
at once. Where speed or acceleration stays too high, the clock is stretched.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PPoly

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.swarm.arrays import Array, capped, norm
from tdcfm.swarm.body import TOLERANCE
from tdcfm.swarm.curves import SPARE_TIME, peak, stretched
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.penalties import Penalties
from tdcfm.swarm.splines import SplineBasis
from tdcfm.swarm.verify import verify_curves

_ROUNDS, _ITERATIONS = 80, 10  # of the search, and of each round between looks at the neighbours
_PATIENCE = 12  # rounds in which the worst overlap does not shrink
_HEADWAY = 0.8  # the share of the excess over the limits that a round may leave, or it has stalled
_HOPE = 4  # rounds that count as one for that, while the plan may yet be on time
_MOMENTUM = 0.93
_AIM, _WITHIN = 0.98, 0.993  # of the limits: what is aimed at, and what holds between samples too
_STRAIGHTENING = np.geomspace(0.5, 0.002, 12)  # weights of acceleration and jerk, round by round
_STEPS = (4, 32)  # the fewest and the most in a piece


class Draft(NamedTuple):
    """Frames (k, n, d) at even steps, which may start and stop at full speed.

    A piece of spline can follow `frames_a_piece` of them closely. A `gentle` draft has no route or
    timetable to keep, so it is straightened, and spare time goes into speeding up and slowing down.
    """

    frames: Array
    duration: float
    frames_a_piece: int = 1
    gentle: bool = False


def smooth(
    draft: Draft,
    least: float,
    pieces: int,
    limits: SafetyLimits,
    walls: Sequence[Obstacle],
    rng: np.random.Generator,
    tell: Callable[[float], None],
) -> PPoly:
    """Verified curves in that many `pieces`, from rest to rest, or else `RuntimeError`.

    They take the time `least`, or more if the limits need it. `tell` is given the share of the
    work that is done.
    """
    length = (len(draft.frames) - 1) * float(norm(np.diff(draft.frames, axis=0)).max())
    steps = pieces * int(np.clip(math.ceil(length / pieces / limits.radius), *_STEPS))
    basis = SplineBasis(pieces, max(steps, 64))
    duration, ramp = _timing(draft, least, pieces, limits)
    x = _eased(draft.frames, basis.shares, ramp / duration)
    # Whatever meets exactly head-on would have no side to pass on.
    astir = (x != x[0]).any((0, 2)) | any(wall.motion is not None for wall in walls)
    nudge = 0.01 * limits.radius * astir[:, None] * rng.standard_normal(x[0].shape)
    x[1:-1] += np.sin(np.pi * basis.shares[1:-1, None, None]) ** 2 * nudge
    descent = _Descent(basis, x, limits, walls)
    for weight in _STRAIGHTENING if draft.gentle else ():
        descent.look_around(duration)
        descent.run(duration, weight)
    best, idle, worst_fault, needs = -math.inf, 0, TOLERANCE, [math.inf] * _HOPE
    for _ in range(_ROUNDS):
        clearance, excess = descent.look_around(duration)
        fault = max(1 - clearance, excess - 1, 0)
        worst_fault = max(worst_fault, fault)
        tell(1 - math.sqrt(fault / worst_fault))
        needs.append(excess * duration)
        earlier = needs[-2 if duration > least else -1 - _HOPE] / duration
        stalled = excess - _AIM > _HEADWAY * (earlier - _AIM)
        if clearance > 1 - TOLERANCE and excess < (1.005 if stalled else _WITHIN):
            with suppress(RuntimeError):
                curves = _finished(basis.curves(descent.points, duration), least, limits, walls)
                # A peak between the samples is no reason to be late while the search gains.
                if stalled or duration > least or curves.x[-1] < least * (1 + 1e-9):
                    return curves
        best, idle = (clearance, 0) if clearance > best + 1e-3 else (best, idle + 1)
        if idle > _PATIENCE and excess < 1:
            break
        if stalled and excess > _WITHIN:
            duration *= (excess / _AIM) ** 0.3  # part of the way, since the peaks fall again
        descent.run(duration, 0.0)
    return _finished(basis.curves(descent.points, duration), least, limits, walls)


class _Descent:
    """Control points on their way downhill."""

    def __init__(
        self, basis: SplineBasis, draft: Array, limits: SafetyLimits, walls: Sequence[Obstacle]
    ) -> None:
        self.basis, self.limits = basis, limits
        self.points = self._before = self._above_floor(basis.fit(draft))
        self._penalties = Penalties(limits, walls, draft)

    def look_around(self, duration: float) -> tuple[float, float]:
        """The worst clearance as a share of what is needed, and the slowdown that limits ask."""
        unit_time = duration * self.basis.scale
        peaks = (norm(self.basis.at(self.points, k)).max() / unit_time**k for k in (1, 2))
        x, times = self.basis.at(self.points), duration * self.basis.shares
        return self._penalties.look_around(x, times), self.limits.slowdown(*peaks)

    def run(self, duration: float, weight: float) -> None:
        """One round of iterations, with that weight on the squares of acceleration and jerk."""
        unit_time = _AIM * duration * self.basis.scale
        most = self.limits.acceleration * unit_time**2
        # Full acceleration is to build up over no less than the basis's own scale of time.
        bounds = self.limits.speed * unit_time, most, most
        for _ in range(_ITERATIONS):
            trial = self.points + _MOMENTUM * (self.points - self._before)
            forces = [self._penalties.force(self.basis.at(trial))]
            for order, bound in enumerate(bounds, 1):
                rate = self.basis.at(trial, order)
                kept = capped(rate, bound) if bound < math.inf else rate
                forces.append((1 - weight * (order > 1)) * kept - rate)
            change = self.basis.descent(forces)
            self._before, self.points = self.points, self._above_floor(trial + change)
            # A body that nothing pushes any more would coast on, far off its route.
            free = ~change.any((0, 2))
            self._before[:, free] = self.points[:, free]

    def _above_floor(self, points: Array) -> Array:
        """A spline lies in the convex hull of its control points."""
        if self.limits.floor > -math.inf:
            points[3:-3, :, -1] = np.maximum(points[3:-3, :, -1], self.limits.floor)
        return points


def _timing(draft: Draft, least: float, pieces: int, limits: SafetyLimits) -> tuple[float, float]:
    """The duration of a trapezoidal speed profile along the draft, and of each of its ramps."""
    moves = norm(np.diff(draft.frames, axis=0))
    # Where the draft is on time, bursts of speed can be evened out. In a queue they cannot.
    length = moves.sum(0).max() if draft.duration <= 1.001 * least else len(moves) * moves.max()
    length = max(float(length), limits.radius)
    speed = _AIM * min(limits.speed, math.sqrt(length * limits.acceleration))
    cruise = length / speed
    duration = max(cruise + (speed / limits.acceleration if speed < math.inf else 0), least)
    ramp = duration - cruise
    if not draft.gentle:
        ramp = min(ramp, 2 * length / duration / limits.acceleration)
    return duration, float(np.clip(ramp, duration / pieces / 2, duration / 2))


def _eased(frames: Array, shares: Array, ramp: float) -> Array:
    """The draft at `shares` of the time, if it speeds up and slows down over the share `ramp`."""
    middles = (shares[:-1] + shares[1:]) / 2
    pace = np.sin(np.pi / 2 * np.minimum(np.minimum(middles, 1 - middles) / ramp, 1)) ** 2
    place = np.r_[0, pace.cumsum()] / pace.sum() * (len(frames) - 1)
    before = np.minimum(place.astype(int), len(frames) - 2)
    x = frames[before] + (place - before)[:, None, None] * np.diff(frames, axis=0)[before]
    x[-1] = frames[-1]
    return x


def _finished(
    curves: PPoly, least: float, limits: SafetyLimits, walls: Sequence[Obstacle]
) -> PPoly:
    """The curves on the quickest clock that the limits and `least` allow, verified."""
    factor = SPARE_TIME * limits.slowdown(peak(curves, 1), peak(curves, 2))
    moving = any(wall.motion is not None for wall in walls)
    curves = stretched(curves, max(factor, 1.0 if moving else least / curves.x[-1]))
    verify_curves(curves, limits, walls)
    return curves
