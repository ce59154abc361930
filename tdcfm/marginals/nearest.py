"""A cost that a file can hold: the squared distance to the nearest of some places."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tdcfm.geometry.shape import Shape, dot
from tdcfm.support.checks import as_array, as_positive, settle
from tdcfm.support.gradients import live

NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class SquaredDistance:
    """g(x) = weight × dist(x, `to`)², for a `TerminalCost` or as the kernel of `Pairwise`.

    `to` is a shape, inside which nothing is paid, or points (k, d), or None for the origin. The
    distance is straight, whatever walls lie between. Of a state with velocities, places with half
    as many coordinates see the position.

    >>> import torch
    >>> exits = SquaredDistance([[0, 0], [10, 0]], weight=2)
    >>> exits(torch.tensor([[1.0, 0.0], [10.0, 3.0]])).tolist()
    [2.0, 18.0]
    """

    to: Any = None
    weight: float = 1.0

    def __post_init__(self) -> None:
        settle(self, weight=as_positive(self.weight, "SquaredDistance's weight", or_zero=True))
        if not isinstance(self.to, Shape | None):
            settle(self, to=as_array(self.to, "the places of SquaredDistance"))
            if self.to.ndim != 2 or not self.to.numel():
                raise ValueError(
                    "SquaredDistance takes a shape or points of shape (k, d), not of shape "
                    f"{tuple(self.to.shape)}; for one point, use [point]"
                )

    @property
    def dim(self) -> int | None:
        """How many coordinates the places have, if they say."""
        return self.to.shape[1] if isinstance(self.to, Tensor) else self.to and self.to.dim

    def __call__(self, x: Tensor) -> Tensor:
        dim = self.dim or x.shape[-1]
        if x.shape[-1] not in (dim, 2 * dim):
            raise ValueError(
                f"the places of SquaredDistance have dimension {dim} and the agents "
                f"{x.shape[-1]}; give them the same coordinates"
            )
        cost: Tensor = live(self, "weight") * self._squared(x[..., :dim])
        return cost

    def _squared(self, x: Tensor) -> Tensor:
        if isinstance(self.to, Shape):
            return self.to.distance(x).relu().square()
        if self.to is None:
            return dot(x, x)
        least = None
        for places in live(self, "to").to(x).split(1 + NUMBERS_AT_ONCE // (x.numel() or 1)):
            gaps = x[..., None, :] - places
            nearest = dot(gaps, gaps).amin(-1)
            least = nearest if least is None else least.minimum(nearest)
        return least  # type: ignore[return-value]
