"""What the tables of a problem file have in common: kinds, near-key suggestions and places."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator


@dataclass
class Context:
    """The folder that paths are relative to, and how many shapes were read."""

    folder: Path
    shapes: int = 0


def unknown(what: str, name: str, known: Iterable[str]) -> ValueError:
    """The error for a `name` that is none of `known`.

    >>> unknown("key", "raduis", ["center", "radius"])
    ValueError("unknown key 'raduis': did you mean 'radius'?")
    """
    known = list(known)
    near = get_close_matches(name[:100].lower(), known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    return ValueError(f"unknown {what} {name[:100]!r}: {hint}")


def fold_keys(table: Any) -> dict[str, Any]:
    """The table with its keys in lower case."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table of keys and values, found {str(table)[:40]}")
    folded = {key.lower(): value for key, value in table.items()}
    if len(folded) < len(table):
        twice = Counter(key.lower() for key in table).most_common(1)[0][0]
        raise ValueError(f"the key {twice!r} is given twice")
    return folded


class Table(BaseModel):
    """A table with a fixed set of keys."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, table: Any) -> dict[str, Any]:
        folded = fold_keys(table)
        for key in folded:
            if key in cls.model_fields:
                continue
            if key in ("horizon", "steps", "seed"):
                raise ValueError(f"unknown key {key!r}: move it above the first [table]")
            raise unknown("key", key, cls.model_fields)
        return folded

    @classmethod
    def of_kind(cls, table: Any, info: ValidationInfo) -> Any:
        """Read `table` as the subclass that its key `kind` names, as "second-order" does."""
        words = {kind: re.findall("[A-Z][a-z]+", kind.__name__) for kind in cls.__subclasses__()}
        kinds = {"-".join(name[:-1]).lower(): kind for kind, name in words.items()}
        table = fold_keys(table)
        if "kind" not in table:
            raise ValueError(f'say what this is with kind = "...", one of {", ".join(kinds)}')
        kind = str(table.pop("kind")).lower()
        if kind not in kinds:
            raise unknown("kind", kind, kinds)
        return kinds[kind].model_validate(table, context=info.context)


def explain(error: ValidationError) -> str:
    """The first fault, in one line, with its place as the file has it: `obstacle[2].shape`."""
    fault = error.errors()[0]
    # Beside the keys stand the members of unions, as in "list[float]", and a waypoint's marginal.
    steps = [s for s in fault["loc"] if s not in ("float", "marginal") and "[" not in str(s)]
    place = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps)
    if fault["type"] == "missing":
        return f"{place[1:]} is missing"
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "list_type" and isinstance(fault["input"], dict):
        message = f"write this table with double brackets, [[{place[1:]}]]"
    else:
        message = f"{fault['msg'].lower()}, not {repr(fault['input'])[:40]}"
    return f"{place[1:]}: {message}" if place else message
