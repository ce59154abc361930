"""Which solver `solve` uses when it is given none."""

from tdcfm.geometry import Map, Shape
from tdcfm.geometry.shape import Complement, Union
from tdcfm.problem import Game, Problem
from tdcfm.solvers.base import Solver


def default_solver(problem: Problem | Game) -> Solver:
    """`GridSolver()` for a state in the plane with a map among its obstacles; else `FBSDESolver()`.

    >>> from tdcfm import gaussian
    >>> from tdcfm.geometry import OccupancyMap
    >>> from tdcfm.interactions import Obstacle
    >>> hall = Obstacle(OccupancyMap([[False], [False]], resolution=10.0))
    >>> type(default_solver(Problem(gaussian([5, 5]), gaussian([15, 5]), hall))).__name__
    'GridSolver'
    """
    groups = list(problem.values()) if isinstance(problem, Game) else [problem]
    mapped = any(_holds_map(each.shape) for group in groups for each in group.obstacles)
    if mapped and all(group.dim <= 2 for group in groups):
        from tdcfm.solvers.grid import GridSolver

        return GridSolver()
    from tdcfm.solvers.fbsde import FBSDESolver

    return FBSDESolver()


def _holds_map(shape: Shape) -> bool:
    if isinstance(shape, Union):
        return any(map(_holds_map, shape.parts))
    return _holds_map(shape.shape) if isinstance(shape, Complement) else isinstance(shape, Map)
