"""What is asked of the crowd at a time."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor

from tdcfm.marginals.conversion import as_marginal
from tdcfm.marginals.distributions import Marginal
from tdcfm.marginals.empirical import Atoms, Samples
from tdcfm.marginals.free import Relaxed, TerminalCost
from tdcfm.support.checks import MAX_STEPS, as_number

End = Marginal | Relaxed | TerminalCost


class Constraint(NamedTuple):
    """At `time` the crowd meets `end`, or pays what it asks. Errors call this "the `name`"."""

    time: float
    end: End
    name: str

    @property
    def marginal(self) -> Marginal:
        """The law that the crowd must have, or that a relaxed end draws it towards."""
        if isinstance(self.end, TerminalCost):
            raise ValueError(f"the {self.name} is free, so it has no law until it is solved for")
        return self.end.end if isinstance(self.end, Relaxed) else self.end

    @property
    def is_hard(self) -> bool:
        """Whether the crowd must meet `marginal` exactly."""
        return isinstance(self.end, Marginal)

    @property
    def held(self) -> int:
        """How many leading coordinates of the state have a law that is given."""
        return self.marginal.dim if self.is_hard else 0

    @property
    def uses_population(self) -> bool:
        """Whether what agents pay here depends on the crowd."""
        return self.end.uses_population if isinstance(self.end, TerminalCost) else not self.is_hard

    @property
    def atoms(self) -> Atoms | None:
        """The marginal's points, if they are few enough for each to be a start or a goal."""
        return self.end.atoms if isinstance(self.end, Samples) else None

    def describe(self, point: Tensor) -> str:
        """How an error refers to one of the marginal's points (d,): by its row, if it has one."""
        if not isinstance(self.marginal, Samples):
            return f"the point {coordinates(point)} of the {self.name}"
        points = self.marginal.points
        return name_row(points, int((points - point.to(points)).norm(dim=1).argmin()), self.name)


def as_end(end: Any, name: str, *free: type) -> Any:
    """A marginal, or one of the `free` kinds of end that may stand at this place."""
    if isinstance(end, free):
        return end
    if isinstance(end, TerminalCost | Relaxed):
        places = "the target or a waypoint" if isinstance(end, Relaxed) else "the target"
        raise ValueError(f"{name} cannot be {type(end).__name__}, which is for {places}")
    return as_marginal(end, name)


def as_waypoints(waypoints: Any, horizon: float) -> dict[float, End] | None:
    """Marginals by their times, in order; None if there are none."""
    if not isinstance(waypoints, Mapping | None):
        raise ValueError("waypoints must map times to marginals, as in {0.5: gaussian([0, 3])}")
    pairs = [(as_number(t, "a waypoint's time"), end) for t, end in (waypoints or {}).items()]
    pairs.sort(key=lambda pair: pair[0])
    for t, _ in pairs:
        if not 0 < t < horizon:
            raise ValueError(
                f"the waypoint at t = {t:g} must lie strictly between 0 and the horizon "
                f"{horizon:g}; the source and the target stand at those two times"
            )
    for before, after in pairwise([0.0, *(t for t, _ in pairs), horizon]):
        if after - before < horizon / MAX_STEPS:
            raise ValueError(
                f"the marginals at t = {before!r} and t = {after!r} leave no time to get from one "
                "to the other; move one of the waypoints, or drop it"
            )
    return {t: as_end(end, f"the waypoint at t = {t:g}", Relaxed) for t, end in pairs} or None


def name_row(points: Tensor, row: int, name: str) -> str:
    """How an error refers to one of the user's points (n, d).

    >>> import torch
    >>> name_row(torch.tensor([[0.0, 0.0], [6.5, 2.25]]), 1, "source")
    'row 1 of the source, at (6.5, 2.25),'
    """
    return f"row {row} of the {name}, at {coordinates(points[row])},"


def coordinates(point: Tensor) -> str:
    """A point (d,) as text."""
    return f"({', '.join(f'{c:.7g}' for c in point[:6].tolist())}{', ...' * (len(point) > 6)})"
