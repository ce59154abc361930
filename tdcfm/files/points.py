"""Reads points from NPY files, and from tables as people and spreadsheets save them."""

import csv
import math
import os
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tdcfm.files import limits
from tdcfm.files.layout import Layout, find_layout, rows_of
from tdcfm.files.numbers import MISSING, parse
from tdcfm.support.checks import MAX_DIM

_SAMPLE_CHARACTERS = 100_000
_SAMPLE_LINES = 50
_BLOCK_CELLS = 50_000
_SUMMARIES = {"total", "totals", "sum", "mean", "average"}


def read_points(
    path: str | os.PathLike[str],
    columns: Sequence[str | int] | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> NDArray[np.float64]:
    """The (n, d) points in a `.npy` file or a text table, one point a row.

    The separator, the decimal mark, a header and columns of labels are found from the file. Where
    that is ambiguous, the error says which argument settles it.

    Args:
        path: The file.
        columns: The coordinates' columns in order, by name or by number from 1.
        decimal: "." or ",".
        header: Whether a first row of numbers names the columns.
    """
    path = Path(path)
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    limits.check_size(path, limits.POINT_FILE_BYTES)
    try:
        if path.suffix.lower() == ".npy":
            return _read_array(path, columns)
        # Only names can hold letters outside ASCII, so one that is misread does no harm.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            sample = file.readlines(_SAMPLE_CHARACTERS)
            sample += [file.readline() for _ in range(_SAMPLE_LINES)]
            if any("\0" in line for line in sample):
                raise ValueError("this is not UTF-8 text: save it as CSV UTF-8, or as .npy")
            return _read_table(chain(sample, file), find_layout(sample, columns, decimal, header))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _check_shape(rows: int, columns: int) -> None:
    if columns > MAX_DIM:
        raise ValueError(
            f"{columns:,} columns exceed the limit of {MAX_DIM:,}: give one point a row"
        )
    if rows * columns > limits.POINT_VALUES:
        raise ValueError(f"more than {limits.POINT_VALUES:,} numbers: give a sample of the points")


def _read_array(path: Path, columns: Sequence[str | int] | None) -> NDArray[np.float64]:
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"this is not a whole NPY file of numbers ({error})") from None
    if stored.dtype.kind not in "fiu" or stored.ndim not in (1, 2) or not stored.size:
        raise ValueError(f"expected (n, d) real numbers, found {stored.shape} of {stored.dtype}")
    table = stored.reshape(len(stored), -1)
    numbers = range(1, table.shape[1] + 1)
    _check_shape(len(table), len(columns or numbers))
    if any(column not in numbers for column in columns or ()):
        raise ValueError(f"columns must be numbers from 1 to {len(numbers)}")
    chosen = [int(column) - 1 for column in columns or numbers]
    points = np.array(table[:, chosen] if columns else table, dtype=np.float64, order="C")
    finite = np.isfinite(points)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(f"row {row + 1}, column {chosen[column] + 1} is {points[row, column]}")
    return points


def _read_table(lines: Iterator[str], layout: Layout) -> NDArray[np.float64]:
    blocks, count = [], 0
    done = sum(1 for _ in islice(lines, layout.first_row - 1))
    while block := list(islice(lines, max(1, _BLOCK_CELLS // len(layout.names)))):
        points = _read_plain(block, layout)
        blocks.append(_read_rows(block, done, layout) if points is None else points)
        done, count = done + len(block), count + len(blocks[-1])
        _check_shape(count, len(layout.columns))
    return np.ascontiguousarray(np.concatenate(blocks))


def _read_plain(lines: list[str], layout: Layout) -> NDArray[np.float64] | None:
    """The quick way, for lines that hold plain finite numbers and nothing else."""
    if not lines[0].strip():  # NumPy warns of a block with no data
        return None
    if layout.decimal == ",":
        lines = [line.replace(".", "?").replace(",", ".") for line in lines]
    try:
        table = np.loadtxt(
            lines, delimiter=layout.separator.strip(" ") or None, comments=None, ndmin=2
        )
    except ValueError:
        return None
    whole = table.shape[1] == len(layout.names) and np.isfinite(table).all()
    return table[:, layout.columns] if whole else None


def _read_rows(lines: list[str], rows_above: int, layout: Layout) -> NDArray[np.float64]:
    columns, width = layout.columns, len(layout.names)
    quick = float if layout.decimal == "." else _float_with_comma
    values = array("d")
    for row, cells in rows_of(lines, layout.separator):
        row += rows_above
        if cells[:width] == layout.names:  # the header again, where two files were joined
            continue
        if len(cells) > width and any(cells[width:]):
            raise ValueError(f"row {row} has {len(cells)} cells, where the table has {width}")
        if cells[0].lower() in _SUMMARIES:
            raise ValueError(f"row {row} ({cells[0]}) is a summary and not a point: delete it")
        try:
            point = [quick(cells[column]) for column in columns]
        except (ValueError, IndexError):
            point = [math.nan]
        if not math.isfinite(sum(point)):
            point = [_careful(cells, row, column, layout) for column in columns]
        values.extend(point)
    return np.frombuffer(values, dtype=np.float64).reshape(-1, len(columns))


def _float_with_comma(cell: str) -> float:
    # A point may group thousands here, which takes the careful reading.
    return math.nan if "." in cell else float(cell.replace(",", "."))


def _careful(cells: list[str], row: int, column: int, layout: Layout) -> float:
    cell = cells[column] if column < len(cells) else ""
    value = parse(cell, layout.decimal)
    if value is not None and math.isfinite(value):
        return value
    place = f"row {row}, {layout.describe(column)}"
    if cell.lower() in MISSING:
        raise ValueError(f"{place} is missing: fill it in, or delete the row")
    raise ValueError(
        f"{place}: {cell[:40]!r} is not a finite number with the decimal mark {layout.decimal!r}: "
        "mend it, or pick the coordinates with columns"
    )
