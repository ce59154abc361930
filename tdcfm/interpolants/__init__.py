"""Ways to fill in a path between two coupled ends, for flow matching to regress on."""

from tdcfm.interpolants.base import Bridges, Interpolant, Scene
from tdcfm.interpolants.closed_form import BrownianBridge, Linear
from tdcfm.interpolants.optimised import TrajectoryOptimised

__all__ = ["Bridges", "BrownianBridge", "Interpolant", "Linear", "Scene", "TrajectoryOptimised"]
