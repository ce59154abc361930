"""
Robots through two doors
========================

A floor plan, a density plan across it, and then paths for 30 bodies that never touch.
"""

import torch

import tdcfm
from tdcfm.geometry import Box
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian

outside = ~Box([0, 0], [16, 7])
partitions = Box([5, 0], [5.3, 5]) | Box([10, 2], [10.3, 7])
problem = tdcfm.Problem(
    source=tdcfm.uniform(Box([0.7, 0.7], [4.2, 4.7])),
    target=tdcfm.uniform(Box([11.5, 2.3], [15.3, 6.3])),
    interaction=Obstacle(outside | partitions),
    dynamics=Brownian(sigma=0.25),
    horizon=20.0,
)
solution = tdcfm.solve(problem, tdcfm.GridSolver(spacing=0.075))
figure = tdcfm.plot.velocity(solution, times=13)

# %%
starts = torch.cartesian_prod(torch.linspace(1, 3.8, 5), torch.linspace(1, 4.4, 6))
swarm = tdcfm.plan_swarm(solution, starts, radius=0.2)
figure = tdcfm.plot.paths(solution, swarm, radius=0.2)
