"""An exact solver for one and two dimensions."""

from tdcfm.solvers.grid.solver import GridSolver

__all__ = ["GridSolver"]
