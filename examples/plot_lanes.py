"""
Two crowds that form lanes
==========================

Two crowds swap the ends of a corridor. Each pays for being near the other, and at the equilibrium
of their game they pass side by side.
"""

import numpy as np

import tdcfm
from tdcfm.geometry import Box
from tdcfm.interactions import Congestion, Obstacle
from tdcfm.sde import Brownian

corridor = Obstacle(~Box([-6, -1.5], [6, 1.5]))


def crowd(start, other):
    source, target = tdcfm.gaussian(start, 0.4), tdcfm.gaussian([-start[0], 0], 0.4)
    costs = corridor + 40 * Congestion(0.5, of=other)
    return tdcfm.Problem(source, target, costs, Brownian(0.3), horizon=8.0, steps=200)


game = tdcfm.Game({"east": crowd([-4.5, -0.1], "west"), "west": crowd([4.5, 0.1], "east")})
equilibrium = tdcfm.solve(game, tdcfm.GridSolver(spacing=0.1))
figure = tdcfm.plot.paths(equilibrium)

# %%
figure = tdcfm.plot.density(equilibrium, times=[2.5, 3.5, 4, 5], n=2000)

# %%
# Robots of both groups are planned together, and each group goes to its own end.
block = np.mgrid[-0.5:0.6:0.5, -0.5:0.6:0.5].reshape(2, -1).T
starts = {name: block + problem.source.mean.numpy() for name, problem in game.items()}
robots = tdcfm.plan_swarm(equilibrium, starts, radius=0.2)
figure = tdcfm.plot.paths(equilibrium, robots, radius=0.2)
