"""What an interpolant is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.problem import Problem
from tdcfm.sde import Clock
from tdcfm.sde.reference import LinearReference
from tdcfm.support.processes import ProcessGroup

CROWD_PARTICLES = 4096
CROWD_NUMBERS = 2**25  # in all the particles that stand for the crowd over time


@dataclass(frozen=True, eq=False)
class Scene:
    """A problem on the clock of training, which is coarser than `steps` only to save memory."""

    problem: Problem
    clock: Clock
    steps: int
    crowds: Population | None = None  # at every instant, once it is known
    processes: ProcessGroup = field(default_factory=ProcessGroup)
    effort: float = 1.0  # the solver raises it when bridges prove not to have mixed

    def elapsed(self, like: Tensor) -> Tensor:
        """The integral of sigma^2 up to each instant, (steps + 1,)."""
        return torch.tensor([0, *self.clock.variance], dtype=torch.float64).cumsum(0).to(like)

    @cached_property
    def reference(self) -> LinearReference:
        """The Gaussian process of the noise and of the affine part of f, on this clock."""
        return LinearReference(self.problem.affine_drift, self.clock)

    @property
    def crowd_size(self) -> int:
        """How many of this process's paths may stand for the crowd."""
        most = CROWD_NUMBERS // ((self.clock.steps + 1) * self.problem.dim)
        return self.processes.share(min(CROWD_PARTICLES, most))

    def crowd_sample(self, x: Tensor) -> Tensor:
        """As many of all the processes' points (..., n, d) as may stand for the crowd."""
        return self.processes.gather(x[..., : self.crowd_size, :], dim=-2).contiguous()


@dataclass(frozen=True, eq=False)
class Bridges:
    """Points `x` (steps + 1, n, d) between coupled ends, with targets of the same shape.

    `forward` is a target for f + sigma Z and `backward` for -f + sigma Z-hat; the last and the
    first instant, where they have no meaning, are ignored. An interpolant with no noise gives
    only `velocity`.
    """

    x: Tensor
    forward: Tensor | None = None
    backward: Tensor | None = None
    velocity: Tensor | None = None


class BridgeDraft(NamedTuple):
    """Bridges in the making: points (len(instants), n, d) at some of the scene's instants."""

    instants: list[int]
    x: Tensor


#: Yields a draft before each sweep, is sent the crowd to feel during it, and returns the bridges.
Relaxation = Generator[BridgeDraft, Population | None, Bridges]


def run_sweeps[Result](
    sweeps: Generator[BridgeDraft, Population | None, Result],
    crowd_for: Callable[[BridgeDraft], Population],
) -> Result:
    """Run sweeps to their end, each in the crowd that `crowd_for` gives for its draft."""
    crowd = None
    try:
        while True:
            crowd = crowd_for(sweeps.send(crowd))
    except StopIteration as end:
        result: Result = end.value
        return result


class Interpolant(ABC):
    """Fills in paths between coupled ends. A subclass supplies `connect`."""

    @abstractmethod
    def connect(self, scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
        """Bridges from each row of `x0` (n, d) to that of `x1`, on the scene's clock."""

    def reconnect(self, scene: Scene, paths: Tensor) -> Bridges:
        """Bridges between the ends of the policy's paths, which may serve as a first guess."""
        return self.connect(scene, paths[0], paths[-1])

    def relax(self, scene: Scene, paths: Tensor) -> Relaxation:
        """Bridges from ends (2, n, d), or from the policy's paths, in a crowd not yet known.

        An interpolant that works in sweeps can yield a draft before each, and so let the solver
        settle the mean field as it goes. Otherwise the crowd follows the policy, stage by stage.
        """
        yield from ()
        return self.connect(scene, *paths) if len(paths) == 2 else self.reconnect(scene, paths)

    def check(self, problem: Problem) -> None:  # noqa: B027
        """Raise a ValueError for a problem that this interpolant cannot be right for."""
