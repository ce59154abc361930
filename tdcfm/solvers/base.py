"""What every solver has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tdcfm.problem import Problem
from tdcfm.solution import Solution


@dataclass(frozen=True)
class Progress:
    """`done` of `total` parts of the work are finished; `figures` are the latest measurements."""

    done: int
    total: int
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """How one call of `solve` is seeded, followed and kept safe."""

    seed: int = 0
    callback: Callable[[Progress], None] = lambda progress: None
    checkpoint: Path | None = None


class Solver(ABC):
    """Settings, never weights: one solver can serve many problems."""

    @abstractmethod
    def solve(self, problem: Problem, run: Run) -> Solution:
        """Solve `problem` without touching the caller's random state."""
