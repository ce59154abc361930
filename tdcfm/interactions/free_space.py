"""The space between the walls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from tdcfm.geometry.shape import Union, nearer
from tdcfm.interactions.obstacle import Obstacle, Times


@dataclass(frozen=True, eq=False)
class FreeSpace:
    """All that is outside `walls`. Points are (n, d) at one time, or (b, ..., d) at b times.

    >>> from tdcfm.geometry import Disc
    >>> space = FreeSpace((Obstacle(Disc([0, 0], 1.0), motion=lambda t: [t, 0]),))
    >>> space.distance(torch.tensor([0.0, 1.0]), torch.tensor([[3.0, 0.0], [3.0, 0.0]]))
    tensor([2., 1.])
    """

    walls: tuple[Obstacle, ...] = ()

    @cached_property
    def still(self) -> FreeSpace:
        """The space between the walls that never move."""
        return FreeSpace(tuple(wall for wall in self.walls if wall.motion is None))

    @cached_property
    def moving(self) -> FreeSpace:
        """The space between the walls that move."""
        return FreeSpace(tuple(wall for wall in self.walls if wall.motion is not None))

    @cached_property
    def keep_out(self) -> FreeSpace:
        """The space between the walls that have no weight, and so may never be touched."""
        return FreeSpace(tuple(wall for wall in self.walls if wall.weight is None))

    def distance(self, t: Times, x: Tensor) -> Tensor:
        """The signed distance (...) to the nearest wall, less its clearance; infinite with none."""
        if not self.walls:
            return torch.full_like(x[..., 0], math.inf)
        return reduce(torch.minimum, (wall.distance(t, x) for wall in self.walls))

    def distance_and_normal(self, t: Times, x: Tensor) -> tuple[Tensor, Tensor]:
        """`distance`, and the unit vector (..., d) that points away from that wall."""
        if not self.walls:
            return self.distance(t, x), torch.zeros_like(x)
        return reduce(nearer, (wall.distance_and_normal(t, x) for wall in self.walls))

    def blocked(self, t: Times, x: Tensor) -> Tensor:
        """Whether each point (...) is inside a wall's own shape. Its surface is free."""
        inside = torch.zeros_like(x[..., 0], dtype=torch.bool)
        for wall in self.walls:
            inside |= wall.shape.contains(wall.local(t, x))
        return inside

    def touches(
        self, t: Times, x: Tensor, t_next: Times, x_next: Tensor, margin: float | None = None
    ) -> Tensor:
        """Whether each straight step (...) meets a wall, which moves in a straight line meanwhile.

        With a `margin`, even of zero: whether it comes that near to the wall's clearance.
        """
        touched = torch.zeros_like(x[..., 0], dtype=torch.bool)
        for wall in self.walls:
            reach = 0.0 if margin is None else wall.clearance + margin
            touched |= wall.shape.touches(wall.local(t, x), wall.local(t_next, x_next), reach)
        return touched


def joined(terms: Sequence[tuple[float, Obstacle]], horizon: float) -> tuple[Obstacle, ...]:
    """Weighted obstacles, each with its full weight. Walls alike but for shape become one."""
    groups: dict[tuple[Any, ...], list[Obstacle]] = {}
    for factor, term in terms:
        if term.weight is None and factor < 0:
            raise ValueError("an Obstacle to keep out of cannot have a negative factor")
        term = replace(term, weight=term.weight and term.weight * factor)
        # Where soft obstacles overlap their costs add, so they stay apart.
        apart = None if term.is_wall(horizon) else len(groups)
        groups.setdefault((term.weight, term.clearance, id(term.motion), apart), []).append(term)
    return tuple(
        replace(alike[0], shape=Union(tuple(o.shape for o in alike))) if alike[1:] else alike[0]
        for alike in groups.values()
    )
