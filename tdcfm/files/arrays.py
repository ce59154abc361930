"""Reads points from NumPy's NPY and NPZ files."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tdcfm.files import limits
from tdcfm.files.columns import Selection, find
from tdcfm.files.point_table import PointTable


def read_npy(path: Path, wanted: Selection) -> PointTable:
    """The points of an (n, d) array, whose columns have numbers and no names."""
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"this is not a whole NPY file of numbers ({error})") from None
    return _table(path, _matrix(stored), wanted)


def read_npz(path: Path, wanted: Selection) -> PointTable:
    """The points of an archive, in which the arrays' names stand for those of columns."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.POINT_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {limits.POINT_FILE_BYTES >> 20:,} MiB")
        with np.load(path) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"this is not a whole NPZ file of numbers ({error})") from None
    names = list(arrays)
    if {*names} - {"group"} == {"t", "x"} and arrays["x"].shape[:-2] == arrays["t"].shape != ():
        x = arrays["x"]
        table = _table(path, _matrix(x.reshape(-1, x.shape[-1])), wanted)
        return replace(table, times=arrays["t"].repeat(x.shape[1]).astype(float), time_column="t")
    if len(names) == 1 and str not in map(type, wanted.columns or ()):
        return _table(path, _matrix(arrays[names[0]]), wanted)
    axes = [name for name in "xyz" if name in arrays and arrays[name].ndim == 1]
    if not wanted.columns and len(axes) < 2:
        raise ValueError(f"name the points' array with columns, from {', '.join(names[:30])}")
    chosen = [names[find(name, names)] for name in wanted.columns or axes]
    extra = [names[find(c, names)] for c in (wanted.time_column, wanted.weights) if c is not None]
    parts = [_matrix(arrays[name]) for name in chosen + extra]
    if len({len(part) for part in parts}) > 1:
        raise ValueError(f"the arrays {', '.join(chosen + extra)} must have one length")
    width = sum(part.shape[1] for part in parts[: len(chosen)])
    by_number = replace(
        wanted,
        columns=range(1, width + 1),
        time_column=wanted.time_column and width + 1,
        weights=wanted.weights and width + len(extra),
    )
    return replace(_table(path, np.hstack(parts), by_number), columns=chosen)


def _matrix(stored: NDArray) -> NDArray:
    if stored.dtype.kind not in "fiu" or stored.ndim not in (1, 2) or not stored.size:
        raise ValueError(f"expected (n, d) real numbers, found {stored.shape} of {stored.dtype}")
    return stored.reshape(len(stored), -1)


def _table(path: Path, matrix: NDArray, wanted: Selection) -> PointTable:
    names = [""] * matrix.shape[1]
    extra = (wanted.time_column, wanted.weights)
    time, weight = (None if column is None else find(column, names) for column in extra)
    chosen = [find(column, names) for column in wanted.columns or ()]
    chosen = chosen or [column for column in range(len(names)) if column not in (time, weight)]
    limits.check_points(len(matrix), len(chosen))

    def read(columns: list[int]) -> NDArray[np.float64]:
        values = np.array(matrix.take(columns, 1), dtype=np.float64, order="C")
        if not (finite := np.isfinite(values)).all():
            row, k = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(f"row {row + 1}, column {columns[k] + 1} is {values[row, k]}")
        return values

    times, weights = (c if c is None else read([c])[:, 0] for c in (time, weight))
    rows, columns = np.arange(1, len(matrix) + 1), [str(column + 1) for column in chosen]
    return PointTable(path, read(chosen), rows, columns, times, "time", weights)
