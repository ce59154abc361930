"""Numbers as people and spreadsheets spell them."""

import re
from collections.abc import Iterable

MISSING = {"", "-", "?", "na", "n/a", "nan", "#n/a", "null", "none"}

_SIGN = "[-+−–]?"
_GROUPING = " '’\u00a0\u202f"
_STARTS_AS_NUMBER = re.compile(rf"[(='$€£]*{_SIGN}[.,]?\d")
_MAYBE_THOUSANDS = re.compile(rf"{_SIGN}[1-9]\d{{0,2}}[.,]\d{{3}}")


def _spelling(decimal: str, thousands: str) -> tuple[re.Pattern[str], dict[int, str | None]]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING}]\d{{3}})+|\d+"
    pattern = rf"{_SIGN}(?:(?:{whole})(?:[{decimal}]\d+|\.)?|[{decimal}]\d+)(?:[eE]{_SIGN}\d+)?"
    changes = dict.fromkeys(thousands + _GROUPING) | {decimal: ".", "−": "-", "–": "-"}
    return re.compile(pattern), str.maketrans(changes)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def parse(cell: str, decimal: str) -> float | None:
    """The value of `cell` where `decimal` is the decimal mark, or None if it is no number.

    >>> parse("−1.234,5", ","), parse("1,5", ".")
    (-1234.5, None)
    """
    pattern, changes = _SPELLINGS[decimal]
    return float(cell.translate(changes)) if pattern.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern, _ in _SPELLINGS.values())


def is_word(cell: str) -> bool:
    """Whether `cell` is a name or a label, and not a number that is mistyped or missing."""
    return cell.lower() not in MISSING and not _STARTS_AS_NUMBER.match(cell)


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str:
    """The decimal mark that most of these (row, cell) pairs call for."""
    votes = {".": 0, ",": 0}
    usual = "," if separator == ";" else "."
    doubtful = None
    for row, cell in cells:
        marks = [mark for mark in votes if parse(cell, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif _MAYBE_THOUSANDS.fullmatch(cell) and usual not in cell:
            doubtful = doubtful or (row, cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if doubtful:
        row, cell = doubtful
        raise ValueError(
            f"row {row}: {cell} could be {parse(cell, '.'):g} or {parse(cell, ','):g}: "
            'set decimal to "." or ","'
        )
    return usual
