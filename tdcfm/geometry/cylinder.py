"""A shape in the space of positions, as states with more coordinates see it."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import pad

from tdcfm.geometry.shape import Shape


@dataclass(frozen=True, eq=False)
class Cylinder(Shape):
    """All the points whose first `positions` coordinates are inside `base`."""

    base: Shape
    positions: int

    @property
    def exact(self) -> bool:
        return self.base.exact

    def distance(self, x: Tensor) -> Tensor:
        return self.base.distance(x[..., : self.positions])

    def distance_and_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        distance, normal = self.base.distance_and_normal(x[..., : self.positions])
        return distance, pad(normal, (0, x.shape[-1] - self.positions))

    def contains(self, x: Tensor) -> Tensor:
        return self.base.contains(x[..., : self.positions])

    def touches(self, a: Tensor, b: Tensor, clearance: float = 0.0) -> Tensor:
        return self.base.touches(a[..., : self.positions], b[..., : self.positions], clearance)

    def share_inside(self, a: Tensor, b: Tensor, clearance: float, halvings: int) -> Tensor:
        a, b = a[..., : self.positions], b[..., : self.positions]
        return self.base.share_inside(a, b, clearance, halvings)
