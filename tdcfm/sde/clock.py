"""Steps in time, and the noise that each one carries."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.support.checks import as_positive
from tdcfm.support.times import Time


@dataclass(frozen=True)
class Clock:
    """`variance[k]` is the integral of sigma^2 over step k.

    Steps are equal, unless `instants` says when each begins and the last one ends.
    A step's noise has the covariance `variance[k]` M M', where M is `mixing` (d, r), or I.
    """

    horizon: float
    variance: tuple[float, ...]
    instants: tuple[float, ...] | None = None
    mixing: Tensor | None = field(default=None, compare=False)

    @classmethod
    def of(cls, noise: Callable[[float], float], horizon: float, steps: int) -> Clock:
        """Integrate a noise schedule by the midpoint rule, at no fewer than 200 points."""
        parts = -(-200 // steps)
        h = horizon / (steps * parts)
        levels = [noise((i + 0.5) * h) for i in range(steps * parts)]
        for i, level in enumerate(levels):
            if not 0 < level < float("inf"):
                as_positive(level, f"sigma at t = {(i + 0.5) * h:.3g}")
        squares = [level**2 * h for level in levels]
        return cls(horizon, tuple(sum(squares[k * parts : (k + 1) * parts]) for k in range(steps)))

    @classmethod
    def joined(cls, clocks: Sequence[Clock], times: Sequence[float]) -> Clock:
        """The clocks end to end. Each runs from one of `times` to the next."""
        pairs = zip(clocks, times, strict=False)
        instants = (*(start + t for clock, start in pairs for t in clock.times[:-1]), times[-1])
        variance = tuple(v for clock in clocks for v in clock.variance)
        return cls(times[-1], variance, instants, clocks[0].mixing)

    @property
    def steps(self) -> int:
        return len(self.variance)

    @property
    def dt(self) -> float:
        """The length of a step; the mean, where they differ."""
        return self.horizon / self.steps

    @property
    def times(self) -> list[float]:
        """The steps + 1 instants from 0 to the horizon."""
        if self.instants:
            return list(self.instants)
        return [self.horizon * k / self.steps for k in range(self.steps + 1)]

    def step_at(self, t: float) -> int:
        """The step that is under way at time t."""
        late = t + 1e-3 * self.dt  # an instant may have been rounded down
        step = bisect_right(self.instants, late) - 1 if self.instants else int(late / self.dt)
        return min(max(step, 0), self.steps - 1)

    def step_noise(self, t: Time, like: Tensor) -> Tensor | float:
        """The deviation of the noise in the step under way. For a tensor, steps must be equal."""
        if not isinstance(t, Tensor):
            return self.variance[self.step_at(t)] ** 0.5
        step = (t / self.dt + 1e-3).long().clamp(0, self.steps - 1).reshape(-1)
        return self._deviations.to(like)[step]

    def kicks(self, k: int, like: Tensor) -> Tensor:
        """The noise of step k, for points `like` (n, d)."""
        if self.mixing is None:
            return torch.empty_like(like).normal_(std=self.variance[k] ** 0.5)
        noise = like.new_empty(len(like), self.mixing.shape[1]).normal_(std=self.variance[k] ** 0.5)
        return noise @ self.mixing.T.to(like)

    def unmixed(self, vectors: Tensor) -> Tensor:
        """Vectors (..., d) in the noise's own coordinates (..., r): M⁺ v."""
        return vectors if self.mixing is None else vectors @ self._unmixing.to(vectors)

    def reversed(self) -> Clock:
        """The same steps, last first."""
        instants = self.instants and tuple(self.horizon - t for t in self.instants[::-1])
        return replace(self, variance=self.variance[::-1], instants=instants)

    @cached_property
    def _unmixing(self) -> Tensor:
        assert self.mixing is not None
        return self.mixing.pinverse().T

    @cached_property
    def _deviations(self) -> Tensor:
        return torch.as_tensor(self.variance, dtype=torch.float64, device="cpu").sqrt()
