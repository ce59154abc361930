"""Both factors of a bridge at every instant, and the bridges of consecutive legs."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tdcfm.marginals import Relaxed
from tdcfm.solvers.grid.chain import Chain
from tdcfm.solvers.grid.crowd import MeshPopulation
from tdcfm.solvers.grid.ends import log_total
from tdcfm.solvers.grid.mesh import NOTHING, Array, alive


class Guess(NamedTuple):
    """What an iteration seeks on one leg: Y at the first instant, and the field."""

    y: Array
    field: Array | None


class Bridge:
    """The Schrödinger potentials Y and Y-hat, whose sum is the log-density, at every instant.

    Y-hat is carried forward through `field` from a `start`, and Y back from an `end`. With
    `extend`, both reach beyond their ends. `source` is the log mass that the leg should start with.
    """

    def __init__(self, chain: Chain, field: Array | None, extend: bool) -> None:
        self.chain, self.field, self.source = chain, field, chain.ends[0]
        self._reach = chain.extended if extend else lambda potential: potential
        shape = (chain.layout.steps + 1, chain.mesh.size)
        self.y_hat, self.y = np.empty(shape, np.float32), np.empty(shape, np.float32)

    @classmethod
    def of(
        cls, chain: Chain, start: Array, field: Array | None, end: Array | None = None
    ) -> Bridge:
        """The extended bridge. By default Y ends as log p_T - Y-hat, so that the target is met."""
        bridge = cls(chain, field, extend=True)
        bridge.carry_forward(start)
        bridge.carry_back(quotient(chain.ends[1], bridge.last_y_hat) if end is None else end)
        return bridge

    def carry_forward(self, start: Array) -> None:
        sweep = self.chain.forward(self._reach(start), self.field, self.chain.everywhere)
        for k, y_hat in enumerate(sweep):
            self.y_hat[k] = y_hat
        self.start, self.last_y_hat = start, y_hat

    def carry_back(self, end: Array) -> None:
        sweep = self.chain.backward(self._reach(end), self.field, self.chain.everywhere)
        for k, y in enumerate(sweep):
            self.y[-1 - k] = y
        self.end, self.first_y = end, y

    def paid(self, k: int) -> Array | float:
        """The field's cost at instant k."""
        return 0.0 if self.field is None else self.field[k, 0]

    def free_log_mass(self, k: int) -> Array:
        """The log mass at instant k, before obstacles take their toll."""
        total = self.y[k] + self.y_hat[k]
        return total - self.paid(k) if 0 < k < self.chain.layout.steps else total

    def log_mass(self, k: int) -> Array:
        return self.free_log_mass(k) - self.chain.toll(k)

    def mass(self, k: int) -> Array:
        return np.exp(np.clip(self.log_mass(k), -60, 0))

    def crowd(self, t: float) -> MeshPopulation:
        """The crowd at time t."""
        (k, share), *other = sorted(self.chain.layout.between(t), key=lambda pair: -pair[1])
        log_mass = self.free_log_mass(k)
        for j, rest in other:
            beside = self.free_log_mass(j)
            log_mass = np.where(alive(beside), share * log_mass + rest * beside, log_mass)
        return self.chain.population(k, log_mass)

    def log_masses_within(self, k: int) -> list[Array]:
        """The log mass before step k, and after its move along each axis."""
        logs = [self.log_mass(k), self.log_mass(k + 1)]
        if self.chain.mesh.dim == 2:
            logs.insert(1, self.chain.halfway(k, self.y_hat[k], self.y[k + 1], self.field))
        return logs

    @cached_property
    def miss(self) -> float:
        """The L1 distance from the `source`; the leg's other end is met exactly."""
        return miss(self.source, self.start, self.first_y)


def sweep(chains: Sequence[Chain], guesses: Sequence[Guess], extend: bool) -> list[Bridge]:
    """One round of Sinkhorn's iteration over each group's legs: forward, and then back."""
    bridges = [Bridge(c, guess.field, extend) for c, guess in zip(chains, guesses, strict=True)]
    befores, afters = [None, *bridges[:-1]], [*bridges[1:], None]
    for before, bridge, (y, field) in zip(befores, bridges, guesses, strict=True):
        chain = bridge.chain
        if chain.has_terminal_cost:  # Y is then known outright
            bridge.carry_back(chain.terminal_y(field))
            y = bridge.first_y
        if before is None or chain.problem.constraints[0].is_hard:
            bridge.carry_forward(quotient(chain.ends[0], y))
        else:
            arrived = before.last_y_hat - before.paid(-1) - bridge.paid(0)
            bridge.carry_forward(_relaxed(chain, 0, arrived, y))
            bridge.source = bridge.start + y
    for bridge, after in zip(bridges[::-1], afters[::-1], strict=True):
        chain = bridge.chain
        if chain.problem.constraints[1].is_hard:
            bridge.carry_back(quotient(chain.ends[1], bridge.last_y_hat))
        elif not chain.has_terminal_cost:
            ahead = after.first_y - after.paid(0) if after and after.chain.begins else 0.0
            bridge.carry_back(_relaxed(chain, 1, ahead - bridge.paid(-1), bridge.last_y_hat))
    return bridges


def _relaxed(chain: Chain, side: int, factor: Array | float, other: Array) -> Array:
    """One factor once it has passed a relaxed end of weight w, where it meets the `other`.

    As in unbalanced transport, it gains the multiplier w / (1 + w) (log p - Y - Y-hat).
    """
    end = chain.problem.constraints[side].end
    assert isinstance(end, Relaxed)
    share = end.weight / (end.weight + chain.layout.temperature)
    log_mass = share * chain.ends[side] + (1 - share) * (factor + other)
    log_mass[~(alive(chain.ends[side]) & alive(factor + other))] = NOTHING
    return quotient(log_mass - log_total(log_mass), other)


def crowd_at(legs: Sequence[Bridge], t: float) -> MeshPopulation:
    """A group's crowd, at a time since its first leg began."""
    leg = next(leg for leg in legs[::-1] if leg.chain.begins <= t)
    return leg.crowd(t - leg.chain.begins)


def quotient(log_mass: Array, factor: Array) -> Array:
    """The other factor of a mass."""
    return np.where(alive(log_mass) & alive(factor), log_mass - factor, NOTHING)


def miss(log_mass: Array, first: Array, second: Array) -> float:
    """The L1 distance between a mass and a product of two factors."""
    return float(np.abs(np.exp(np.minimum(first + second, 1)) - np.exp(log_mass)).sum())
