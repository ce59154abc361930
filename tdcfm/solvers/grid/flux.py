"""The finite-volume velocity v = J / rho, where the flux J solves d rho / dt + div J = 0.

A crowd rounds a corner in a layer that is thinner than a cell. Gradients are too rough there to
keep noise-free agents in their order, but the flux through each cell's sides is exact.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.mesh import Array, Mesh

_NEGLIGIBLE = 20.0  # nats below the peak


@dataclass(frozen=True)
class Flux:
    """One step's `table`: the mass before and after; then, for each axis, the mean flux at the
    nodes and its rise across their cells."""

    mesh: Mesh
    table: Array
    duration: float

    @classmethod
    def of(cls, bridge: Bridge, k: int) -> Flux:
        mesh, times = bridge.chain.mesh, bridge.chain.layout.times
        logs = [log.reshape(mesh.shape) for log in bridge.log_masses_within(k)]
        peak = float(logs[0].max())
        used = (np.maximum(logs[0], logs[-1]) > peak - _NEGLIGIBLE).nonzero()
        window = tuple(slice(index.min(), index.max() + 1) for index in used)
        masses = [np.exp(np.clip(log[window] - peak, -60, 60), dtype=float) for log in logs]
        rows = [masses[0], masses[-1]]
        for axis, (before, after) in enumerate(itertools.pairwise(masses)):
            loss, held = before - after, before + after
            # Sum from whichever end has met less mass, so that thin tails keep their digits.
            ahead = np.flip(np.flip(loss, axis).cumsum(axis), axis)
            behind = held.cumsum(axis) - held / 2 < held.sum(axis, keepdims=True) / 2
            rows += [np.where(behind, loss.cumsum(axis) - loss / 2, loss / 2 - ahead), loss]
        table = np.zeros((len(rows), *mesh.shape), np.float32)
        table[(slice(None), *window)] = rows * bridge.chain.domain.open.reshape(mesh.shape)[window]
        return cls(mesh, table.reshape(len(rows), -1), times[k + 1] - times[k])

    def at(self, share: float, x: Array) -> tuple[Array, Array]:
        """Mass (n,), as a share of its peak, and flux (n, d), once `share` of the step is over."""
        nodes, weights = self.mesh.corners(x)
        values, gaps = self.table.take(nodes, 1), x - self.mesh.points.numpy()[nodes]
        mass = (((1 - share) * values[0] + share * values[1]) * weights).sum(0)
        flux = values[2::2] * self.mesh.spacing + values[3::2] * np.moveaxis(gaps, -1, 0) / 2
        return mass, (flux * weights).sum(1).T / self.duration
