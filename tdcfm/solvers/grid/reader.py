"""A bridge's fields between its nodes and its instants."""

from functools import lru_cache

import numpy as np

from tdcfm.solvers.grid.bridge import Bridge
from tdcfm.solvers.grid.mesh import Array, alive

#: A weighted sum of fields: each one's name, instant and weight.
Blend = list[tuple[str, int, float]]

EMPTY = 700.0  # nats that the density loses where nobody can be; any more would underflow


class Reader:
    """Reads the fields "y", "y_hat", "mass" and "cost" at points (n, d)."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self._mesh, self._domain = bridge, bridge.chain.mesh, bridge.chain.domain
        self.field = lru_cache(maxsize=8)(self._filled)
        # Each node's neighbours behind and ahead on every axis; itself, where there is none.
        own = np.arange(self._mesh.size).reshape(self._mesh.shape)
        moves = (np.arange(n)[None] + [[-1], [1]] for n in self._mesh.shape)
        beside = np.array(
            [[own.take(m, axis, mode="clip").ravel() for m in ms] for axis, ms in enumerate(moves)]
        )
        self.beside = np.where(self._domain.open[beside], beside, own.ravel())
        links = (self.beside != own.ravel()).sum(1)
        self.per_length = 1 / (np.maximum(links, 1) * self._mesh.spacing)

    def blend(self, name: str, t: float, weight: float = 1.0, inner: str = "") -> Blend:
        """A field at time t. `inner` holds "first" or "last" to leave that instant out."""
        layout = self.bridge.chain.layout
        pairs = layout.between(t, int("first" in inner), layout.steps - ("last" in inner))
        return [(name, k, weight * share) for k, share in pairs if weight]

    def slopes(self, blends: list[Blend], x: Array) -> list[Array]:
        """The gradient (n, d) of each blend."""
        nodes, weights = self._domain.around(x)
        return [(self._slopes(blend, nodes) * weights).sum(1).T for blend in blends]

    def value(self, blend: Blend, x: Array) -> Array:
        """The value (n,). Half of each corner's tangent makes it exact for a quadratic."""
        nodes, weights = self._domain.around(x)
        gaps = np.moveaxis(x - self._mesh.points.numpy()[nodes], -1, 0)
        tangents = (self._slopes(blend, nodes) * gaps).sum(0)
        return ((self._at(blend, nodes) + tangents / 2) * weights).sum(0)

    def _slopes(self, blend: Blend, nodes: Array) -> Array:
        values = self._at(blend, self.beside.take(nodes, -1))
        return (values[:, 1] - values[:, 0]) * self.per_length.take(nodes, -1)

    def _at(self, blend: Blend, nodes: Array) -> Array:
        total = np.zeros(nodes.shape)
        for name, k, weight in blend:
            total += self.field(name, k).take(nodes) * np.float64(weight)
        return total

    def _filled(self, name: str, k: int) -> Array:
        """A field, with the nearest value where a moving wall stands or no path leads."""
        bridge = self.bridge
        if name == "cost":
            return np.zeros(self._mesh.size) if bridge.field is None else bridge.field[k, 0]
        values = bridge.free_log_mass(k) if name == "mass" else getattr(bridge, name)[k]
        known = alive(values)
        if (self._domain.open & ~known).any():
            values = values[self._mesh.nearest_of(known)] - EMPTY * (~known & (name == "mass"))
        return values
