"""Euler-Maruyama steps by torchsde, on a whole-number clock and with our own noise."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchsde
from torch import Tensor

from tdcfm.sde.clock import Clock

Drift = Callable[[float, Tensor], Tensor]
Observer = Callable[[int, Tensor, Tensor, Tensor], None]


@torch.no_grad()
def integrate(
    drift: Drift,
    starts: Tensor,
    clock: Clock,
    noise: bool = True,
    times: Sequence[float] | None = None,
    observe: Observer | None = None,
) -> Tensor:
    """Positions (times, n, d) under `drift(t, x)`, by default at every instant of the clock.

    `observe(k, x, drift, x_next)` sees each step, so that nothing else need be kept.
    """
    ticks = [round(t / clock.dt, 6) for t in (clock.times if times is None else times)]
    stops = sorted({0.0, *ticks, *([float(clock.steps)] if observe else [])})
    # torchsde shortens its last step to end on time, which would change that step's noise.
    stops = sorted({*stops, float(max(math.ceil(stops[-1]), 1))})
    stepper = _Stepper(drift, starts, clock, noise, observe)
    on_clock = torch.tensor(stops, dtype=torch.float64, device="cpu")
    x: Tensor = torchsde.sdeint(stepper, starts, on_clock, bm=stepper, method="euler", dt=1)
    if ticks == stops:
        return x
    row = {stop: i for i, stop in enumerate(stops)}
    return x[[row[tick] for tick in ticks]]


class _Stepper(torchsde.BaseBrownian):  # type: ignore[misc]
    """Both the equation and its Brownian motion, in units of one step.

    torchsde's own noise is slow and ignores torch's seed, and its float clock adds a step.
    """

    noise_type, sde_type, levy_area_approximation = "diagonal", "ito", "none"

    def __init__(
        self, drift: Drift, starts: Tensor, clock: Clock, noise: bool, observe: Observer | None
    ) -> None:
        self.drift, self.starts, self.clock = drift, starts, clock
        self.noise, self.observe, self.started = noise, observe, False

    def __call__(self, before: Tensor, after: Tensor, **_: Any) -> Tensor:
        self.started = True
        if not self.noise:
            return torch.zeros_like(self.starts)
        return torch.empty_like(self.starts).normal_(std=self.clock.variance[int(before)] ** 0.5)

    def f_and_g_prod(self, tick: Tensor, x: Tensor, kick: Tensor) -> tuple[Tensor, Tensor]:
        if not self.started:  # torchsde is only checking shapes
            return x, x
        k = int(tick)
        drift = self.drift(self.clock.horizon * k / self.clock.steps, x)
        move = drift * self.clock.dt
        if self.observe:
            self.observe(k, x, drift, x + move + kick)
        return move, kick

    def __repr__(self) -> str:
        return "Brownian increments"

    dtype = property(lambda self: self.starts.dtype)
    device = property(lambda self: self.starts.device)
    shape = property(lambda self: self.starts.shape)
