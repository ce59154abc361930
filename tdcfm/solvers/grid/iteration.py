"""Sinkhorn's iteration, in a fixed field or in one that follows the crowd."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from tdcfm.solvers.grid.bridge import Bridge, miss, quotient
from tdcfm.solvers.grid.chain import Chain, Steps
from tdcfm.solvers.grid.ends import bulk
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
    chain: Chain, y: Array, field: Array, tolerance: float, tell: Tell
) -> tuple[Array, Array]:
    """A damped Picard iteration, field += damping (F(rho) - field), at each Sinkhorn sweep.

    Returns Y-hat at the first instant, and the field that the crowd makes when it feels that field.
    """
    source = chain.ends[0]
    y, mixer, held = y.copy(), Anderson(6 if field.size < 1e7 else 3), alive(source)
    damping, best = 0.0, (math.inf, 0, y, field)
    for sweep in range(_MOST_FIELD_SWEEPS):
        bridge = Bridge(chain, quotient(source, y), field, extend=False)
        made = chain.field(bridge.free_log_mass)
        mass = np.array([bridge.mass(k) for k in range(len(made))])
        # A cost that is the same for everyone changes nothing.
        made[:, 0] -= (np.einsum("kn,kn->k", made[:, 0], mass) / mass.sum(1))[:, None]
        pull, root = made - field, np.sqrt(mass)[:, None]
        pull[:, 0] -= (np.einsum("kn,kn->k", pull[:, 0], mass) / mass.sum(1))[:, None]
        unsettled, scale = _nats(pull, root), _nats(made, root)
        figures = {"mean_field_residual": unsettled, "mean_field_scale": scale}
        tell({"source_error": bridge.miss, **figures})
        error = max(bridge.miss, unsettled / FIELD_SLACK / min(max(scale / 4, 1), 4))
        if error < best[0]:
            best = (error, sweep, y.copy(), field)
        if error < tolerance or sweep > best[1] + _PATIENCE:
            break
        # The harder the crowd pulls on itself, the shorter the step that is safe.
        damping = damping or 1 / (1.5 + scale)
        if mixer.recovers(unsettled + bridge.miss):
            damping /= 2
        change, residual = _change(source[held], y[held], bridge.first_y[held])
        stride = 1 + 2 * (pull.size // _PROBES // 2)
        probes = (pull * root).ravel()[::stride] * (damping * math.sqrt(stride * len(pull)))
        proposal = [y[held] + change, field + damping * pull]
        y[held], field = mixer.next(proposal, np.concatenate([residual, probes]))
    return quotient(source, best[2]), best[3]


def _change(log_mass: Array, old: Array, new: Array) -> tuple[Array, Array]:
    """A potential's change less its mean, and the same weighted by the root of the mass."""
    mass, change = np.exp(log_mass), np.where(alive(new), new - old, 0)
    change -= (change @ mass) * alive(new)
    return change, change * np.sqrt(mass)


def _nats(field: Array, root: Array) -> float:
    """A field's effect on a path: its mean absolute cost, and the deviation of its drift's work."""
    weighted = field * root
    return float((np.abs(weighted[:, :1]) * root).sum() + norm(weighted[:, 1:]))
