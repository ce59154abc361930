"""
Transition paths
================

Left alone, an agent in the deepest well of the Müller–Brown surface would almost never leave it.
The bridge shows how those that reach the other deep well get there: over the saddle, by way of the
shallow well between.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

import tdcfm

problem = tdcfm.presets.muller_brown()
solution = tdcfm.solve(problem, tdcfm.GridSolver())
print(solution.report())

across, up = np.linspace(-1.5, 1.2, 60), np.linspace(-0.4, 2.0, 60)
nodes = torch.cartesian_prod(torch.tensor(across), torch.tensor(up))
force = problem.base_drift(0.0, nodes, None).T.reshape(2, 60, 60).mT.numpy()
paths = solution.sample(12, seed=0).x

figure, axes = plt.subplots(figsize=(6, 5.4))
axes.streamplot(across, up, *force, color="0.8", density=1.4, linewidth=0.7)
axes.plot(paths[..., 0], paths[..., 1], linewidth=0.7)
axes.set(aspect="equal", title="Twelve transition paths, over the force's streamlines")
