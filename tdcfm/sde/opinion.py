"""A mean-field drift that splits opinions into two camps (Liu et al. 2022)."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import length, unit
from tdcfm.sde.dynamics import Dynamics, Sigma
from tdcfm.support.checks import MAX_DIM, MAX_STEPS, as_count, as_number, as_positive, settle
from tdcfm.support.gradients import live
from tdcfm.support.times import Time, batched


@dataclass(frozen=True, eq=False)
class Opinion(Dynamics):
    """f = strength m(t) sign(x . topic) B / sqrt|B|, with B = E_y sign(y . topic) y / sqrt|y|.

    Everyone hears one seeded sequence of `topics`; m(t) = (1 - exp(8 (t - horizon)))^5 lets the
    debate die down at the end.
    """

    dim: int = 2
    sigma: Sigma = 0.1
    strength: float = 1.0
    horizon: float = 3.0
    topics: int = 300
    seed: int = 0

    def __post_init__(self) -> None:
        as_count(self.dim, "dim", most=MAX_DIM)
        as_count(self.topics, "topics", most=MAX_STEPS)
        settle(self, horizon=as_positive(self.horizon, "horizon"))
        settle(self, strength=as_number(self.strength, "strength"))

    @cached_property
    def _topics(self) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        walk = torch.randn(self.topics + 1, self.dim, generator=generator, dtype=torch.float64)
        for k in range(self.topics):
            walk[k + 1] = 0.98 * walk[k] + 0.04 * walk[k + 1]
        return unit(walk)

    @batched
    def drift(self, t: Time, x: Tensor, population: Population) -> Tensor:
        now = torch.as_tensor(t, dtype=torch.float64, device="cpu")[..., None]
        index = (now / self.horizon * self.topics + 1e-6).long().clamp(0, self.topics)
        topic = self._topics[index].to(x).mT
        fading = live(self, "strength") * (1 - (8 * (now - self.horizon).clamp_max(0)).exp()) ** 5

        def pull() -> Tensor:
            others = population.particles.to(x)
            sides = (others @ topic).sign().mT / length(others).sqrt()[..., None, :]
            lean = sides @ others / others.shape[-2]
            return lean / length(lean).sqrt()[..., None]

        if torch.compiler.is_exporting():
            shared = pull()
        else:
            shared = population.remember((self, *index.flatten().tolist()), pull)
        return (x.detach() @ topic).sign() * (fading[..., None].to(x) * shared.to(x))
