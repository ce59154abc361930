"""Which solver `solve` uses when it is given none."""

from tdcfm.geometry import Map, Shape
from tdcfm.geometry.shape import Complement, Union
from tdcfm.problem import Problem
from tdcfm.solvers.base import Solver


def default_solver(problem: Problem) -> Solver:
    """`GridSolver()` if an obstacle is or holds a map, and otherwise `FBSDESolver()`.

    >>> from tdcfm import gaussian
    >>> from tdcfm.geometry import OccupancyMap
    >>> from tdcfm.interactions import Obstacle
    >>> hall = Obstacle(OccupancyMap([[False], [False]], resolution=10.0))
    >>> type(default_solver(Problem(gaussian([5, 5]), gaussian([15, 5]), hall))).__name__
    'GridSolver'
    """
    if any(_holds_map(obstacle.shape) for obstacle in problem.obstacles):
        from tdcfm.solvers.grid import GridSolver

        return GridSolver()
    from tdcfm.solvers.fbsde import FBSDESolver

    return FBSDESolver()


def _holds_map(shape: Shape) -> bool:
    if isinstance(shape, Union):
        return any(map(_holds_map, shape.parts))
    return _holds_map(shape.shape) if isinstance(shape, Complement) else isinstance(shape, Map)
