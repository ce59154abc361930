"""A body's size and pace, and the margins that follow from them."""

from dataclasses import dataclass

# Starts set out in float32 exactly one diameter apart must still count as apart.
TOLERANCE = 1e-5
WALL_ROOM = 1.001  # radii that a body at rest needs: nearer, no check could tell it from a touch


@dataclass(frozen=True)
class Body:
    """A disc or ball of `radius` that moves at most `stride` in one step.

    Bodies steer for the margins below. What is never given up is the radius itself.
    """

    radius: float
    stride: float

    @property
    def spacing(self) -> float:
        """The distance that bodies try to keep between their centres."""
        return 2.08 * self.radius

    @property
    def margin(self) -> float:
        """The distance that a centre tries to keep from walls: enough to vouch for a stride."""
        return 1.03 * (self.radius**2 + self.stride**2 / 4) ** 0.5
