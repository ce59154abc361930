"""The Schrödinger bridge between two ends whose potentials are Gaussian mixtures.

With no base drift and no cost, Ψ_t is Ψ_T smoothed by the noise that is still to come, so a mixture
stays a mixture and the drift has a closed form (as in LightSB, Korotin et al. 2024).
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tdcfm.density.mixture import normalised
from tdcfm.support.devices import Device, at_once, moved


@dataclass(frozen=True, eq=False)
class MixturePotential:
    """Ψ_T(y) = exp(|y|² / 2) Σ_k w_k N(y; m_k, S_k) on one subspace.

    Lengths are in units of the whole noise, √(∫σ² dt), from the mean of the crowd. An agent that
    starts at x and is bound for component k then ends at N(m_k + S_k x, S_k).
    """

    basis: Tensor  # (d, m)
    log_weights: Tensor  # (k,)
    means: Tensor  # (k, m)
    axes: Tensor  # (k, r, m): the eigenvectors of S_k that have a variance of their own
    variances: Tensor  # (k, r + 1): along those, and then along all others

    def smoothed(self, left: Tensor, lead: float, x: Tensor) -> tuple[Tensor, Tensor]:
        """log Ψ (b, m) and its gradient (b, d, m) at points (b, d, m), with noise `left` (b,).

        Euler steps of the exact drift end too wide and those of the flow too narrow, each by half
        a step's variance. Reading Ψ a `lead` of a quarter step early halves both errors.
        """
        left, (count, rank, dim) = left[:, None, None], self.axes.shape
        width = (self.variances * (1 - left) + left - lead).clamp_min(lead)
        # Along each axis, log Ψ = −(steep x² − 2 pull m x + (1 − left) pull m²) / 2.
        pull, steep = 1 / width, (1 - self.variances) / width
        along = self._means_along
        extra_pull, extra_steep = ((v[..., :-1] - v[..., -1:]) for v in (pull, steep))
        slopes = pull[..., -1:] * self.means + ((extra_pull * along)[..., None] * self.axes).sum(-2)
        volume = width[..., :-1].log().sum(-1) + (dim - rank) * width[..., -1].log()
        level = self.log_weights - (volume + (1 - left[..., 0]) * (slopes * self.means).sum(-1)) / 2
        table = torch.cat([slopes, -steep[..., -1:] / 2, level[..., None]], -1).to(x)

        z = self.basis.T.to(x) @ x
        squares = z.square().sum(1, keepdim=True)
        joint = table @ torch.cat([z, squares, torch.ones_like(squares)], 1)
        if rank:
            axes = self.axes.flatten(0, 1).to(x)
            seen = (axes @ z).unflatten(1, (count, rank))
            bent = seen * (extra_steep[..., None].to(x) / -2)
            joint = joint + ((bent * seen).sum(2) if rank > 1 else (bent * seen)[:, :, 0])
        shares, log_value = normalised(joint)
        blend = table[..., :-1].mT @ shares
        gradient = torch.addcmul(blend[:, :-1], blend[:, -1:], z, value=2)
        if rank:
            gradient = gradient + 2 * axes.T @ (bent * shares[:, :, None]).flatten(1, 2)
        return log_value, self.basis.to(x) @ gradient

    def draw(self, x: Tensor) -> Tensor:
        """Where agents from x (n, d) end, within the subspace: (n, d)."""
        z = x @ self.basis
        seen = (z @ self.axes.flatten(0, 1).T).unflatten(1, self.axes.shape[:2])
        rest, extra = self.variances[:, -1], self.variances[:, :-1] - self.variances[:, -1:]
        spread = z.square().sum(1, keepdim=True) * rest + (seen.square() * extra).sum(2)
        chosen = (self.log_weights + z @ self.means.T + spread / 2).softmax(1).multinomial(1)[:, 0]
        axes, variances = self.axes[chosen], self.variances[chosen]

        def scaled(vectors: Tensor, by: Tensor) -> Tensor:
            along = (axes @ vectors[..., None])[..., 0] * (by[:, :-1] - by[:, -1:])
            return by[:, -1:] * vectors + (along[:, None] @ axes)[:, 0]

        ends = self.means[chosen] + scaled(z, variances)
        return (ends + scaled(torch.randn_like(z), variances.sqrt())) @ self.basis.T

    @cached_property
    def _means_along(self) -> Tensor:
        return (self.axes @ self.means[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class MixtureBridge:
    """Both directions' potentials, each a product over independent subspaces. All in float64."""

    centers: Tensor  # (2, d): the means of the source and of the target
    noise: float  # ∫σ² dt
    forward: tuple[MixturePotential, ...]
    backward: tuple[MixturePotential, ...]
    level: float = 0.0  # that makes log Ψ + log Ψ̂ a log-density

    def smoothed(
        self, gone: Tensor, lead: float, x: Tensor, origin: Tensor, backward: bool
    ) -> tuple[Tensor, Tensor]:
        """Y or Ŷ (b, m), and its gradient (b, d, m), at points (b, d, m) from an `origin` (d,).

        `gone` (b,) is the share of the noise that lies before each instant, in forward time.
        """
        unit, sign = self.noise**0.5, -1 if backward else 1
        start, end = self.centers - origin
        journey, dtype = (end - start) / unit, torch.float64 if self._stiff else x.dtype
        z = (x.to(dtype) - start.lerp(end, gone[:, None])[..., None].to(dtype)) / unit
        value = sign * (journey.to(z) @ z + (journey @ journey * (gone[:, None] - 0.5) / 2).to(z))
        value, gradient = value + self.level / 2, sign * journey.to(z)[:, None]
        for potential in self.backward if backward else self.forward:
            own, slope = potential.smoothed(gone if backward else 1 - gone, lead, z)
            value, gradient = value + own, gradient + slope
        return value.to(x), (gradient / unit).to(x)

    def partners(self, x: Tensor, backward: bool) -> Tensor:
        """For points (n, d) of the source, or with `backward` of the target, their other ends."""
        here, there = self.centers.flip(0) if backward else self.centers
        chunks = ((x.to(here) - here) / self.noise**0.5).split(at_once(1024, x))
        potentials = self.backward if backward else self.forward
        ends = [torch.stack([p.draw(chunk) for p in potentials]).sum(0) for chunk in chunks]
        return (there + self.noise**0.5 * torch.cat(ends)).to(x)

    def to(self, device: Device) -> MixtureBridge:
        """This bridge on another device."""
        return moved(self, device)

    @cached_property
    def _stiff(self) -> bool:
        """Whether the quadratics' terms are so large that float32 would lose their sum."""
        potentials = (*self.forward, *self.backward)
        return any((p.means.square().sum(1) > 1e5 * p.variances.amin(1)).any() for p in potentials)
