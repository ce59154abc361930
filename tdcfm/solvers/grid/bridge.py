"""Both factors of a bridge at every instant."""

from functools import cached_property

import numpy as np

from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.mesh import NOTHING, Array, alive


class Bridge:
    """The Schrödinger potentials Y and Y-hat, whose sum is the log-density, at every instant.

    Y-hat starts as `start` and is carried forward through `field`. Y ends as log p_T - Y-hat, so
    that the target is met, and is carried back. With `extend`, both reach beyond their ends.
    """

    def __init__(self, chain: Chain, start: Array, field: Array | None, extend: bool) -> None:
        self.chain, self.start, self.field = chain, start, field
        reach = chain.extended if extend else lambda potential: potential
        shape = (chain.layout.steps + 1, chain.mesh.size)
        self.y_hat, self.y = np.empty(shape, np.float32), np.empty(shape, np.float32)
        for k, y_hat in enumerate(chain.forward(reach(start), field, chain.everywhere)):
            self.y_hat[k] = y_hat
        end = reach(quotient(chain.ends[1], y_hat))
        for k, y in enumerate(chain.backward(end, field, chain.everywhere)):
            self.y[-1 - k] = y
        self.first_y = y

    def free_log_mass(self, k: int) -> Array:
        """The log mass at instant k, before obstacles take their toll."""
        total = self.y[k] + self.y_hat[k]
        return total if self.field is None else total - self.field[k, 0]

    def log_mass(self, k: int) -> Array:
        return self.free_log_mass(k) - self.chain.toll(k)

    def mass(self, k: int) -> Array:
        return np.exp(np.clip(self.log_mass(k), -60, 0))

    def log_masses_within(self, k: int) -> list[Array]:
        """The log mass before step k, and after its move along each axis."""
        logs = [self.log_mass(k), self.log_mass(k + 1)]
        if self.chain.mesh.dim == 2:
            logs.insert(1, self.chain.halfway(k, self.y_hat[k], self.y[k + 1], self.field))
        return logs

    @cached_property
    def miss(self) -> float:
        """The L1 distance from the source; the target is met exactly."""
        return miss(self.chain.ends[0], self.start, self.first_y)


def quotient(log_mass: Array, factor: Array) -> Array:
    """The other factor of a mass."""
    return np.where(alive(log_mass) & alive(factor), log_mass - factor, NOTHING)


def miss(log_mass: Array, first: Array, second: Array) -> float:
    """The L1 distance between a mass and a product of two factors."""
    return float(np.abs(np.exp(np.minimum(first + second, 1)) - np.exp(log_mass)).sum())
