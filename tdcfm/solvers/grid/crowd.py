"""The crowd on a mesh: as costs and drifts see it, and as the law at a free end."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.population import Kernel, Population, Surrounded
from tdcfm.marginals import Marginal
from tdcfm.solvers.grid.mesh import Array, Mesh, alive

_FLOOR = 25.0  # nats below its peak, from where a crowd counts as equally thin
_PARTICLES = 4181  # a Fibonacci number, for an even lattice
_MOST_KERNELS = 8


class MeshPopulation(Population):
    """A crowd known by `log_density` at the nodes of a mesh, where `open_share` of a cell holds it.

    `spectra` keeps the transforms of kernels for all crowds on the same mesh.
    """

    def __init__(
        self,
        mesh: Mesh,
        log_density: Array,
        open_share: Array | float,
        spectra: dict[Kernel, Array],
        dtype: torch.dtype,
    ) -> None:
        self._mesh, self._open_share, self._spectra, self._dtype = mesh, open_share, spectra, dtype
        self._log_density = log_density

    @cached_property
    def particles(self) -> Tensor:  # type: ignore[override]
        """Quantiles of the density at the points of a lattice: they move smoothly with it."""
        mass, rank = self._mass.reshape(self._mesh.shape[0], -1), np.arange(_PARTICLES)
        order = rank * 1597 % _PARTICLES  # so that any first few stand for the whole
        across = _quantiles(mass.sum(1)[None], np.zeros_like(rank), (order + 0.5) / _PARTICLES)
        places = [across]
        if self._mesh.dim == 2:
            levels = (order * 2584 % _PARTICLES + 0.5) / _PARTICLES
            places.append(_quantiles(mass, np.rint(across).astype(np.intp), levels))
        points = np.stack(places, 1) * self._mesh.spacing + self._mesh.low
        return torch.from_numpy(points).to(self._dtype)

    def leading(self, dim: int) -> Population:
        return self

    def log_density(self, x: Tensor) -> Tensor:
        return self._read(np.maximum(self._log_density, self._log_density.max() - _FLOOR), x)

    def average(self, kernel: Kernel, x: Tensor) -> Tensor:
        from scipy import fft

        shape = self._mesh.shape
        size = [fft.next_fast_len(2 * n - 1, real=True) for n in shape]
        if kernel not in self._spectra:
            if len(self._spectra) >= _MOST_KERNELS:
                self._spectra.clear()
            self._spectra[kernel] = fft.rfftn(self._tabulate(kernel, size))
        # Axis by axis, so that rows of padding are not transformed.
        mass = self._mass.reshape(shape).astype(np.float32)
        spectrum = fft.rfft(mass, size[-1])
        if len(shape) == 2:
            spectrum = fft.fft(spectrum, size[0], 0) * self._spectra[kernel]
            spectrum = fft.ifft(spectrum, axis=0, overwrite_x=True)[: shape[0]]
        else:
            spectrum *= self._spectra[kernel]
        return self._read(fft.irfft(spectrum, size[-1])[..., : shape[-1]].ravel(), x)

    def _tabulate(self, kernel: Kernel, size: list[int]) -> Array:
        """The kernel at every gap between nodes. It may be infinite at 0, so that is not asked."""
        lags = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in size), indexing="ij")
        gaps = np.stack(lags, -1).reshape(-1, len(size))
        gaps[0] = 0.25
        values = kernel(torch.from_numpy(gaps * self._mesh.spacing).to(self._dtype))
        return values.detach().float().numpy().reshape(size)

    @cached_property
    def _mass(self) -> Array:
        mass = np.exp(np.maximum(self._log_density - self._log_density.max(), -60))
        mass *= self._open_share
        return mass / mass.sum()

    def _read(self, field: Array, x: Tensor) -> Tensor:
        if x is not self._mesh.nodes(self._dtype):
            nodes, weights = self._mesh.corners(x.detach().cpu().numpy())
            field = (field[nodes] * weights).sum(0)
        return torch.from_numpy(field).to(x)


def even_crowd(points: Array, dtype: torch.dtype) -> Population:
    """A crowd that fills the points' box evenly, as every group does, and so favours no place."""
    low, high = points.min(0), points.max(0)
    mesh = Mesh.over(low, high, (high - low).max() / 16)
    level = np.full(mesh.size, -mesh.log_volume - math.log(mesh.size), np.float32)
    return Surrounded(MeshPopulation(mesh, level, 1.0, {}, dtype), lambda name: None)


@dataclass(frozen=True, eq=False)
class MeshMarginal(Marginal):
    """The law that gives each node's cell the share exp(`log_mass`)."""

    mesh: Mesh
    log_mass: Array

    @property
    def dim(self) -> int:
        return self.mesh.dim

    def sample(self, n: int) -> Tensor:
        gathered = torch.from_numpy(self.log_mass).double().softmax(0).cumsum(0)
        unit = torch.rand(n, 1 + self.dim, dtype=torch.float64, device="cpu")
        marks = (torch.randperm(n, device="cpu") + unit[:, 0]) / n  # stratified
        cells = torch.searchsorted(gathered, marks * gathered[-1])
        return self.mesh.points[cells] + (unit[:, 1:] - 0.5) * self.mesh.spacing

    def log_prob(self, x: Tensor) -> Tensor:
        mesh, points = self.mesh, x.detach().cpu().double().numpy()
        nodes, weights = mesh.corners(points)
        weights = weights * alive(self.log_mass[nodes])
        mean = (self.log_mass[nodes] * weights).sum(0) / np.maximum(weights.sum(0), 1e-300)
        cell = mesh.closest(points)
        inside = np.abs(points - mesh.points.numpy()[cell]).max(1) < 0.501 * mesh.spacing
        inside &= alive(self.log_mass[cell])
        return torch.from_numpy(np.where(inside, mean - mesh.log_volume, -np.inf)).to(x)


def _quantiles(mass: Array, rows: Array, levels: Array) -> Array:
    """Where each of `rows` of `mass` has gathered its share `levels`, in nodes."""
    shares = (mass + math.ulp(0.0)) / (mass + math.ulp(0.0)).sum(1, keepdims=True, dtype=float)
    gathered = np.concatenate([[0], shares.ravel().cumsum()])
    return np.interp(rows + levels, gathered, np.arange(mass.size + 1)) - rows * mass.shape[1] - 0.5
