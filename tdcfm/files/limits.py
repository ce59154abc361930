"""How large the things that a file names may be. docs/limits.md lists them for users."""

from pathlib import Path

PROBLEM_BYTES = 4 * 2**20
POINT_FILE_BYTES = 2 * 2**30
POINT_VALUES = 200_000_000
SHAPES = 1_000
PARTS = 1_000  # of a mixture, and terms of the cost


def check_size(path: Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes, before any of it is read."""
    size = path.stat().st_size
    if size > limit:
        raise ValueError(f"{path} has {size / 2**20:,.0f} MiB; the limit is {limit >> 20:,} MiB")
