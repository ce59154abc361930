"""Reads points from a file of any kind, at one time or at all."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tdcfm.files import limits
from tdcfm.files.arrays import read_npy, read_npz
from tdcfm.files.columns import Column, Selection
from tdcfm.files.fleets import read_crazyswarm, read_scenario
from tdcfm.files.point_table import PointTable
from tdcfm.files.text_tables import read_text
from tdcfm.support.checks import as_count, as_number

_READERS = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".scen": read_scenario,
    ".yaml": read_crazyswarm,
    ".yml": read_crazyswarm,
}


def read_points(
    path: str | os.PathLike[str],
    columns: Sequence[Column] | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    *,
    snapshot: float | Literal["all"] | None = None,
    time_column: Column | None = None,
    first: int | None = None,
    goals: bool = False,
) -> NDArray[np.float64]:
    """The (n, d) points in a text table, or in a NumPy, MovingAI or Crazyswarm file.

    Columns named x, y and z are the coordinates. Where a file could mean two things, the error
    names the argument that settles it.

    Args:
        path: The file.
        columns: The coordinates' columns in order, by name or by number from 1.
        decimal: "." or ",".
        header: Whether a first row of numbers names the columns.
        snapshot: The time or frame to read, or "all" to pool them.
        time_column: The column of times, unless it is named time, t or frame.
        first: Read only so many points.
        goals: Read a MovingAI scenario's goals, and not its starts.
    """
    wanted = Selection(columns, decimal, header, snapshot, time_column, first=first, goals=goals)
    return read_table(path, wanted).points


def read_snapshots(
    path: str | os.PathLike[str], **options: Any
) -> dict[float, NDArray[np.float64]]:
    """The points (n, d) at each time in a file, such as the marginals of waypoints.

    The options are those of `read_points`.
    """
    table = read_table(path, Selection(snapshot="all", **options))
    return {time: snapshot.points for time, snapshot in split_by_time(table).items()}


def split_by_time(table: PointTable) -> dict[float, PointTable]:
    """A table for each time, in the order of time."""
    if table.times is None:
        raise ValueError(f"{table.file} has no column of times: name it with time_column")
    order = table.times.argsort(kind="stable")
    times, firsts = np.unique(table.times[order], return_index=True)
    groups = np.split(order, firsts[1:])
    return {time: table[rows] for time, rows in zip(times.tolist(), groups, strict=True)}


def read_table(path: str | os.PathLike[str], wanted: Selection) -> PointTable:
    """The wanted points of a file, each with its row."""
    path = Path(path)
    if wanted.decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {wanted.decimal!r}')
    if isinstance(wanted.columns, str):
        raise ValueError(f"columns must be a list, such as {wanted.columns.split(',')}")
    limits.check_size(path, limits.POINT_FILE_BYTES)
    try:
        table = _READERS.get(path.suffix.lower(), read_text)(path, wanted)
        table = _snapshot(table, wanted.snapshot)
        if wanted.weights is not None:
            table = _weighted(table)
        if wanted.first is not None and as_count(wanted.first, "first") > len(table.points):
            raise ValueError(f"it has {len(table.points):,} points, not {wanted.first:,}")
        return table[: wanted.first]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _snapshot(table: PointTable, time: float | str | None) -> PointTable:
    if table.times is None:
        if time not in (None, "all"):
            raise ValueError("snapshot needs a column of times: name it with time_column")
        return table
    times = np.unique(table.times)
    # Rows that each have a time of their own are one record of points, and no snapshots.
    if time == "all" or (time is None and len(times) in (1, len(table.times))):
        return table
    listed = [f"{each:.12g}" for each in (*times[:3], *times[3:][-1:])]
    known = ", ".join(listed if len(times) <= 4 else [*listed[:3], "...", listed[3]])
    choice = f'set snapshot to one of {known}, or to "all" to pool them'
    if time is None:
        raise ValueError(f"{table.time_column} marks {len(times):,} snapshots: {choice}")
    misses = np.abs(times - as_number(time, "snapshot"))
    if misses.min() > 1e-4 * (np.diff(times).min() if len(times) > 1 else abs(times[0])):
        raise ValueError(f"no row has {table.time_column} = {time}: {choice}")
    return table[table.times == times[misses.argmin()]]


def _weighted(table: PointTable) -> PointTable:
    if table.weights is None:
        raise ValueError("this kind of file has no weights: leave that option out")
    if (table.weights < 0).any():
        raise ValueError(f"row {table.rows[table.weights.argmin()]} has a negative weight")
    if not table.weights.any():
        raise ValueError("every weight is zero")
    return table[table.weights > 0]
