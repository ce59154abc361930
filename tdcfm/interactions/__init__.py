"""Running costs F(t, x, population): obstacles, places and the crowd itself."""

from tdcfm.interactions.base import Interaction, StateCost
from tdcfm.interactions.crowd import Congestion, DensityCost, Entropy, Pairwise
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.support.times import batched

__all__ = [
    "Congestion",
    "DensityCost",
    "Entropy",
    "Interaction",
    "Obstacle",
    "Pairwise",
    "StateCost",
    "batched",
]
