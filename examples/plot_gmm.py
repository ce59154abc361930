"""
One crowd into eight
====================

The paper's first problem: a Gaussian splits into a ring of eight, past three discs.
"""

import tdcfm

brief = tdcfm.FBSDESolver(pairs=4096, warm_up=300, updates=30)  # leave it out for full accuracy
solution = tdcfm.solve(tdcfm.presets.gmm(), brief)
print(solution.report())

# %%
# The backward paths come from a policy of their own, and fill the same densities.
figure = tdcfm.plot.paths(solution)

# %%
figure = tdcfm.plot.final(solution)

# %%
figure = tdcfm.plot.training(solution)
