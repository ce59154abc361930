"""Reads the rows of a text table, and names the first cell that is at fault."""

import math
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tdcfm.files import limits
from tdcfm.files.columns import Selection, pattern
from tdcfm.files.layout import TableLayout, find_layout, rows_of
from tdcfm.files.numbers import MISSING, is_number, parse
from tdcfm.files.point_table import PointTable

_SAMPLE_CHARACTERS = 100_000
_SAMPLE_LINES = 20
_BLOCK_CELLS = 50_000
_SUMMARIES = {"total", "totals", "subtotal", "sum", "mean", "average"}


def read_text(path: Path, wanted: Selection) -> PointTable:
    """The points of a table with one point a row."""
    # Only names can hold letters outside ASCII, so one that is misread does no harm.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        sample = file.readlines(_SAMPLE_CHARACTERS)
        sample += islice(file, _SAMPLE_LINES)
        if any("\0" in line for line in sample):
            raise ValueError("this is not UTF-8 text: save it as CSV UTF-8, or as .npy")
        layout = find_layout(sample, wanted)
        table, last_lines = _read_blocks(chain(sample, file), layout)
    roles, names = layout.roles, [name or str(k + 1) for k, name in enumerate(layout.names)]
    dim = len(roles["points"])
    points = PointTable(
        path,
        np.ascontiguousarray(table[:, 1 : 1 + dim]),
        table[:, 0].astype(np.int64),
        [names[column] for column in roles["points"]],
        table[:, 1 + dim] if roles["times"] else None,
        "".join(names[column] for column in roles["times"]),
        table[:, -1] if roles["weights"] else None,
    )
    if wanted.first is None:
        _refuse_a_total(points, last_lines, layout)
    return points


def _read_blocks(lines: Iterator[str], layout: TableLayout) -> tuple[NDArray, list[str]]:
    """Each row's number followed by its values, and the last lines of the file."""
    blocks, count, last = [], 0, list[str]()
    done = sum(1 for _ in islice(lines, layout.first_row[0] - 1))
    while block := list(islice(lines, max(1, _BLOCK_CELLS // len(layout.names)))):
        plain = _read_plain(block, done, layout)
        blocks.append(_read_rows(block, done, layout) if plain is None else plain)
        done, count = done + len(block), count + len(blocks[-1])
        last = [*last, *block][-_SAMPLE_LINES:]
        limits.check_points(count, len(layout.roles["points"]))
    return np.concatenate(blocks), last


def _read_plain(lines: list[str], above: int, layout: TableLayout) -> NDArray | None:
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
    if table.shape != (len(lines), len(layout.names)) or not np.isfinite(table).all():
        return None
    return np.column_stack([above + 1 + np.arange(len(lines)), table[:, layout.columns]])


def _read_rows(lines: list[str], above: int, layout: TableLayout) -> NDArray:
    columns, width = layout.columns, len(layout.names)
    hashed = layout.first_row[1][0].startswith("#")
    quick = float if layout.decimal == "." else _float_with_comma
    values = array("d")
    for row, cells in rows_of(lines, layout.separator):
        row += above
        if cells[:width] == layout.names:  # the header again, where two files were joined
            continue
        if len(cells) > width and any(cells[width:]):
            raise ValueError(f"row {row} has {len(cells)} cells, where the table has {width}")
        if cells[0].lower() in _SUMMARIES:
            raise ValueError(f"row {row} ({cells[0]}) is a summary and not a point: delete it")
        if cells[0].startswith("#") != hashed and 0 not in columns:
            raise ValueError(
                f"row {layout.first_row[0] if hashed else row} starts with #, unlike others: put a "
                "space after the # of a comment, or take it out of a label"
            )
        try:
            point = [quick(cells[column]) for column in columns]
        except ValueError, IndexError:
            point = [math.nan]
        if not math.isfinite(sum(point)):
            point = [_careful(cells, row, column, layout) for column in columns]
        values.extend([row, *point])
    return np.frombuffer(values, dtype=np.float64).reshape(-1, 1 + len(columns))


def _float_with_comma(cell: str) -> float:
    # A point may group thousands here, which takes the careful reading.
    return math.nan if "." in cell else float(cell.replace(",", "."))


def _careful(cells: list[str], row: int, column: int, layout: TableLayout) -> float:
    cell = cells[column] if column < len(cells) else ""
    value = parse(cell, layout.decimal)
    if value is not None and math.isfinite(value):
        return value
    name = layout.names[column]
    place = f"row {row}, column {column + 1}" + (f" ({name})" if name else "")
    if cell.lower() in MISSING:
        raise ValueError(f"{place} is missing: fill it in, or delete the row")
    cure = "mend it" if name or any(map(is_number, layout.first_row[1])) else "set header to true"
    raise ValueError(
        f"{place}: {cell[:40]!r} is not a finite number with the decimal mark {layout.decimal!r}: "
        f"{cure}, or pick the coordinates with columns"
    )


def _refuse_a_total(table: PointTable, last_lines: list[str], layout: TableLayout) -> None:
    """Stop at a late row with a label unlike the one above, and the sums or means of all above."""
    rows = [cells for _, cells in rows_of(last_lines, layout.separator)][-5:]
    unread = sorted(set(range(len(layout.names))) - set(layout.columns))
    labels = [pattern(" ".join(cells[k] for k in unread if k < len(cells))) for cells in rows]
    for back in range(min(len(labels) - 1, len(table.points) - 2), 0, -1):
        above, point = table.points[:-back], table.points[-back]
        if labels[-back] == labels[-back - 1]:
            continue
        for what, summary in (("sum", above.sum(0)), ("mean", above.mean(0))):
            if np.allclose(point, summary, rtol=1e-3, atol=0):
                raise ValueError(
                    f"row {table.rows[-back]} is the {what} of the rows above, so it may be a "
                    f"summary: set first to {len(above)} to stop there, or to {len(table.points)}"
                )
