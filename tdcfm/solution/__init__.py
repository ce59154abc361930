"""What a solver returns."""

from tdcfm.solution.paths import Paths
from tdcfm.solution.policy import Policy
from tdcfm.solution.solution import Solution

__all__ = ["Paths", "Policy", "Solution"]
