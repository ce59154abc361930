"""A Gaussian mixture of paths: the first guess where the noise is a matrix.

Each component is Gaussian at a few instants, its knots, and a bridge of the linear reference in
between. Its drift is then affine and has a closed form, and the mixture's is their Markovian
projection.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from tdcfm.sde.clock import Clock
from tdcfm.sde.linear import AffineDrift
from tdcfm.sde.reference import LinearReference, inverse, root

FLOOR = 0.25  # of one step's covariance


@dataclass(frozen=True, eq=False)
class KnotMixture:
    """All in float64 on the CPU. `knots` are instants of `clock`."""

    clock: Clock
    matrix: Tensor  # (d, d), and
    offset: Tensor  # (d,): the affine part of the base drift
    knots: Tensor  # (j + 1,)
    weights: Tensor  # (k,)
    means: Tensor  # (j, k, 2 d): of the states at each knot and the next
    covariances: Tensor  # (j, k, 2 d, 2 d)

    @classmethod
    def fit(
        cls, reference: LinearReference, knots: Tensor, x: Tensor, groups: Tensor
    ) -> KnotMixture:
        """To states (knots, n, d) whose paths belong to groups by the shares (k, n)."""
        x, groups = x.cpu().double(), groups.cpu().double()
        pairs, shares = torch.cat([x[:-1], x[1:]], 2), groups / groups.sum(1, keepdim=True)
        means, covariances = shares @ pairs, []
        for k, share in enumerate(shares):
            rows = (share > 1e-3 * share.max()).nonzero()[:, 0]
            away = pairs[:, rows] - means[:, k, None]
            covariances.append(away.mT * share[rows] @ away / share[rows].sum())
        weights, drift = groups.sum(1) / groups.sum(), reference.drift
        tables = (knots, weights, means, torch.stack(covariances, 1))
        return cls(reference.clock, drift.matrix, drift.offset, *tables)

    def tables(self, center: Tensor) -> KnotTables:
        """Each component at every instant, in coordinates about `center` (d,)."""
        reference = LinearReference(AffineDrift(self.matrix, self.offset, True), self.clock)
        now, dim = torch.arange(self.clock.steps + 1), len(self.matrix)
        piece = (torch.bucketize(now, self.knots, right=True) - 1).clamp_max(len(self.knots) - 2)
        before, after = self.knots[piece], self.knots[piece + 1]
        bridge, whole = reference.bridge(before, now, after), reference.between(before, after)
        rest, so_far = reference.between(now, after), reference.between(before, now)
        blend = torch.cat([bridge.left, bridge.right], 2)[:, None]
        unit = torch.eye(dim).to(blend).expand_as(whole.carry)
        innovation = torch.cat([-whole.carry, unit], 2)[:, None]
        ends, spread = self.means[piece][..., None], self.covariances[piece] @ blend.mT
        mean = blend @ ends + bridge.offset[:, None]
        # No crowd is narrower than a step's noise, which keeps the drift into a point finite.
        floor = reference.between(now[:1], now[1:2]).covariance * FLOOR
        covariance = blend @ spread + (bridge.covariance + floor)[:, None]
        whiten = root(covariance, -0.5).mT
        # The costate p = Φ' Q⁻¹ (X_after − Φ X), regressed on the whitened state.
        pull = (rest.carry.mT @ inverse(whole.covariance))[:, None]
        costate = pull @ (innovation @ ends - whole.shift[:, None])
        gain = pull @ (innovation @ spread - (rest.carry @ so_far.covariance)[:, None]) @ whiten.mT
        peak = self.weights.log() + whiten.slogdet()[1] - dim / 2 * math.log(2 * math.pi)
        level = self._levels(reference, mean, costate, gain, whiten @ covariance)
        mean = mean - center.to(mean)[:, None]
        tables = (mean, whiten, peak[..., None], costate, gain, level[..., None])
        return KnotTables(*(table.to(center) for table in tables))

    def _levels(
        self, reference: LinearReference, mean: Tensor, costate: Tensor, gain: Tensor, seen: Tensor
    ) -> Tensor:
        """Y at each component's mean (instants, k): its mean grows by the effort that is spent."""
        pushes = reference.mixing.T @ torch.cat([costate, gain], -1)
        effort = pushes.square().sum((2, 3))[:-1] * reference.rates[:, None] * self.clock.dt / 2
        spent = torch.cat([torch.zeros_like(effort[:1]), effort.cumsum(0)])
        middle, slope = (torch.tensordot(self.weights, v[0], 1) for v in (mean, costate))
        first = ((costate[0] + slope) * (mean[0] - middle)).sum((1, 2)) / 2
        bend = (gain * seen.mT).sum((2, 3)) / 2
        return first + bend[0] + spent - bend - self.weights @ spent[-1] / 2


@dataclass(frozen=True, eq=False)
class KnotTables:
    """Over (instants, k). With u = whiten (x − mean), a component has log(weight × density)
    = peak − |u|² / 2, and ∇Y = costate + gain u.
    """

    mean: Tensor  # (..., d, 1)
    whiten: Tensor  # (..., d, d)
    peak: Tensor  # (..., 1)
    costate: Tensor  # (..., d, 1)
    gain: Tensor  # (..., d, d)
    level: Tensor  # (..., 1): Y at the mean

    def mapped(self, change: Callable[[Tensor], Tensor]) -> KnotTables:
        """With every table changed alike."""
        return replace(self, **{f.name: change(getattr(self, f.name)) for f in fields(self)})
