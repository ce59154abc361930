"""Another group's crowd over time, which one group of a game takes as given."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.support.times import Time


@dataclass(frozen=True, eq=False)
class Timeline:
    """Particles (instants, n, d) at rising `times` (instants,). The nearest instant answers."""

    times: Tensor
    particles: Tensor

    def at(self, t: Time) -> Population:
        """The crowd at one time, or at times (b,)."""
        now = torch.as_tensor(t, dtype=torch.float64, device="cpu")
        return self._crowd[torch.bucketize(now, self._between).tolist()]

    def mirrored(self, time: float) -> Timeline:
        """On the clock s = time - t."""
        return Timeline(time - self.times.flip(0), self.particles.flip(0))

    @cached_property
    def _between(self) -> Tensor:
        return (self.times[1:] + self.times[:-1]) / 2

    @cached_property
    def _crowd(self) -> Population:
        return Population(self.particles)
