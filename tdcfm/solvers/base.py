"""What every solver has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.support.checks import settle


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
        """Solve one pinned leg, without touching the caller's random state."""

    def solve_coupled(self, groups: Mapping[str, Problem], run: Run) -> Mapping[str, Solution]:
        """Solve what does not split into independent legs: free ends, open velocities and games.

        Each answer's policy is a `Legs`, between the laws that were found. A lone problem has the
        name "".
        """
        raise ValueError(
            f"{type(self).__name__} needs one group whose ends give the law of the whole state; "
            "use FBSDESolver"
        )


def check_place(solver: Any) -> None:
    """Check a solver's `device` and `dtype`, and keep both as names."""
    dtype = solver.dtype and str(solver.dtype).removeprefix("torch.")
    if dtype not in (None, "float32", "float64"):
        raise ValueError(f'dtype must be "float32" or "float64", not {solver.dtype!r}')
    try:
        # Whatever the dtype, times and the densities' far tails are kept in float64.
        torch.zeros(1, dtype=torch.float64, device=solver.device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f'device {solver.device!r} cannot be used ({error}); try "cpu"') from None
    settle(solver, device=str(solver.device), dtype=dtype)
