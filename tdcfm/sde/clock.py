"""Equal steps in time, and the noise that each one carries."""

from collections.abc import Callable
from dataclasses import dataclass

from tdcfm.support.checks import as_positive


@dataclass(frozen=True)
class Clock:
    """`variance[k]` is the integral of sigma^2 over step k."""

    horizon: float
    variance: tuple[float, ...]

    @classmethod
    def of(cls, noise: Callable[[float], float], horizon: float, steps: int) -> "Clock":
        """Integrate a noise schedule by the midpoint rule, at no fewer than 200 points."""
        parts = -(-200 // steps)
        h = horizon / (steps * parts)
        levels = [noise((i + 0.5) * h) for i in range(steps * parts)]
        for i, level in enumerate(levels):
            if not 0 < level < float("inf"):
                as_positive(level, f"sigma at t = {(i + 0.5) * h:.3g}")
        squares = [level**2 * h for level in levels]
        return cls(horizon, tuple(sum(squares[k * parts : (k + 1) * parts]) for k in range(steps)))

    @property
    def steps(self) -> int:
        return len(self.variance)

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @property
    def times(self) -> list[float]:
        """The steps + 1 instants from 0 to the horizon."""
        return [self.horizon * k / self.steps for k in range(self.steps + 1)]

    def step_at(self, t: float) -> int:
        """The step that is under way at time t."""
        return min(max(int(t / self.dt + 1e-3), 0), self.steps - 1)

    def reversed(self) -> "Clock":
        """The same steps, last first."""
        return Clock(self.horizon, self.variance[::-1])
