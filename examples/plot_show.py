"""
A drone show
============

36 drones take off, pass a balloon, hold a ring, draw a heart, and land.
"""

import tempfile

import numpy as np

import tdcfm
from tdcfm.geometry import Disc
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian

pad = np.c_[np.mgrid[-1.5:1.6:0.6, -1.5:1.6:0.6].reshape(2, -1).T, np.zeros(36)]
turn = np.linspace(0, 2 * np.pi, 36, endpoint=False)
ring = np.c_[3 * np.cos(turn), 3 * np.sin(turn), 5 + np.sin(turn)]
x = 3.6 * np.cos(turn)
heart = np.c_[x, np.zeros(36), 7 + 3 * np.sin(turn) + 1.3 * np.abs(x) ** 0.7]

problem = tdcfm.Problem(
    source=pad,
    waypoints={7.0: ring, 9.0: ring, 16.0: heart},
    target=pad,
    interaction=Obstacle(Disc([0, 0, 1.8], 0.9)),
    dynamics=Brownian(sigma=0.15),
    horizon=26.0,
)
paths = tdcfm.plan_swarm(problem, pad, radius=0.1, max_acceleration=2.0, downwash=2.5, floor=0.0)
print(paths.summary)
figure = tdcfm.plot.formations(problem, paths)

# %%
# The curves are verified once more as they are written.
with tempfile.TemporaryDirectory() as folder:
    paths.to_crazyswarm(folder)
    paths.to_skybrush(f"{folder}/show.zip")
