"""What it costs to keep a margin from the walls that exact paths graze.

No path enters the margin, so no comparison of paths can show its price. But the optimal control is
a martingale except where a wall deflects it, and that deflection is the constraint's multiplier:
the nats that are saved for each length by which the wall gives way.
"""

import math

from torch import Tensor

from tdcfm.geometry.shape import dot, length, unit
from tdcfm.interactions.safety import KEEP_OUT_MARGIN, REACH
from tdcfm.measuring.solved import Solved

UNSEEN = 1.7  # step noises of the margin, for which the paths' own gap does not account
AGENTS = 1024  # whose deflections are added up


class MarginPrice:
    """Is told of each step's control, in step noises, and adds up the `nats` of a path."""

    def __init__(self, solution: Solved) -> None:
        self.walls, self.clock = solution.problem.free_space.keep_out, solution.clock
        self._deflection = 0.0
        self._before: tuple[Tensor, Tensor] | None = None

    @property
    def nats(self) -> float:
        return UNSEEN * max(self._deflection, 0.0)

    def add(self, k: int, x: Tensor, control: Tensor) -> None:
        """Count step k, which follows the last one counted."""
        noise = math.sqrt(self.clock.variance[k])
        x, costate = x[:AGENTS], control[:AGENTS] / noise
        if self._before is not None:
            outward, earlier = self._before
            self._deflection += noise * float(dot(earlier - costate, outward).mean())
        distance, normal = self.walls.distance_and_normal(k * self.clock.dt, x)
        if self.clock.mixing is not None:
            normal = normal @ self.clock.mixing.to(x)
        near = distance < (KEEP_OUT_MARGIN + REACH) * noise * length(normal)
        self._before = unit(normal) * near[:, None], costate
