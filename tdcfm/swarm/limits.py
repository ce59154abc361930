"""What a plan must respect, besides the walls."""

import math
from dataclasses import dataclass
from typing import Any

from tdcfm.support.checks import as_number, as_positive
from tdcfm.swarm.arrays import Array


@dataclass(frozen=True)
class SafetyLimits:
    """Bodies of `radius` that are `downwash` times as tall to each other, above `floor`."""

    radius: float
    speed: float = math.inf
    acceleration: float = math.inf
    downwash: float = 1.0
    floor: float = -math.inf

    @classmethod
    def checked(
        cls, dim: int, radius: Any, speed: Any, acceleration: Any, downwash: Any, floor: Any
    ) -> SafetyLimits:
        """The limits that a user gave for `dim` dimensions, where None is no limit."""
        limits = cls(
            as_positive(radius, "radius"),
            math.inf if speed is None else as_positive(speed, "max_speed"),
            math.inf if acceleration is None else as_positive(acceleration, "max_acceleration"),
            as_number(downwash, "downwash"),
            -math.inf if floor is None else as_number(floor, "floor"),
        )
        if limits.downwash < 1:
            raise ValueError(f"downwash must be at least 1, which is a ball, not {downwash:g}")
        if dim != 3 and (limits.downwash != 1 or floor is not None):
            raise ValueError("downwash and floor need 3 dimensions; in the plane, leave them out")
        return limits

    def squashed(self, x: Array) -> Array:
        """Points (..., d) in the coordinates in which bodies are balls to each other."""
        return x if self.downwash == 1 else x / (1, 1, self.downwash)

    def slowdown(self, speed: float, acceleration: float) -> float:
        """The factor by which to stretch the clock of a motion with these peaks."""
        return max(speed / self.speed, math.sqrt(acceleration / self.acceleration))
