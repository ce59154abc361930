"""Where and when the grid solver computes."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tdcfm.solvers.grid.mesh import Array, Mesh

LEAST_WIDTH = 0.7  # nodes: the sum of a narrower Gaussian would depend on where it is centred
FASTEST = 12.0  # step noises a step: a Gaussian's tail at twice that still fits a float


@dataclass(frozen=True, eq=False)
class Layout:
    """A mesh, and the `times` of the fields on it, with the `variance` of each step between them.

    The crowd moves at most `pace` times a step's variance, which is `temperature` times the
    problem's own. Walls to keep out of stand `margin` further out. With `blurred_ends`, as in
    files of version 1, points are spread over the gaps between them. A terminal cost is averaged
    over a Gaussian of the deviation `blur`.
    """

    mesh: Mesh
    times: tuple[float, ...]
    variance: tuple[float, ...]
    pace: float
    temperature: float = 1.0
    margin: float = 0.0
    blurred_ends: bool = True
    blur: float = 0.0

    @property
    def steps(self) -> int:
        return len(self.variance)

    @property
    def work(self) -> int:
        """The number of values in a field through time."""
        return self.mesh.size * (self.steps + 1)

    @property
    def noise(self) -> float:
        """The deviation of a typical step."""
        return math.sqrt(sum(self.variance) / self.steps)

    @cached_property
    def reach(self) -> int:
        """The longest step, in nodes."""
        most = max(self.variance)
        return math.ceil((1.6 * self.pace * most + 6.5 * math.sqrt(most)) / self.mesh.spacing)

    @cached_property
    def spent(self) -> Array:
        """The variance of all the noise before each instant."""
        return np.concatenate([[0], np.cumsum(self.variance)])

    @cached_property
    def spans(self) -> Array:
        """The time for which each instant's cost is paid. The ends are given, so they pay none."""
        return np.pad(np.subtract(self.times[2:], self.times[:-2]) / 2, 1)

    def between(self, t: float, first: int = 0, last: int | None = None) -> list[tuple[int, float]]:
        """The one or two instants round t, among `first` to `last`, and their weights."""
        k = bisect_right(self.times, t, 1, self.steps) - 1
        place = k + (t - self.times[k]) / (self.times[k + 1] - self.times[k])
        place = min(max(place, first), self.steps if last is None else last)
        k = math.floor(place + 1e-4)
        return [(k, 1.0)] if place - k < 1e-4 else [(k, k + 1 - place), (k + 1, place - k)]

    def hotter(self) -> Layout:
        """The same nodes and instants, with twice the noise."""
        variance = tuple(4 * v for v in self.variance)
        return replace(
            self, variance=variance, pace=self.pace / 4, temperature=4 * self.temperature
        )

    def coarser(self, mesh: Mesh, hotter: bool) -> Layout:
        """On a `mesh` of twice the spacing, with twice the noise or else a quarter of the steps."""
        if hotter:
            return replace(self.hotter(), mesh=mesh)
        least, usual = min(self.variance), float(np.median(self.variance))
        times, variance = merged(self.times, self.variance, 4 * least, 4 * usual)
        return replace(self, mesh=mesh, times=times, variance=variance)


def merged(
    times: tuple[float, ...], variance: tuple[float, ...], least: float, usual: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Join steps until each has the variance `usual`; towards the ends, only `least`."""
    total, kept = np.concatenate([[0], np.cumsum(variance)]), [0]
    for k in range(1, len(total) - 1):
        before, after = total[kept[-1]], total[-1] - total[k]
        wanted = max(least, min(usual, before, after / 2))
        if min(total[k] - before, after) >= wanted * (1 - 1e-9):
            kept.append(k)
    kept.append(len(total) - 1)
    return tuple(times[k] for k in kept), tuple(np.diff(total[kept]).tolist())
