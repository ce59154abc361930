"""
A moving obstacle
=================

A cart crosses the crowd's way, and a state cost makes the upper side dearer.
"""

import tdcfm
from tdcfm.geometry import Disc
from tdcfm.interactions import Obstacle, StateCost

cart = Obstacle(Disc([0, 0], 1.0), motion=lambda t: [0, 6 * t - 3])
slope = StateCost(lambda t, x: x[:, 1].clamp_min(0) ** 2)
problem = tdcfm.Problem(
    source=tdcfm.gaussian([-5, 0], std=0.5),
    target=tdcfm.gaussian([5, 0], std=0.5),
    interaction=cart + slope,
)
figure = tdcfm.plot.setup(problem)

# %%
solution = tdcfm.solve(problem, tdcfm.GridSolver())
figure = tdcfm.plot.density(solution, times=[0.2, 0.35, 0.45, 0.55, 0.65, 0.8], n=4000)
