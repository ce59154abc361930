"""Checks of a job's points, with errors that name the row at fault."""

from collections.abc import Sequence

import torch
from scipy.spatial import KDTree

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.marginals.constraint import coordinates
from tdcfm.swarm.arrays import Array
from tdcfm.swarm.body import TOLERANCE, WALL_ROOM
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.roster import Roster


def check_places(
    x: Array, name: str, roster: Roster, limits: SafetyLimits, walls: Sequence[Obstacle]
) -> None:
    """Raise `ValueError` unless bodies can stand at all the points (n, d) at once."""
    radius, squashed, points = limits.radius, limits.squashed(x), torch.from_numpy(x)
    distance, other = KDTree(squashed).query(squashed, 2)
    first = distance[:, 1].argmin()
    if distance[first, 1] < (2 - TOLERANCE) * radius:
        a, b = sorted(other[first])
        (row, own), (next_row, others) = roster.locate(a, name), roster.locate(b, name)
        rows = f"rows {row} and" if own == others else f"row {row} of the {own} and row"
        above = f", or {2 * radius * limits.downwash:g} in height" * (limits.downwash != 1)
        raise ValueError(
            f"Bodies overlap at {rows} {next_row} of the {others}, {coordinates(points[a])} and "
            f"{coordinates(points[b])}: with a radius of {radius:g} they must be {2 * radius:g} "
            f"apart{above}. Move them apart, or use a smaller radius."
        )
    lowest = x[:, -1].argmin()
    if x[lowest, -1] < limits.floor - TOLERANCE * radius:
        raise ValueError(
            f"{roster.name_row(x, int(lowest), name)} lies below the floor at {limits.floor:g}; "
            "raise it, or lower the floor"
        )
    for wall in walls:
        room, nearest = wall.shape.distance(wall.local(0.0, points)).min(0)
        if room < WALL_ROOM * radius:
            fault = "lies inside a wall" if room < 0 else "touches a wall"
            ground = ". If that is the ground, give its height as floor" * (x.shape[1] == 3)
            raise ValueError(
                f"{roster.name_row(x, int(nearest), name)} {fault}: it has "
                f"{max(float(room), 0):.4g} of room for a radius of {radius:g}; move it away, or "
                f"use a smaller radius{ground}"
            )


def no_way(row: int, x: Array, roster: Roster, radius: float) -> ValueError:
    """The error for a body that cannot get from its row of x (n, d) to any goal that is left."""
    return ValueError(
        f"{roster.name_row(x, row, 'starts')} can reach no free goal: it is sealed "
        f"off, or bodies of radius {radius:g} are too wide for the way; move it, widen the way, "
        "or use a smaller radius"
    )
