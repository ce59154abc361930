"""
Cells through time
==================

Measuring a cell destroys it, so each day shows other cells. From such snapshots of a lineage that
branches in two, ``from_snapshots`` finds smooth paths, and so the crowd on a day that was not seen.
"""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np

import tdcfm
from tdcfm.interpolants import TrajectoryOptimised

rng = np.random.default_rng(0)


def measured(day, n=400):
    fate = np.where(np.arange(n) < 0.35 * n, -1, 1)
    age = day + 0.1 * rng.normal(size=n)
    cells = np.c_[2 * age, 0.15 * fate * age**2 + 0.3 * age * (4 - age)]
    return cells + 0.12 * rng.normal(size=(n, 2))


problem = tdcfm.from_snapshots({day: measured(day) for day in (0, 2, 4)})
# Leave this solver out for full accuracy.
brief = tdcfm.FBSDESolver(interpolant=TrajectoryOptimised(0.25), stages=0, warm_up=60, pairs=512)
solution = tdcfm.solve(replace(problem, steps=60), brief)

figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
tdcfm.plot.paths(solution, ax=ax, noise=False)
ax.plot(*measured(3).T, ".", color="0.6", zorder=5, label="measured on day 3, and left out")
predicted = solution.sample(400, seed=0, times=[3]).x[0, :, :2]
ax.plot(*predicted.T, ".", color="black", markersize=2, zorder=5, label="predicted for day 3")
ax.set_title("snapshots on days 0, 2 and 4")
legend = ax.legend(loc="lower left", markerscale=2)
