"""One group or the several of a game, treated alike. A lone group's name is empty."""

from collections.abc import Mapping, Sequence
from typing import Any

from tdcfm.storage import fingerprint


def by_name(subject: Any) -> dict[str, Any]:
    """The problems of a game, the solutions of an equilibrium, or a lone one of either."""
    return dict(subject) if isinstance(subject, Mapping) else {"": subject}


def problems_of(subject: Any) -> dict[str, Any]:
    """Each group's problem, whether it has been solved or not."""
    return {name: getattr(each, "problem", each) for name, each in by_name(subject).items()}


def in_group(name: str, group: str) -> str:
    """How an error refers to a group's end or starts.

    >>> in_group("source", "east"), in_group("source", "")
    ("source of 'east'", 'source')
    """
    return f"{name} of {group!r}" if group else name


def pooled(lists: Sequence[Sequence[Any]]) -> list[Any]:
    """The parts, such as obstacles, that any group has. What several share stands once."""
    if len(lists) == 1:
        return list(lists[0])
    return list({fingerprint(part): part for parts in lists for part in parts}.values())
