"""The crowd at one instant, as costs and drifts see it."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from tdcfm.density.mixture import GaussianMixture

Kernel = Callable[[Tensor], Tensor]

MESH_CELLS = {1: 512, 2: 64, 3: 24}  # along each axis
PARTNERS = 128  # that stand for the crowd where a mesh would be too large


class Population:
    """Particles (n, d) that stand for the crowd. Every query costs time linear in its points.

    >>> crowd = Population(torch.tensor([[0.0], [2.0]]))
    >>> crowd.average(lambda gap: gap.square().sum(-1), torch.tensor([[1.0]])).round()
    tensor([1.])
    """

    def __init__(self, particles: Tensor, earlier: "Population | None" = None) -> None:
        """`earlier` is a crowd much like this one, whose density is a good first guess."""
        self.particles = particles
        self._guess: GaussianMixture | None = vars(earlier).get("_blobs") if earlier else None

    def log_density(self, x: Tensor) -> Tensor:
        """log rho (n,) at points (n, d), from a mixture of Gaussians fitted to the particles."""
        return self._blobs.log_prob(x)

    def average(self, kernel: Kernel, x: Tensor) -> Tensor:
        """The mean (n,) of kernel(x - y) over the crowd's y; `kernel` maps (m, d) to (m,)."""
        dim = x.shape[1]
        if dim not in MESH_CELLS:
            partners = self.particles[:PARTNERS].to(x)
            chunks = x.split(max(1, 2**20 // partners.numel()))
            gaps = ((chunk[:, None] - partners).reshape(-1, dim) for chunk in chunks)
            return torch.cat([kernel(gap).reshape(-1, len(partners)).mean(1) for gap in gaps])
        mesh = self.remember(kernel, lambda: self._convolve(kernel))
        center, reach, field = (part.to(x) for part in mesh)
        where = ((x - center) / reach).flip(1)
        if dim == 1:
            field, where = field[None], torch.cat([where, torch.zeros_like(where)], 1)
        where = where.reshape(*[1] * field.ndim, *where.shape)
        found = grid_sample(field[None, None], where, padding_mode="border", align_corners=False)
        return found.flatten()

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """`compute()`, worked out once for this crowd however many times it is asked for."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    @cached_property
    def _remembered(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def _blobs(self) -> GaussianMixture:
        return (
            self._guess.refit(self.particles)
            if self._guess
            else GaussianMixture.fit(self.particles)
        )

    @torch.no_grad()
    def _convolve(self, kernel: Kernel) -> tuple[Tensor, Tensor, Tensor]:
        """The kernel's mean on a mesh round the crowd, by Fourier transform."""
        n, dim = self.particles.shape
        cells = MESH_CELLS[dim]
        low, high = self.particles.amin(0), self.particles.amax(0)
        center, width = (low + high) / 2, high - low
        reach = 0.7 * (width + 0.1 * width.max()).clamp_min(1e-12)
        cell = 2 * reach / cells
        # Mass sits on the cells' corners and the field on their centres, so a kernel that is
        # infinite at zero is never asked there.
        index = ((self.particles - center + reach) / cell).round().long().clamp(0, cells - 1)
        strides = cells ** torch.arange(dim - 1, -1, -1, device=index.device)
        mass = torch.bincount((index * strides).sum(1), minlength=cells**dim).to(cell) / n
        lags = torch.arange(2 * cells).to(cell).roll(cells) - cells + 0.5
        gaps = torch.cartesian_prod(*(lags * side for side in cell)).reshape(-1, dim)
        size = [2 * cells] * dim
        spectrum = torch.fft.rfftn(kernel(gaps).reshape(size))
        spectrum = spectrum * torch.fft.rfftn(mass.reshape([cells] * dim), size)
        return center, reach, torch.fft.irfftn(spectrum, size)[(slice(cells),) * dim].contiguous()
