"""Points with their places in the file that they came from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_END = r"""(?:waypoint at t = [\d.e+-]*\d|\w+)(?: of (?:'[^']*'|"[^"]*"))?"""
_ROWS = re.compile(rf"\b[Rr]ows? (\d+(?:(?:, | and )\d+)*) of the ({_END})")


@dataclass(frozen=True, eq=False)
class PointTable:
    """`points` (n, d), from the `columns` and `rows` of `file`. A row is a number or a name."""

    file: Path
    points: NDArray[np.float64]
    rows: NDArray[Any]
    columns: Sequence[str]
    times: NDArray[np.float64] | None = None
    time_column: str = ""
    weights: NDArray[np.float64] | None = None

    def __getitem__(self, kept: Any) -> PointTable:
        parts = {name: getattr(self, name) for name in ("points", "rows", "times", "weights")}
        return replace(self, **{name: v[kept] for name, v in parts.items() if v is not None})

    def __str__(self) -> str:
        (n, dim), names = self.points.shape, list(self.columns)
        names = [*names[:3], "...", names[-1]] if len(names) > 6 else names
        text = f"{self.file}: {n:,} point{'s' * (n > 1)} in {dim}-D, from rows {self.rows[0]} to "
        text += f"{self.rows[-1]} and column{'s' * (len(names) > 1)} {', '.join(names)}"
        if self.times is not None:
            span = dict.fromkeys(f"{time:.12g}" for time in (self.times.min(), self.times.max()))
            text += f", at {self.time_column} {' to '.join(span)}"
        return text + ", with weights" * (self.weights is not None)


@contextmanager
def rows_in_files(tables: Mapping[str, Sequence[PointTable]]) -> Iterator[None]:
    """Where an error speaks of "row 3 of the source", name that row of the source's file."""

    def in_file(match: re.Match[str]) -> str:
        if len(tables.get(match[2], ())) != 1:
            return match[0]
        (table,) = tables[match[2]]
        rows = re.sub(r"\d+", lambda index: str(table.rows[int(index[0])]), match[1])
        return f"{match[0].split()[0]} {rows} of {table.file}"

    try:
        yield
    except ValueError as error:
        error.args = (_ROWS.sub(in_file, str(error)),)
        raise
