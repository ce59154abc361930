"""Where the crowd roughly is at each time, so that nets can work in coordinates that follow it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.diagonal import DiagonalMixture, principal_axes
from tdcfm.nets.knots import KnotMixture
from tdcfm.nets.potentials import MixtureBridge
from tdcfm.nets.screening import differs_by_group, structured
from tdcfm.sde import Clock

SMOOTHING = 0.08  # of the horizon
GLIMPSES = 5  # instants from which the axes and the groups are found
MOST_GROUPS = 16  # into which whole paths are sorted
GROUPING_AXES = 6  # of whole paths, along which they are sorted into groups


@dataclass(frozen=True, eq=False)
class Frame:
    """A problem's scales, and a moving Gaussian mixture fitted to its bridges.

    Its components are groups of paths, and their covariances are diagonal in (x - center) @ axes.
    """

    horizon: float
    sigma: Tensor  # (steps + 1,)
    center: Tensor  # (d,)
    axes: Tensor | None  # (d, d); None for the coordinate axes
    active: Tensor  # (a,): the axes along which a net has something to learn
    weights: Tensor  # (k,)
    means: Tensor  # (steps + 1, k, d)
    variances: Tensor  # (steps + 1, k, d)
    has_drift: bool  # whether the context begins with f
    shapes: int  # how many pairs of distance and normal follow
    timing: Tensor | None = None  # (k,): -1 for a group that stands for the first half, 1 the last
    bridge: MixtureBridge | None = None  # a better first guess than the groups, where there is one
    fades: bool = False  # whether a net's correction dies away where no bridge has been
    knots: KnotMixture | None = None  # the first guess where the noise is a matrix
    mixing: Tensor | None = None  # (d, r): that matrix, over sigma

    @classmethod
    def of_guess(
        cls, guess: MixtureBridge | KnotMixture, paths: Tensor, clock: Clock, *sees: Any
    ) -> Frame:
        """The frame of paths (instants, n, d) whose drift has a closed form. The net `sees` what
        `has_drift` and `shapes` say.
        """
        everyone = paths.new_ones(1, paths.shape[1], dtype=torch.float64)
        center, active = paths.mean((0, 1)), torch.arange(paths.shape[2], device=paths.device)
        frame = cls(clock.horizon, *_follow(paths, clock, center, None, active, everyone), *sees)
        if isinstance(guess, MixtureBridge):
            return replace(frame, bridge=guess.to(paths.device))
        assert clock.mixing is not None
        return replace(frame, knots=guess, mixing=clock.mixing.to(paths))

    @classmethod
    def fit(
        cls,
        paths: Tensor,
        clock: Clock,
        has_drift: bool = False,
        shapes: int = 0,
        normals: Tensor | None = None,
        labels: tuple[Tensor | None, Tensor | None] = (None, None),
        screen: bool = True,
    ) -> Frame:
        """Follow paths (instants, n, d), which may be on a coarser clock than `clock`.

        `normals` (m, d) are those of the obstacles that the paths pass. `labels` (k, n) sort the
        paths by the part of the source, and of the target, that they touch, where an end has many
        parts. With `screen`, axes that look Gaussian are left to the first guess.
        """
        few = paths[torch.linspace(0, len(paths) - 1, GLIMPSES, dtype=torch.float64).round().long()]
        center, rows = few.mean((0, 1)), torch.arange(few.shape[1])
        spreads = few - few.mean(1, keepdim=True)
        sizes = spreads.square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-30)
        axes = principal_axes((spreads / sizes)[rows % len(few), rows])

        def turn(vectors: Tensor) -> Tensor:
            return vectors if axes is None else vectors @ axes

        spreads = turn(spreads)
        telling = structured(spreads, None if normals is None else turn(normals)) | (not screen)
        groups, timing = _groups(spreads[..., telling].transpose(0, 1).flatten(1)), None
        if any(end is not None for end in labels):
            early, late = (groups if end is None else end.to(groups) for end in labels)
            groups = torch.cat([early, late])
            timing = torch.cat([-paths.new_ones(len(early)), paths.new_ones(len(late))])
        active = (telling | differs_by_group(spreads, groups)).nonzero()[:, 0]
        tables = _follow(paths, clock, center, axes, active, groups)
        return cls(clock.horizon, *tables, has_drift, shapes, timing, fades=has_drift)

    @property
    def dim(self) -> int:
        return len(self.center)

    @property
    def controls(self) -> int:
        """The number of coordinates of Z."""
        return self.dim if self.mixing is None else self.mixing.shape[1]

    @property
    def dt(self) -> float:
        return self.horizon / (len(self.sigma) - 1)

    @cached_property
    def noise(self) -> float:
        """The integral of sigma^2 over the horizon."""
        return float(self.sigma.square().mean()) * self.horizon

    @cached_property
    def extents(self) -> Tensor:
        """The spread (d,) of all paths along each of the frame's axes."""
        return (self.weights @ (self.means.square() + self.variances)).mean(0).sqrt()

    @cached_property
    def extent(self) -> float:
        """One length for the whole problem: the largest of `extents`."""
        return float(self.extents.max())

    def to(self, device: torch.device | str) -> Frame:
        """This frame on another device."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {k: v.to(device) for k, v in values.items() if hasattr(v, "to")}
        return replace(self, **moved)

    def at(self, table: Tensor, t: Tensor) -> Tensor:
        """Rows of a table over the clock, interpolated at times (b,)."""
        tick = (t / (self.horizon / (len(table) - 1))).clamp(0, len(table) - 1)
        row = tick.long().clamp_max(len(table) - 2)
        share = (tick - row).reshape(-1, *[1] * (table.ndim - 1)).to(table)
        return table.index_select(0, row).lerp(table.index_select(0, row + 1), share)

    def mixed(self, slopes: Tensor) -> Tensor:
        """Gradients (..., d) as the noise feels them (..., r): Z = sigma mixed(∇Y)."""
        return slopes if self.mixing is None else slopes @ self.mixing

    def driven(self, controls: Tensor) -> Tensor:
        """Controls (..., r) as they move the state (..., d), over sigma."""
        return controls if self.mixing is None else controls @ self.mixing.T

    def turn(self, vectors: Tensor) -> Tensor:
        """Vectors along the frame's axes."""
        return vectors if self.axes is None else vectors @ self.axes


def _follow(
    paths: Tensor, clock: Clock, center: Tensor, axes: Tensor | None, active: Tensor, groups: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, Tensor, Tensor]:
    """A frame's fields from `sigma` to `variances`: the groups' moments, smoothed over time."""
    local = (x - center if axes is None else (x - center) @ axes for x in paths)
    moments = (_moments(z.double(), groups, active) for z in local)
    mean, variance = (torch.stack(table) for table in zip(*moments, strict=True))
    smooth, nearest = _smoothers(len(paths), clock.steps + 1)
    step = mean.new_tensor(clock.variance)
    step = torch.cat([step[:1], (step[1:] + step[:-1]) / 2, step[-1:]])
    floor = (0.5 * variance[nearest]).maximum(step[:, None, None])
    mean, variance = (torch.tensordot(smooth.to(mean), table, 1) for table in (mean, variance))
    tables = ((step / clock.dt).sqrt(), groups.sum(1) / groups.sum(), mean, variance.maximum(floor))
    sigma, weights, mean, variance = (table.to(paths) for table in tables)
    return sigma, center, axes, active, weights, mean, variance


def _moments(z: Tensor, groups: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's mean and variance (k, d); off the active axes, all groups share theirs."""
    first, second = (power.mean(0).repeat(len(groups), 1) for power in (z, z.square()))
    shares, z = groups / groups.sum(1, keepdim=True), z[:, active]
    first[:, active], second[:, active] = shares @ z, shares @ z.square()
    return first, (second - first.square()).clamp_min(0)


def _groups(features: Tensor) -> Tensor:
    """Soft memberships (k, n) of paths that go much the same way."""
    few = features[:8192]
    if not few.numel():
        return features.new_ones(1, len(features), dtype=torch.float64)
    leading = torch.svd_lowrank(few, min(GROUPING_AXES + 4, *few.shape), niter=3)[2]
    reduced = features @ leading[:, :GROUPING_AXES]
    mixture = DiagonalMixture.fit(reduced[:8192], most=MOST_GROUPS)
    shares = mixture.joint(mixture.local(reduced)).double().softmax(0)
    return shares[shares.sum(1) > min(20, 0.5 * len(features))]


def _smoothers(known: int, wanted: int) -> tuple[Tensor, Tensor]:
    """Local quadratic regression from one even clock to another, and each instant's nearest row.

    It is exact for a Brownian bridge's moments. The ends weigh most, since they must be kept.
    """
    there, here = (torch.linspace(0, 1, n, dtype=torch.float64) for n in (known, wanted))
    width = (
        (here.minimum(1 - here) / 2).clamp(SMOOTHING / 2, SMOOTHING).clamp_min(0.6 / (known - 1))
    )
    gap = (there - here[:, None]) / width[:, None]
    weight = (-0.5 * gap.square()).exp()
    weight[:, [0, -1]] *= 100
    powers = torch.stack([torch.ones_like(gap), gap, gap.square()], 1)
    fitted = torch.linalg.solve(powers * weight[:, None] @ powers.mT, powers * weight[:, None])
    return fitted[:, 0], (here * (known - 1)).round().long()
