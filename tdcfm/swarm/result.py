"""A swarm's plan: its paths, its figures, and its files for flight."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike

import numpy as np
from scipy.interpolate import PPoly
from scipy.spatial import KDTree

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.solution.paths import Paths
from tdcfm.swarm.arrays import Array, near_misses, norm
from tdcfm.swarm.curves import peak
from tdcfm.swarm.flight_files import write_crazyswarm, write_skybrush
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.roster import Roster


@dataclass(frozen=True)
class SwarmSummary:
    """The figures of a plan. Printing it gives one line for each.

    `arrivals` holds the time of each waypoint and then of the target, and `delay` is the time past
    the horizon. `closest_approach` is between centres, with height counted as 1 / downwash of its
    size. `peak_acceleration` is None for a plan of straight steps.
    """

    bodies: int
    makespan: float
    delay: float
    closest_approach: float
    peak_speed: float
    peak_acceleration: float | None
    goals_filled: int
    arrivals: tuple[float, ...]

    def __str__(self) -> str:
        late = f" ({self.delay:.4g} past the horizon)" * (self.delay > 0)
        acceleration = self.peak_acceleration
        lines = {
            "makespan": f"{self.makespan:.4g}{late}",
            "waypoints at": ", ".join(f"{t:.4g}" for t in self.arrivals[:-1]),
            "closest approach": f"{self.closest_approach:.4g}" * (self.bodies > 1),
            "peak speed": f"{self.peak_speed:.4g}",
            "peak acceleration": "unlimited" if acceleration is None else f"{acceleration:.4g}",
            "goals filled": f"{self.goals_filled} of {self.bodies}",
        }
        return "\n".join(f"{name:<19}{value}" for name, value in lines.items() if value)


@dataclass(frozen=True, eq=False)
class SwarmPaths(Paths):
    """What `plan_swarm` returns: even times `t`, and centres `x` that are safe to join straight.

    A smooth plan also has `curves`, a `scipy.interpolate.PPoly` of which `x` are samples:
    `curves(t)` gives the centres (n, d), `curves(t, 1)` the velocities, and so on.
    """

    curves: PPoly | None = field(repr=False)
    limits: SafetyLimits
    walls: Sequence[Obstacle] = field(repr=False)
    goals: Array = field(repr=False)
    arrivals: tuple[float, ...]
    horizon: float

    @cached_property
    def summary(self) -> SwarmSummary:
        """The plan's figures."""
        t, x = self.t.numpy(), self.x.numpy()
        speed = float((norm(np.diff(x, axis=0)) / np.diff(t)[:, None]).max())
        delay = self.arrivals[-1] - self.horizon
        groups = Roster(self.groups or {"": x.shape[1]}).rows
        misses = np.hstack([KDTree(x[-1, rows]).query(self.goals[rows])[0] for rows in groups])
        return SwarmSummary(
            bodies=x.shape[1],
            makespan=self.arrivals[-1],
            delay=delay if delay > 1e-9 * self.horizon else 0.0,
            closest_approach=_closest_approach(self.limits.squashed(x)),
            peak_speed=speed if self.curves is None else peak(self.curves, 1),
            peak_acceleration=None if self.curves is None else peak(self.curves, 2),
            goals_filled=int((misses <= self.limits.radius).sum()),
            arrivals=self.arrivals,
        )

    def to_crazyswarm(self, folder: str | PathLike[str]) -> None:
        """Write `drone_0.csv`, `drone_1.csv`, ... for Crazyswarm, in the order of the starts.

        The text is read back and verified first. Drones' files of an earlier plan are removed.
        """
        write_crazyswarm(folder, self._flight(), self.limits, self.walls)

    def to_skybrush(self, file: str | PathLike[str]) -> None:
        """Write the zip of CSV files that Skybrush Studio imports, one for each drone.

        The rounded samples are verified first, joined straight as Skybrush joins them.
        """
        write_skybrush(file, self._flight(), self.limits, self.walls)

    def _flight(self) -> PPoly:
        if self.x.shape[-1] != 3:
            raise ValueError("drones fly in 3 dimensions, and this plan has 2; use to_csv")
        if self.curves is None:
            raise ValueError("drones cannot fly a plan with corners; plan with a max_acceleration")
        return self.curves


class GamePaths(SwarmPaths, Mapping[str, SwarmPaths]):
    """The plan of all a game's bodies, in the order of the starts. `paths[name]` is one group's."""

    def __getitem__(self, name: str) -> SwarmPaths:
        rows = dict(zip(self.groups, Roster(self.groups).rows, strict=True))[name]
        curves = None if self.curves is None else PPoly(self.curves.c[:, :, rows], self.curves.x)
        ending = self.limits, self.walls, self.goals[rows], self.arrivals, self.horizon
        return SwarmPaths(self.t, self.x[:, rows], curves, *ending)

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)


def _closest_approach(x: Array) -> float:
    least = float(KDTree(x[0]).query(x[0], 2)[0][:, 1].min())
    for step in range(len(x) - 1 if least < math.inf else 0):
        least = float(near_misses(x[step], x[step + 1], least)[3].min(initial=least))
    return least
