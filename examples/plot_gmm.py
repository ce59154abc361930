"""
One crowd into eight
====================

The paper's first problem: a Gaussian splits into a ring of eight, past three discs.
"""

import tdcfm

solution = tdcfm.solve(tdcfm.presets.gmm())
print(solution.report())

# %%
# The backward paths come from a policy of their own, and fill the same densities.
figure = tdcfm.plot.paths(solution)

# %%
figure = tdcfm.plot.final(solution)

# %%
figure = tdcfm.plot.training(solution)
