"""The Euler-Maruyama method."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tdcfm.sde.clock import Clock

Drift = Callable[[float, Tensor], Tensor]
Observer = Callable[[int, Tensor, Tensor, Tensor], None]


def integrate(
    drift: Drift,
    starts: Tensor,
    clock: Clock,
    noise: bool = True,
    times: Sequence[float] | None = None,
    observe: Observer | None = None,
) -> Tensor:
    """Positions (times, n, d) of x += drift(t, x) dt + sigma dW, by default at every instant.

    `observe(k, x, drift, x_next)` sees each step, so that nothing else need be kept. The result
    carries gradients if `starts` does.
    """
    instants = clock.times
    due = _schedule(instants, instants if times is None else times)
    kept: dict[int, Tensor] = {}
    x, lost = starts, torch.zeros_like(starts)
    with torch.set_grad_enabled(torch.is_grad_enabled() and starts.requires_grad):
        for k in range(clock.steps if observe else max(due) + 1):
            speed = drift(instants[k], x)
            move = lost.add(speed, alpha=instants[k + 1] - instants[k])
            if noise:
                move = move + clock.kicks(k, x)
            x_next = x + move
            # Kahan's summation: what rounding took from this step is added to the next.
            lost = (move - (x_next - x)).detach()
            if observe:
                observe(k, x, speed, x_next)
            for row, share in due.get(k, ()):
                kept[row] = x if share == 0 else x_next if share == 1 else x.lerp(x_next, share)
            x = x_next
        return torch.stack([kept[row] for row in sorted(kept)])


def _schedule(instants: list[float], times: Sequence[float]) -> dict[int, list[tuple[int, float]]]:
    """For each step, the rows of `times` that fall in it, and how far through it they are."""
    due = defaultdict(list)
    for row, t in enumerate(times):
        k = min(max(bisect_right(instants, t) - 1, 0), len(instants) - 2)
        due[k].append((row, round((t - instants[k]) / (instants[k + 1] - instants[k]), 6)))
    return due
