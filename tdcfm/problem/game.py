"""Several groups that react to each other: a multi-population mean-field game."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tdcfm.problem.problem import Problem
from tdcfm.support.checks import as_count, settle

MOST_GROUPS = 64


@dataclass(frozen=True, eq=False)
class Game(Mapping[str, Problem]):
    """Named problems with one horizon. At its Nash equilibrium, each is solved given the others.

    A built-in cost reacts to another group by `of=name`, and a term of your own by
    `population.of(name)`.

    >>> from tdcfm import gaussian
    >>> from tdcfm.interactions import Congestion
    >>> left, right = gaussian([-3, 0]), gaussian([3, 0])
    >>> east = Problem(left, right, Congestion(of="west"))
    >>> list(Game({"east": east, "west": Problem(right, left, Congestion(of="east"))}))
    ['east', 'west']
    """

    groups: Mapping[str, Problem]

    def __post_init__(self) -> None:
        groups = self.groups
        if not isinstance(groups, Mapping) or not all(
            name and isinstance(name, str) and isinstance(problem, Problem)
            for name, problem in groups.items()
        ):
            raise ValueError('a Game maps names to problems, as in Game({"east": Problem(...)})')
        settle(self, groups=dict(groups))
        as_count(len(groups), "the number of groups", most=MOST_GROUPS)
        first = next(iter(groups))
        for name, problem in groups.items():
            if not math.isclose(problem.horizon, self.horizon):
                raise ValueError(
                    f"the group {first!r} has the horizon {self.horizon:g} and {name!r} "
                    f"{problem.horizon:g}; give them the same one"
                )
            for other in sorted(problem.reacts_to):
                self._check_reaction(name, other)

    @property
    def horizon(self) -> float:
        """The groups' common horizon."""
        return next(iter(self.groups.values())).horizon

    def __getitem__(self, name: str) -> Problem:
        return self.groups[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)

    def _check_reaction(self, name: str, other: str) -> None:
        if other not in self.groups:
            raise ValueError(
                f"the group {name!r} reacts to {other!r}, which is not in the game; "
                f"its groups are {', '.join(map(repr, self.groups))}"
            )
        if self[name].positions != self[other].positions:
            raise ValueError(
                f"the group {name!r} moves in {self[name].positions} dimensions and reacts to "
                f"{other!r}, which moves in {self[other].positions}; give them the same coordinates"
            )
