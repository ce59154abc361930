"""Sinkhorn's iteration, in a fixed field or in one that follows the crowd."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from tdcfm.density.population import Population, Surrounded
from tdcfm.solvers.grid.bridge import Bridge, Guess, crowd_at, miss, quotient, sweep
from tdcfm.solvers.grid.chain import Chain, Steps
from tdcfm.solvers.grid.ends import bulk, log_total
from tdcfm.solvers.grid.mesh import Array, alive

Tell = Callable[[dict[str, float]], None]

FIELD_SLACK = 10.0  # the field's tolerance in nats a path, over the ends' tolerance
_MOST_SWEEPS = 150
_STALLED = 0.1  # of the residual: a smaller change in it is a plateau, which mixing cannot cross
_MOST_FIELD_SWEEPS, _PATIENCE = 400, 40
_PROBES = 300_000  # of a field's values, from which the acceleration judges it


class Anderson:
    """Anderson's acceleration of a fixed-point iteration on a list of arrays."""

    def __init__(self, memory: int) -> None:
        self._past: deque[tuple[list[Array], Array]] = deque(maxlen=memory + 1)
        self._least = math.inf

    def recovers(self, error: float) -> bool:
        """Start afresh, and say so, if the error has grown well past its least."""
        grown = error > 2 * self._least
        if grown:
            self._past.clear()
        self._least = min(error, 2 * self._least) if grown else min(error, self._least)
        return grown

    def next(self, proposal: list[Array], residual: Array) -> list[Array]:
        """The point to try next, given where a plain step leads and its weighted residual."""
        self._past.append((proposal, residual))
        residuals = np.array([past for _, past in self._past], float)
        gram = residuals @ residuals.T
        shares = np.linalg.solve(
            gram + np.diag(1e-7 * gram.diagonal() + 1e-300), np.ones(len(gram))
        )
        mixed = [np.zeros_like(part) for part in proposal]
        for share, (past, _) in zip((shares / shares.sum()).tolist(), self._past, strict=True):
            for total, part in zip(mixed, past, strict=True):
                total += share * part
        return mixed


def balance(
    chain: Chain, y: Array, field: Array | None, steps: Steps | None, tolerance: float, tell: Tell
) -> Array:
    """Sinkhorn's iteration: Y-hat_0 = log p_0 - Y_0 and Y_T = log p_T - Y-hat_T, in turn.

    Returns Y-hat at the first instant, from a guess `y` of Y there. `steps` may leave nodes out.
    """
    # An end's far tail may then have no way to go, and would take a wild potential to find one.
    source, target = map(bulk, chain.ends) if steps else chain.ends
    steps = steps or chain.everywhere
    y, mixer, held = y.copy(), Anderson(8), alive(source)
    masses, best, safe = (np.exp(source), np.exp(target)), -math.inf, y
    before = None
    for _ in range(_MOST_SWEEPS):
        start = quotient(source, y)
        (arrived,) = deque(chain.forward(start, field, steps), maxlen=1)
        end = quotient(target, arrived)
        # A plain step never lowers the dual objective. If a mixed one did, take the plain one.
        dual = sum(m @ (p * alive(p)) for m, p in zip(masses, (start, end), strict=True))
        if dual < best - tolerance:
            y, mixer, best, before = safe.copy(), Anderson(8), -math.inf, None
            continue
        (new,) = deque(chain.backward(end, field, steps), maxlen=1)
        error = miss(source, start, new)
        tell({"source_error": error})
        if error < tolerance:
            break
        change, residual = _change(source[held], y[held], new[held])
        y[held] += change
        best, earlier, safe = dual, safe, y.copy()
        (y[held],) = mixer.next([y[held]], residual)
        if before is not None and norm(residual - before) < _STALLED * norm(residual):
            y[held] = safe[held] + 2 * (safe - earlier)[held]  # each stride doubles the last
        before = residual
    return quotient(source, new)


def settle(
    chains: Sequence[Chain], guesses: Sequence[Guess], tolerance: float, tell: Tell
) -> list[Bridge]:
    """A damped Picard iteration, field += damping (F(rho) - field), at each Sinkhorn sweep.

    It runs on all the legs of all the groups at once, until each crowd feels the field that the
    crowds make.
    """
    if all(chain.has_terminal_cost and not chain.reacts for chain in chains):
        tell({"source_error": 0.0})
        return sweep(chains, guesses, extend=True)
    size = sum(field.size for _, field in guesses if field is not None)
    mixer, damping, best = Anderson(6 if size < 1e7 else 3), 0.0, (math.inf, 0, guesses)
    for count in range(_MOST_FIELD_SWEEPS):
        bridges = sweep(chains, guesses, extend=False)
        pulls = {
            k: _Pull.on(bridge, bridges) for k, bridge in enumerate(bridges) if bridge.chain.reacts
        }
        missed, (unsettled, scale) = max(bridge.miss for bridge in bridges), _worst(pulls.values())
        figures = {"mean_field_residual": unsettled, "mean_field_scale": scale} if pulls else {}
        tell({"source_error": missed, **figures})
        error = max(missed, unsettled / FIELD_SLACK / min(max(scale / 4, 1), 4))
        if error < best[0]:
            best = (error, count, guesses)
        if error < tolerance or count > best[1] + _PATIENCE:
            break
        # The harder the crowd pulls on itself, the shorter the step that is safe.
        damping = damping or 1 / (1.5 + scale)
        if mixer.recovers(unsettled + missed):
            damping /= 2
        ys, residuals = zip(*map(_next_y, bridges, guesses, strict=True), strict=True)
        fields = [pull.field + damping * pull.change for pull in pulls.values()]
        residuals += tuple(pull.probes * damping for pull in pulls.values())
        mixed = mixer.next([*ys, *fields], np.concatenate(residuals))
        moved = dict(zip(pulls, mixed[len(ys) :], strict=True))
        guesses = [Guess(mixed[k], moved.get(k, field)) for k, (_, field) in enumerate(guesses)]
    del bridges, pulls, mixer
    return sweep(chains, best[2], extend=True)


class _Pull(NamedTuple):
    """The `change` from a leg's `field` to the one that the crowds make, with `probes` of it.

    `unsettled` is its effect on a path in nats, and `scale` that of the whole field.
    """

    group: str
    field: Array
    change: Array
    probes: Array
    unsettled: float
    scale: float

    @classmethod
    def on(cls, bridge: Bridge, bridges: Sequence[Bridge]) -> _Pull:
        chain, field = bridge.chain, bridge.field
        assert field is not None

        def crowds(t: float) -> Population:
            def other(name: str) -> Population | None:
                legs = [each for each in bridges if each.chain.group == name]
                return None if bridge in legs else crowd_at(legs, chain.begins + t)

            return Surrounded(bridge.crowd(t), other) if chain.group else bridge.crowd(t)

        made = chain.field(crowds)
        mass = np.array([bridge.mass(k) for k in range(len(made))])
        if chain.end_reacts:  # an end that is still empty counts if the change would fill it
            drawn = bridge.log_mass(len(made) - 1).astype(float) - made[-1, 0] + field[-1, 0]
            mass[-1] = (mass[-1] + np.exp(drawn - log_total(drawn))) / 2
        # A cost that is the same for everyone changes nothing.
        made[:, 0] -= (np.einsum("kn,kn->k", made[:, 0], mass) / mass.sum(1))[:, None]
        pull, root = made - field, np.sqrt(mass)[:, None]
        pull[:, 0] -= (np.einsum("kn,kn->k", pull[:, 0], mass) / mass.sum(1))[:, None]
        stride = 1 + 2 * (pull.size // _PROBES // 2)
        probes = (pull * root).ravel()[::stride] * math.sqrt(stride * len(pull))
        return cls(chain.group, field, pull, probes, _nats(pull, root), _nats(made, root))


def _worst(pulls: Iterable[_Pull]) -> tuple[float, float]:
    """The largest `unsettled` and `scale` of any group, over all its legs."""
    totals = defaultdict[str, Array](lambda: np.zeros(2))
    for pull in pulls:
        totals[pull.group] += (pull.unsettled, pull.scale)
    unsettled, scale = np.max([np.zeros(2), *totals.values()], 0).tolist()
    return unsettled, scale


def _next_y(bridge: Bridge, guess: Guess) -> tuple[Array, Array]:
    """Where a plain step takes Y at a leg's first instant, and the weighted residual."""
    y, held = guess.y.copy(), alive(bridge.chain.ends[0]) & (not bridge.chain.has_terminal_cost)
    change, residual = _change(bridge.source[held], y[held], bridge.first_y[held])
    y[held] += change
    return y, residual


def _change(log_mass: Array, old: Array, new: Array) -> tuple[Array, Array]:
    """A potential's change less its mean, and the same weighted by the root of the mass."""
    mass, change = np.exp(log_mass), np.where(alive(new), new - old, 0)
    change -= (change @ mass) * alive(new)
    return change, change * np.sqrt(mass)


def _nats(field: Array, root: Array) -> float:
    """A field's effect on a path: its mean absolute cost, and the deviation of its drift's work."""
    weighted = field * root
    return float((np.abs(weighted[:, :1]) * root).sum() + norm(weighted[:, 1:]))
