"""Finds a text table's separator and header, or says which option would settle them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from tdcfm.files.columns import Selection, choose, counts, names_rows, pattern, plain
from tdcfm.files.numbers import decimal_mark, is_number, is_word

Row = tuple[int, list[str]]  # its line in the file, and its cells

# A label may start with #, as in "#ff7f0e,1,2", and so do the errors of spreadsheets.
_COMMENT = re.compile(r"#(?:[ #]|(?!N/A|[A-Z]+[!?])(?:\D*$|[\w ]*[:=]|[^,;|\t ]*$))")
_BEFORE_UNIT = re.compile(r"(?<=[^\W\d]) (?=[(\[])")  # "x (m)" is one name


@dataclass(frozen=True)
class TableLayout:
    separator: str
    decimal: str
    first_row: Row
    names: list[str]  # of all columns, empty where there is no header
    roles: dict[str, list[int]]

    @property
    def columns(self) -> list[int]:
        """Those that are read, role by role."""
        return [column for columns in self.roles.values() for column in columns]


def rows_of(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are neither empty nor comments."""
    if separator == " ":
        lines = (_BEFORE_UNIT.sub("", line).replace("\t", " ").strip() for line in lines)
    lines = ("" if _COMMENT.match(line) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    row = 1
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield row, cells
        row = reader.line_num + 1  # a cell in quotes may span lines


def find_layout(lines: list[str], wanted: Selection) -> TableLayout:
    """The layout of a table that starts with `lines`."""
    separator = _separator(lines, wanted.decimal)
    above, body = _split(list(rows_of(lines, separator)), wanted.header)
    width = Counter(len(_trimmed(cells)) for _, cells in body).most_common(1)[0][0]
    if above and separator == "," and wanted.decimal is None:
        _refuse_split_decimals(_trimmed(above[-1][1]), body, width)
    line, names = _header(lines[: body[0][0] - 1], above, width, wanted)
    firsts = [cells[0] for _, cells in body]
    labelled = lines[body[0][0] - 1].startswith('"') or is_word(firsts[0]) or counts(firsts)
    if names and len(names) == width - 1 and labelled:
        names = ["", *names]  # R gives its column of row names no name
    names = names or [""] * max(len(_trimmed(cells)) for _, cells in body)

    columns = [[c[k] if k < len(c) else "" for _, c in body] for k in range(len(names))]
    roles = choose(names, columns, wanted)
    rows = [row for row, _ in body]
    numbers = (pair for k in roles["points"] for pair in zip(rows, columns[k], strict=True))
    decimal = wanted.decimal or decimal_mark(numbers, separator)
    # Below the header, only units may come before the points: any other row lacks its numbers.
    gaps = [row for row in above if 0 < line < row[0] and not _units(row[1], roles["points"])]
    return TableLayout(separator, decimal, [*gaps, *body][0], names, roles)


def _separator(lines: list[str], decimal: str | None) -> str:
    """The separator under which the most text reads as numbers."""
    lines = [line.strip(" \n") for line in lines if re.search(r"\d", line)][-50:]
    lines = lines[-1 - 10_000 // len(lines[-1]) :] if lines else []  # few, if they are long

    def score(separator: str) -> int:
        split = (cells for _, cells in rows_of(lines, separator) if len(cells) > 1)
        return sum(len(cell) for cells in split for cell in cells if is_number(cell))

    quoted = any('"' in line for line in lines)
    best = max("\t;|" if decimal == "," and not quoted else "\t;|,", key=score)
    # "1,5 2,5" is two numbers, but "1,2 m" is a number and a length.
    worded = bool(lines) and any(map(is_word, lines[-1].split()))
    return " " if score(" ") > score(best) and not (worded and score(best)) else best


def _split(rows: list[Row], header: bool | None) -> tuple[list[Row], list[Row]]:
    """The titles, names and units; then the rows of points."""
    numbers = [sum(map(is_number, cells)) for _, cells in rows]
    if not any(numbers):
        raise ValueError("no row holds numbers: give one point a row, one coordinate a column")
    usual = Counter(filter(None, numbers)).most_common(1)[0][0]
    start = 0
    for index, (_, cells) in enumerate(rows[: numbers.index(usual)]):
        title = usual > 1 and len(_trimmed(cells)) == 1 and not numbers[index]
        if title or all(is_word(c) or c in "-" for c in cells):
            start = index + 1
    if start + 1 < len(rows) and not (start and len(_trimmed(rows[start - 1][1])) > 1):
        start += _numbers_the_columns(rows[start:]) if header is None else header
    return rows[:start], rows[start:]


def _numbers_the_columns(rows: list[Row]) -> bool:
    """Whether the first row is a header such as `,0,1` or `name,2019,2020`."""
    (row, first), *rest = rows
    names, label, next_label = list(filter(is_number, first)), first[0], rest[0][1][0]
    steps = {int(b) - int(a) for a, b in pairwise(names)} if "".join(names).isdigit() else {0}
    if names == first[1:] and names_rows(label) and next_label not in ("", label):
        return bool(label) or steps <= {1}
    if is_word(label) and pattern(label) == pattern(next_label):
        return False
    alone = not any(cell.isdigit() for _, cells in rest for cell in cells)
    if min(steps, default=0) > 0 and (alone or (is_word(label) and steps == {1})):
        raise ValueError(
            f"row {row} ({', '.join(first[:4])}) could be a point or the columns' numbers: "
            "set header to true or false"
        )
    return False


def _header(lines: list[str], above: list[Row], width: int, wanted: Selection) -> Row:
    """The row or comment that names the most wanted columns; or else the last that fits."""
    sought = {plain(str(name)) for name in wanted.columns or "xyz"}
    found: list[tuple[int, bool, int, list[str]]] = []
    for line, cells in [*above, *_comments(lines)]:
        names = _trimmed(cells)
        named, comment = len(sought & {*map(plain, names)}), _COMMENT.match(lines[line - 1])
        fits = len(names) == width or len(names) == width - 1 > 1
        if (named and fits) if comment else (named or fits):
            found.append((named, len(set(names)) == len(names), line, names))
    return max(found)[2:] if found else (0, [])


def _comments(lines: list[str]) -> Iterator[Row]:
    """NumPy and PedPy write names in a comment, not always with the table's separator."""
    for number, line in enumerate(lines, 1):
        if _COMMENT.match(line):
            text = line.lstrip("#").strip()
            separator = next((mark for mark in "\t;|," if mark in text), " ")
            yield from ((number, cells) for _, cells in rows_of([text], separator))


def _units(cells: list[str], columns: list[int]) -> bool:
    return set(cells) <= {"", "-"} or any(is_word(cells[c]) for c in columns if c < len(cells))


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _refuse_split_decimals(names: list[str], body: list[Row], width: int) -> None:
    """Stop where the commas that split the cells may be decimal marks."""
    whole = all(re.fullmatch(r"-?\d*", cell) for _, cells in body for cell in cells)
    if whole and width == 2 * len(names):
        row, cells = body[0]
        raise ValueError(
            f"row {row} ({','.join(cells)}) has twice as many cells as the row above, so its "
            'commas may be decimal marks: separate cells with ";", or set decimal to "." or ","'
        )
