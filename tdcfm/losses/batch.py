"""What a loss sees.

Everything is told from the side of the policy that ran: column 0 of a value or a control is its
own, and column 1 belongs to the opposite direction, which is learning. So a loss is written once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from tdcfm.nets import Fields


@dataclass(frozen=True)
class Matches:
    """Points of the interpolant's bridges, with regression targets in units of a control."""

    t: Tensor  # (n,): forward time, whichever policy ran
    x: Tensor  # (n, d)
    net: Fields
    target: Tensor  # (n, 2, d) for the two controls, or (n, 1, d) for (Z - Z-hat) / 2
    weight: Tensor  # (n, 2) or (n, 1); zero where a target must not be used

    def __iter__(self) -> Iterator[Any]:
        return iter((self.net, self.target, self.weight))


@dataclass(frozen=True)
class Transitions:
    """Single steps of the policy's paths."""

    t: Tensor  # (n,): forward time at the start of the step
    x: Tensor  # (n, d): where it starts
    before: Fields
    after: Fields
    move: Tensor  # (n, d): (dX - f dt) / sigma
    control: Tensor  # (n, d): Z when the step was taken
    bend: Tensor  # (n, d): how much f changed over the step, over sigma
    cost: Tensor  # (n,): F; on backward paths, F + div f
    weight: Tensor  # (n,): zero once a path has touched a wall
    target: Tensor  # (n, 2): the multi-step TD targets after the step, for Y-hat and Y + Y-hat
    dt: float
    estimator: Callable[[Transitions], Tensor] | None = None
    undriven: float = 0.0  # the part of div f that lies off the noise, and that no step shows

    @cached_property
    def divergence(self) -> Tensor | None:
        """div(sigma Z-hat - f), (n,), or None if the solver does without."""
        return None if self.estimator is None else self.estimator(self)

    @property
    def noise(self) -> Tensor:
        """dW, (n, d)."""
        return self.move - self.control * self.dt


@dataclass(frozen=True)
class Batch:
    """One update's data. A part is present only if a loss names it in `uses`."""

    horizon: float
    bridges: Matches = None  # type: ignore[assignment]
    on_policy: Transitions = None  # type: ignore[assignment]
    replay: Transitions = None  # type: ignore[assignment]
