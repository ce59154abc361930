"""Which columns of a table hold the coordinates, the time and the weights."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tdcfm.files.numbers import is_number, is_word

Column = str | int  # a name, or a number from 1

_UNIT = r"\s*(?:\(.*\)|\[.*\]|/\w+|(?:_| in | )(?:[cdkmnuµ]?m|met[er]+s|px|ft|in|m?s|sec))$"
_DECORATION = re.compile(rf"{_UNIT}|^pos(?:ition)?[._ ]?(?=[xyz])|(?<=[xyz])[._ ]?pos(?:ition)?")
_AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z\d])")
_ROW_NAME = re.compile(r"|#|agent|cell|index|label|name|unnamed: 0|(?:.*[._ ])?id")
_TIMES = ("time", "timestamp", "t", "frame", "fr")


@dataclass(frozen=True)
class Selection:
    """What to read of a file. `read_points` explains each field."""

    columns: Sequence[Column] | None = None
    decimal: str | None = None
    header: bool | None = None
    snapshot: float | Literal["all"] | None = None
    time_column: Column | None = None
    weights: Column | None = None
    first: int | None = None
    goals: bool = False
    velocities: bool = (
        False  # whether columns vx, vy and vz follow the positions, if they are there
    )


def plain(name: str) -> str:
    """A column's name without its case and its unit.

    >>> [plain(name) for name in ("X (m)", "y/cm", "pos_z", "time_s", "x_error")]
    ['x', 'y', 'z', 'time', 'x_error']
    """
    return _DECORATION.sub("", name.casefold())


def names_rows(name: str) -> bool:
    """Whether this is a usual name for a column that names or numbers the rows."""
    return bool(_ROW_NAME.fullmatch(name.casefold()))


def find(column: Column, names: list[str]) -> int:
    """The index of a column. A name counts as written, or else without its unit."""
    if not isinstance(column, int | str):
        raise ValueError(f"a column is given by its name or its number, not as {str(column)[:40]}")
    if isinstance(column, int):
        if not 1 <= column <= len(names):
            raise ValueError(f"there is no column {column}: they run from 1 to {len(names)}")
        return column - 1
    for spelt in ([name.casefold() for name in names], [plain(name) for name in names]):
        if spelt.count(column.casefold()) == 1:
            return spelt.index(column.casefold())
    known = ", ".join(filter(None, names[:30])) or "none, so give columns by number"
    raise ValueError(f"columns: exactly one must be named {column!r}; the names are: {known}")


def choose(names: list[str], cells: list[list[str]], wanted: Selection) -> dict[str, list[int]]:
    """The columns of "points", "times" and "weights", given each column's first `cells`."""
    keys = [plain(name) for name in names]
    points = [find(name, names) for name in wanted.columns or ()]
    points = points or (_states(names, keys) if wanted.velocities else []) or _axes(names, keys)
    weights = [] if wanted.weights is None else [find(wanted.weights, names)]
    if wanted.time_column is not None:
        times = [find(wanted.time_column, names)]
    else:  # among unknown names, T may be a temperature
        found = [keys.index(key) for key in _TIMES if key in keys and (key != "t" or points)]
        times = [column for column in found if column not in points][:1]
    if not points:
        others = [c for c in range(len(names)) if c not in times + weights]
        points = [c for c in others if not _labels(names[c], cells[c], c == 0 and any(names))]
        _refuse_doubts([names[c] or str(c + 1) for c in points], [cells[c] for c in points])
    if times and not any(map(is_number, stamps := cells[times[0]])):
        if wanted.snapshot != "all" and 1 < len(set(stamps)) < len(stamps):
            raise ValueError(
                f'times such as {stamps[0]!r} are no numbers: mend them, or set snapshot to "all"'
            )
        times = []
    return {"points": points, "times": times, "weights": weights}


def _axes(names: list[str], keys: list[str]) -> list[int]:
    """The columns named x, y and z, if there are at least two."""
    axes = [find(axis, names) for axis in "xyz" if axis in keys]
    units = {unit[0].strip("_/ ([])") for c in axes if (unit := re.search(_UNIT, names[c]))}
    if len(units) > 1:
        raise ValueError(
            f"the axes have different units ({', '.join(names[c] for c in axes)}): convert them, "
            "or name them with columns to read them as they are"
        )
    return axes if axes[1:] else []


def _states(names: list[str], keys: list[str]) -> list[int]:
    """The columns named x, y and z and then their velocities, if there are any."""
    moving = [f"v{axis}" for axis in "xyz" if axis in keys]
    if not set(moving) & set(keys):
        return []
    positions = _axes(names, keys) or [find(moving[0][1], names)]
    return positions + [find(name, names) for name in moving]


def _labels(name: str, cells: list[str], first_under_a_header: bool) -> bool:
    """Whether a column is blank, holds words, or is named as the rows' numbers."""
    numbers = list(filter(is_number, cells))
    if (name or first_under_a_header) and names_rows(name):
        return all(map(str.isdigit, numbers))
    return not numbers and (any(map(is_word, cells)) or "None" in cells or not (name or any(cells)))


def _refuse_doubts(names: list[str], cells: list[list[str]]) -> None:
    """Stop unless every one of these columns can only be a coordinate."""
    if not names:
        raise ValueError("no column holds coordinates: name them with columns")
    cure = f"name the coordinates with columns, from {', '.join(names[:30])}"
    hints = [" ".join(_AXIS.findall(name.casefold())) for name in names]
    if names[1:] and any(hints) and hints != list("xyz"[: len(names)]):
        raise ValueError(f"some names speak of axes, but they are not just x, y and z: {cure}")
    if not all(is_number(cell) for column in cells for cell in column):
        return  # the faulty cell is the better thing to report
    whole = [all(map(str.isdigit, column)) for column in cells]
    fractions = not all(cell.lstrip("-").isdigit() for column in cells for cell in column)
    for index, column in enumerate(cells):
        if whole[index] and len(set(column)) > 1:
            signs = fractions + (len(cells) > 2) + (index == 0 and counts(column))
            if signs > 1:
                raise ValueError(
                    f"column {names[index]} holds whole numbers, which may be coordinates, or the "
                    f"numbers of rows or groups: {cure}"
                )


def counts(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2... or 1, 2, 3..."""
    return any(cells == [str(k + start) for k in range(len(cells))] for start in (0, 1))


def pattern(label: str) -> str:
    """What the labels of one series share.

    >>> pattern("R1") == pattern("R12") != pattern("Sum")
    True
    """
    return re.sub(r"[\d.,-]+|\b[a-zA-Z]\b", "0", label)
