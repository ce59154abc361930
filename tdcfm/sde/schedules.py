"""Noise levels that change with time. Any function from t to a positive number serves too."""

import math
from dataclasses import dataclass

from tdcfm.support.checks import as_positive, settle


@dataclass(frozen=True, eq=False)
class LinearSchedule:
    """sigma(t) on a straight line from `start` at t = 0 to `end` at t = `horizon`.

    Left out, `horizon` is that of the problem.

    >>> LinearSchedule(1.0, 3.0, horizon=2.0)(1.0)
    2.0
    """

    start: float
    end: float
    horizon: float | None = None

    def __post_init__(self) -> None:
        settle(self, start=as_positive(self.start, "sigma at the start"))
        settle(self, end=as_positive(self.end, "sigma at the end"))
        if self.horizon is not None:
            settle(self, horizon=as_positive(self.horizon, "a schedule's horizon"))

    def __call__(self, t: float) -> float:
        return self.start + (self.end - self.start) * self._ease(t / (self.horizon or 1.0))

    def _ease(self, share: float) -> float:
        return share


@dataclass(frozen=True, eq=False)
class CosineSchedule(LinearSchedule):
    """sigma(t) on half a cosine wave from `start` to `end`."""

    def _ease(self, share: float) -> float:
        return (1 - math.cos(math.pi * share)) / 2
