"""The crowd, as costs and drifts see it."""

import math
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from tdcfm.density.diagonal import FEW_DIMS, DiagonalMixture
from tdcfm.density.mixture import NEGLIGIBLE, GaussianMixture

Kernel = Callable[[Tensor], Tensor]

MESH_CELLS = {1: 512, 2: 64, 3: 24}  # along each axis
PARTNERS = 128  # that stand for the crowd where a mesh would be too large
FAR_PARTNERS = 8  # and from beyond the mesh, where little but its moments shows
KEY_INSTANTS = 7  # at which a density's components are searched for; the others borrow theirs


class Population:
    """Particles (n, d) that stand for the crowd. Every query costs time linear in its points.

    Particles (b, n, d) stand for it at b instants, and are asked about points (b, m, d).
    `population[k]` is one of those instants, and `population[rows]` some of them.

    >>> crowd = Population(torch.tensor([[0.0], [2.0]]))
    >>> crowd.average(lambda gap: gap.square().sum(-1), torch.tensor([[1.0]])).round()
    tensor([1.])
    """

    def __init__(self, particles: Tensor, earlier: Population | None = None) -> None:
        """`earlier` is a crowd much like this one, whose density is a good first guess."""
        self.particles = particles
        known = vars(earlier) if earlier else {}
        self._guess: Any = known.get("_density", known.get("_guess"))
        self._guesses = known.get("_instants", {})
        self._whole: tuple[Population, int] | None = None

    def __getitem__(self, rows: int | list[int]) -> Population:
        key = rows if isinstance(rows, int) else tuple(rows)
        if key not in self._instants:
            self._instants[key] = Population(self.particles[rows], self._guesses.pop(key, None))
            if isinstance(rows, int):  # one fit at all instants costs less than one at each
                self._instants[key]._whole = (self, rows)
        return self._instants[key]

    def of(self, group: str | None) -> Population:
        """The crowd of that group of a game, at the same time; with None, this one."""
        if group is None:
            return self
        raise ValueError(f"a term reacts to the group {group!r}, so its problem belongs in a Game")

    def leading(self, dim: int) -> Population:
        """The crowd's first `dim` coordinates, such as its positions."""
        if dim == self.particles.shape[-1]:
            return self
        if (key := f"first {dim}") not in self._instants:
            particles = self.particles[..., :dim].contiguous()
            self._instants[key] = Population(particles, self._guesses.pop(key, None))
        return self._instants[key]

    def log_density(self, x: Tensor) -> Tensor:
        """log rho (n,) at points (n, d), from a mixture of Gaussians fitted to the particles."""
        if x.ndim == 3 and x.shape[2] > FEW_DIMS:  # each instant has axes of its own
            return torch.stack([self[k].log_density(points) for k, points in enumerate(x)])
        return self._density.log_prob(x)

    def average(self, kernel: Kernel, x: Tensor) -> Tensor:
        """The mean (n,) of kernel(x - y) over the crowd's y; `kernel` maps (m, d) to (m,)."""
        dim = x.shape[-1]
        if dim not in MESH_CELLS:
            return _mean_over(kernel, x, self._partners(PARTNERS).to(x))
        mesh = self.remember(kernel, lambda: self._convolve(kernel))
        center, reach, field = (part.to(x) for part in mesh)
        where = ((x - center) / reach).flip(-1)
        beyond = (where.abs() > 1 - 1 / MESH_CELLS[dim]).any(-1)
        if dim == 1:
            field, where = field[:, None], pad(where, (0, 1))
        where = where.reshape(len(field), *[1] * (field.ndim - 2), *where.shape[-2:])
        found = grid_sample(field[:, None], where, padding_mode="border", align_corners=False)
        found, few = found.reshape(x.shape[:-1]), self._partners(FAR_PARTNERS).to(x)
        if torch.compiler.is_exporting():
            return _mean_over(kernel, x, few).where(beyond, found)
        rows = beyond.nonzero().unbind(1)
        if not len(rows[0]):
            return found
        return found.index_put(rows, _mean_over(kernel, x[rows][:, None], few[rows[:-1]])[:, 0])

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """`compute()`, worked out once for this crowd however many times it is asked for."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def _partners(self, count: int) -> Tensor:
        """A few of the particles, moved so that they have the whole crowd's means and spreads."""

        def matched() -> Tensor:
            few = self.particles[..., :count, :]
            (own, here), (due, there) = (
                torch.var_mean(x, -2, correction=0, keepdim=True) for x in (few, self.particles)
            )
            return there + (few - here) * (due / own).nan_to_num(1, 1).sqrt()

        return self.remember(count, matched)  # type: ignore[no-any-return]

    @cached_property
    def _remembered(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _instants(self) -> dict[Hashable, Population]:
        return {}

    @cached_property
    @torch.no_grad()
    def _density(self) -> GaussianMixture | DiagonalMixture:
        particles = self.particles
        if self._guess is not None:
            return self._guess.refit(particles)  # type: ignore[no-any-return]
        if particles.shape[-1] > FEW_DIMS:
            return DiagonalMixture.fit(particles)
        if self._whole is not None:
            whole, rows = self._whole
            return whole._density[rows]  # type: ignore[index]
        return _smooth_fit(particles) if particles.ndim == 2 else _over_time(particles)

    @torch.no_grad()
    def _convolve(self, kernel: Kernel) -> tuple[Tensor, Tensor, Tensor]:
        """The kernel's mean on a mesh round the crowd at each instant, by Fourier transform."""
        particles = self.particles.reshape(-1, *self.particles.shape[-2:])
        instants, n, dim = particles.shape
        cells, axes = MESH_CELLS[dim], tuple(range(1, dim + 1))
        low, high = (end[:, None] for end in particles.mT.contiguous().aminmax(dim=-1))
        center, width = (low + high) / 2, high - low
        reach = 0.7 * (width + 0.1 * width.amax(-1, keepdim=True)).clamp_min(1e-12)
        cell = 2 * reach / cells
        # Mass sits on the cells' corners and the field on their centres, so a kernel that is
        # infinite at zero is never asked there.
        place = ((particles - center + reach) / cell).round().clamp(0, cells - 1)
        index = (place @ cells ** torch.arange(dim - 1, -1, -1).to(place)).long()
        mass = cell.new_zeros(instants, cells**dim)
        mass = mass.scatter_add_(1, index, mass.new_ones(()).expand_as(index)) / n
        lags = torch.arange(2 * cells).to(cell).roll(cells) - cells + 0.5
        gaps = torch.cartesian_prod(*[lags] * dim).reshape(-1, dim) * cell
        size = [2 * cells] * dim
        spectrum = torch.fft.rfftn(kernel(gaps.flatten(0, 1)).reshape(-1, *size), dim=axes)
        spectrum *= torch.fft.rfftn(mass.reshape(-1, *[cells] * dim), size, axes)
        field = torch.fft.irfftn(spectrum, size, axes)[(..., *[slice(cells)] * dim)].contiguous()
        shape = (*self.particles.shape[:-2], 1, dim)
        return center.reshape(shape), reach.reshape(shape), field


class Surrounded(Population):
    """A group's `own` crowd, from which `others(name)` are reached. None there means this one."""

    def __init__(self, own: Any, others: Callable[[str], Any]) -> None:
        self.own, self._others = own, others

    @property
    def particles(self) -> Any:  # type: ignore[override]
        return self.own.particles

    def __getitem__(self, rows: int | list[int]) -> Population:
        return self._mapped(lambda crowd: crowd[rows])

    def of(self, group: str | None) -> Population:
        other = None if group is None else self._others(group)
        return self if other is None else Surrounded(other, self._others)

    def leading(self, dim: int) -> Population:
        return self._mapped(lambda crowd: crowd.leading(dim))

    def log_density(self, x: Tensor) -> Any:
        return self.own.log_density(x)

    def average(self, kernel: Kernel, x: Tensor) -> Any:
        return self.own.average(kernel, x)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        return self.own.remember(key, compute)

    def _mapped(self, part: Callable[[Any], Any]) -> Population:
        def others(name: str) -> Any:
            return (other := self._others(name)) and part(other)

        return Surrounded(self.own and part(self.own), others)


def _mean_over(kernel: Kernel, x: Tensor, partners: Tensor) -> Tensor:
    """Of kernel(x - y), for points (..., m, d) and partners (..., k, d)."""
    partners = partners[..., None, :, :]
    chunks = (
        [x] if torch.compiler.is_exporting() else x.split(max(1, 2**20 // partners.numel()), -2)
    )
    gaps = (chunk[..., None, :] - partners for chunk in chunks)
    means = [kernel(gap.flatten(0, -2)).reshape(gap.shape[:-1]).mean(-1) for gap in gaps]
    return torch.cat(means, -1)


def _smooth_fit(particles: Tensor) -> GaussianMixture:
    """By the Bayesian information criterion: agents would feel the ripples of a closer fit."""
    return GaussianMixture.fit(particles, price=math.log(len(particles)) / 2)


def _over_time(particles: Tensor) -> GaussianMixture:
    """One mixture for each instant of particles (b, n, d), each started from a nearby key one."""
    runs = particles.tensor_split(min(KEY_INSTANTS, len(particles)))
    keys = [run[len(run) // 2] for run in runs]
    fits = [_smooth_fit(key).moved(key, run) for key, run in zip(keys, runs, strict=True)]
    most = max(fit.means.shape[1] for fit in fits)
    tables = []
    for fit in fits:
        # Copies of the first component, with no weight, give every instant as many.
        rows = torch.arange(most, device=particles.device)
        spare = rows >= fit.means.shape[1]
        rows = rows.masked_fill(spare, 0)
        log_weights = fit.log_weights[:, rows].masked_fill(spare, NEGLIGIBLE)
        tables.append((log_weights, fit.means[:, rows], fit.covariances[:, rows]))
    return GaussianMixture(*map(torch.cat, zip(*tables, strict=True))).refit(particles, 4)
