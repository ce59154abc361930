"""How large the things that a file names may be. docs/limits.md lists them for users."""

from pathlib import Path

from tdcfm.support.checks import MAX_DIM

PROBLEM_BYTES = 4 * 2**20
FLEET_BYTES = 16 * 2**20
POINT_FILE_BYTES = 2 * 2**30
POINT_VALUES = 200_000_000
SHAPES = 1_000
PARTS = 1_000  # of a mixture, and terms of the cost


def check_size(path: Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes, before any of it is read."""
    size = path.stat().st_size
    if size > limit:
        raise ValueError(f"{path} has {size / 2**20:,.0f} MiB; the limit is {limit >> 20:,} MiB")


def check_points(rows: int, columns: int) -> None:
    """Refuse a table of points that is too wide or too long."""
    if columns > MAX_DIM:
        raise ValueError(
            f"{columns:,} columns exceed the limit of {MAX_DIM:,}: give one point a row"
        )
    if rows * columns > POINT_VALUES:
        raise ValueError(f"more than {POINT_VALUES:,} numbers: give a sample of the points")
