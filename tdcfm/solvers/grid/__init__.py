"""An exact solver for one and two dimensions."""

from tdcfm.solvers.grid.compare import DistanceFromExact, distance_from_exact
from tdcfm.solvers.grid.solver import GridSolver

__all__ = ["DistanceFromExact", "GridSolver", "distance_from_exact"]
