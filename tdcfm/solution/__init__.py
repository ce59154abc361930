"""What a solver returns."""

from tdcfm.solution.paths import Paths
from tdcfm.solution.plan import Plan
from tdcfm.solution.solution import Solution

__all__ = ["Paths", "Plan", "Solution"]
