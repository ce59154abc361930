"""Works out from a table's first rows where its coordinates are and how they are written."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tdcfm.files.numbers import decimal_mark, is_number, is_word

Row = tuple[int, list[str]]  # its number in the file, and its cells

_COMMENT = re.compile(r"#(?![,;|\t\d]|N/A|[A-Z/0]+[!?])")  # "#N/A" and "#REF!" are cells
_ROW_NAMES = {"#", "agent", "id", "index", "label", "name", "no", "no.", "nr", "row", "unnamed: 0"}


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    first_row: int
    names: list[str]  # of all columns, empty where there is no header
    columns: list[int]  # that hold the coordinates, in order

    def describe(self, column: int) -> str:
        name = self.names[column]
        return f"column {column + 1}" + (f" ({name})" if name else "")


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are neither empty nor comments."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    lines = ("" if _COMMENT.match(line) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    row = 1
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield row, cells
        row = reader.line_num + 1  # a cell in quotes may span lines


def find_layout(
    lines: list[str],
    columns: Sequence[str | int] | None,
    decimal: str | None,
    header: bool | None,
) -> Layout:
    """The layout of a table that starts with `lines`; what is not None is taken as given."""
    separator = _separator(lines, decimal)
    rows = list(rows_of(lines, separator))
    names, body = _split_header(rows, header)
    width = Counter(_filled_width(cells) for _, cells in body).most_common(1)[0][0]
    if not header and separator == " " and len(names) != width:
        names = []  # a title, or names with spaces in them
    if separator == "," and decimal is None:
        _refuse_split_decimals(rows, names, body, width)
    if not names:
        width = max(_filled_width(cells) for _, cells in body)
    names = names + [""] * (width - len(names))
    table = [cells + [""] * (len(names) - len(cells)) for _, cells in body]
    chosen = [_find(column, names) for column in columns or ()] or _coordinates(names, table)
    cells = ((row, each[c]) for (row, _), each in zip(body, table, strict=True) for c in chosen)
    return Layout(separator, decimal or decimal_mark(cells, separator), body[0][0], names, chosen)


def _separator(lines: list[str], decimal: str | None) -> str:
    """The separator under which the most text reads as numbers."""
    lines = [line.strip(" \n") for line in lines if re.search(r"\d", line)][-50:]

    def score(separator: str) -> int:
        split = (cells for _, cells in rows_of(lines, separator) if len(cells) > 1)
        return sum(len(cell) for cells in split for cell in cells if is_number(cell))

    quoted = any('"' in line for line in lines)
    marks = "\t;|" if decimal == "," and not quoted else "\t;|,"
    best = max(marks, key=score)
    # "1,5 2,5" is two numbers, but "1,2 m" is a number and a length.
    worded = bool(lines) and any(map(is_word, lines[-1].split()))
    if score(" ") > score(best) and not (worded and score(best)):
        return " "
    return best


def _filled_width(cells: list[str]) -> int:
    return max(index + 1 for index, cell in enumerate(cells) if cell)


def _split_header(rows: list[Row], header: bool | None) -> tuple[list[str], list[Row]]:
    """The column names, if any, and the rows below them."""
    counts = [sum(map(is_number, cells)) for _, cells in rows]
    if not any(counts):
        raise ValueError("no row holds numbers: give one point a row, one coordinate a column")
    usual = Counter(filter(None, counts)).most_common(1)[0][0]
    start = counts.index(usual)
    above = [[cell for cell in cells if cell] for _, cells in rows[:start]]
    worded = [i for i, cells in enumerate(above) if all(map(is_word, cells))]
    worded = [i for i in worded if len(above[i]) >= min(2, usual)]
    if worded:
        widest = [i for i in worded if len(above[i]) == max(len(above[j]) for j in worded)]
        # A row of units may follow the names.
        named = [i for i in widest if len(set(above[i])) == len(above[i])] or widest
        names = rows[named[-1]][1]
        return names[: _filled_width(names)], rows[worded[-1] + 1 :]
    titles = 0
    while titles < start and usual > 1 and len(above[titles]) == 1 and not counts[titles]:
        titles += 1
    (_, first), *rest = body = rows[titles:]
    if rest and (header or (header is None and _numbers_the_columns(body))):
        return first, rest
    return [], body


def _numbers_the_columns(body: list[Row]) -> bool:
    """Whether the first row is the 0, 1, 2... that pandas writes for columns with no names."""
    (row, first), *rest = body
    counted = [str(index) for index in range(len(first))]
    if len(first) > 1 and first == ["", *counted[:-1]] and rest[0][1][0]:
        return True
    if first == counted and not any(cell.isdigit() for _, cells in rest for cell in cells):
        raise ValueError(
            f"row {row} ({', '.join(first[:4])}) could be a point or the columns' numbers: "
            "set header to true or false"
        )
    return False


def _refuse_split_decimals(rows: list[Row], names: list[str], body: list[Row], width: int) -> None:
    """Stop where the commas that split the cells may be decimal marks."""
    above = [cells for row, cells in rows if row < body[0][0]]
    heads = len(names or (above[-1] if above else []))
    whole = all(re.fullmatch(r"-?\d*", cell) for _, cells in body for cell in cells)
    if whole and heads and width == 2 * heads:
        row, cells = body[0]
        raise ValueError(
            f"row {row} ({','.join(cells)}) has twice as many cells as the row above, so its "
            'commas may be decimal marks: separate cells with ";", or set decimal to "." or ","'
        )


def _find(column: str | int, names: list[str]) -> int:
    if isinstance(column, int):
        if not 1 <= column <= len(names):
            raise ValueError(f"there is no column {column}: they run from 1 to {len(names)}")
        return column - 1
    folded = [name.casefold() for name in names]
    if folded.count(column.casefold()) != 1:
        known = ", ".join(filter(None, names[:30])) or "none, so give columns by number"
        raise ValueError(f"exactly one column must be named {column!r}; the names are: {known}")
    return folded.index(column.casefold())


def _coordinates(names: list[str], table: list[list[str]]) -> list[int]:
    """Every column but those that are blank, or that name or number the rows."""
    folded = [name.casefold() for name in names]
    chosen = []
    for index, name in enumerate(folded):
        filled = [cells[index] for cells in table if cells[index]]
        blank = not filled and not name
        labels = bool(filled) and all(map(is_word, filled))
        unnamed_first = index == 0 and not name and any(names) and all(map(str.isdigit, filled))
        if not (blank or labels or unnamed_first or name in _ROW_NAMES):
            chosen.append(index)
    if not chosen:
        raise ValueError("no column holds coordinates: name them with columns")
    if sorted(folded[index] for index in chosen) in (["x", "y"], ["x", "y", "z"]):
        chosen.sort(key=folded.__getitem__)
    return chosen
