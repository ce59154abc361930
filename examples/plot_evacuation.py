"""
An evacuation that picks its own exits
======================================

Nobody is told where to go. Each agent pays for its distance from the nearest exit when time is up,
and the solution says how many take each. With congestion, more go to the far, wide one.
"""

import matplotlib.pyplot as plt

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Congestion, Obstacle
from tdcfm.marginals import SquaredDistance
from tdcfm.sde import Brownian

near, far = Box([-1.5, 0.4], [-0.5, 1.6]), Box([10.5, 2], [11.5, 5.5])
floor = Box([0, 0], [10, 6]) | Box([-1.5, 0.4], [1, 1.6]) | Box([9, 2], [11.5, 5.5])
walls = Obstacle(~floor | Disc([6.5, 3], 0.7))
crowd = tdcfm.gaussian([3.8, 3], std=0.8)
outside = tdcfm.TerminalCost(SquaredDistance(near | far, weight=10))

figure, panels = plt.subplots(2, figsize=(7, 7), layout="constrained")
for ax, jam in zip(panels, (0, 4), strict=True):
    costs = walls + jam * Congestion(0.5) if jam else walls
    problem = tdcfm.Problem(crowd, outside, costs, Brownian(0.5), horizon=8.0, steps=200)
    solution = tdcfm.solve(problem, tdcfm.GridSolver(spacing=0.1))
    share = (solution.marginals[-1].sample(4000)[:, 0] > 5).double().mean()
    tdcfm.plot.paths(solution, ax=ax, noise=False)
    ax.set_title(f"congestion {jam}: {share:.0%} take the far exit")
