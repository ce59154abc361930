"""Pictures of problems and solutions. Each function returns a Matplotlib figure.

One dimension is drawn against time, and three in perspective. More are projected on the plane that
shows most, or on the two coordinates given as `axes`. The groups of a game share a picture, each in
its own colour; `value`, `velocity` and `training` take one group.
"""

from tdcfm.plot.animation import animate
from tdcfm.plot.crowd import final, paths, setup
from tdcfm.plot.curves import speed, training
from tdcfm.plot.fields import density, value, velocity
from tdcfm.plot.folder import save_all
from tdcfm.plot.night import formations

__all__ = [
    "animate",
    "density",
    "final",
    "formations",
    "paths",
    "save_all",
    "setup",
    "speed",
    "training",
    "value",
    "velocity",
]
