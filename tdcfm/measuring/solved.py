"""What measuring needs of a solution."""

from typing import Any, Protocol

from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.problem import Problem
from tdcfm.sde.clock import Clock
from tdcfm.sde.integrate import Observer


class Solved(Protocol):
    """The members of `Solution` that are read here, so that any solver's answer is judged alike."""

    @property
    def problem(self) -> Problem: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def solver(self) -> str: ...

    @property
    def diagnostics(self) -> dict[str, float]: ...

    @property
    def backward(self) -> bool: ...

    @property
    def legs(self) -> tuple[Solved, ...]: ...

    def sample(
        self, n_or_starts: Any, noise: bool, seed: int, times: Any, observe: Observer | None = None
    ) -> Any: ...

    def follow(self, x: Tensor, seed: int, times: Any, observe: Observer) -> Tensor: ...
    def drift(self, t: float, x: Any) -> Tensor: ...

    def value(self, t: float, x: Any) -> Tensor: ...

    def log_density(self, t: float, x: Any) -> Tensor: ...

    def population(self, t: float) -> Population | None: ...
