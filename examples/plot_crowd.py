"""
A crowd that dislikes itself
============================

Two crowds pass a fountain. The second pays for congestion, so it fans out.
The grid solver is exact in the plane, mean field included.
"""

import matplotlib.pyplot as plt

import tdcfm
from tdcfm.geometry import Disc
from tdcfm.interactions import Congestion, Obstacle

source, target = tdcfm.gaussian([-4, 0], std=0.5), tdcfm.gaussian([4, 0], std=0.5)
fountain = Obstacle(Disc([0, 0.5], 1.0), weight=1500)
crowds = {"no congestion": fountain, "congestion": fountain + 50 * Congestion()}

figure, panels = plt.subplots(1, 2, figsize=(11, 4), sharex=True, sharey=True, layout="constrained")
for ax, (title, interaction) in zip(panels, crowds.items(), strict=True):
    solution = tdcfm.solve(
        tdcfm.Problem(source, target, interaction), tdcfm.GridSolver(spacing=0.1)
    )
    tdcfm.plot.paths(solution, ax=ax)
    ax.set_title(title)

# %%
# The congested crowd's density, and the value function that its agents climb.
figure = tdcfm.plot.density(solution, n=4000)

# %%
figure = tdcfm.plot.value(solution)
