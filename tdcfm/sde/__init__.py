"""How agents move when nobody steers them, and the integrator."""

from tdcfm.sde.clock import Clock
from tdcfm.sde.dynamics import Brownian, Dynamics, LinearDrift, MeanField
from tdcfm.sde.integrate import integrate
from tdcfm.sde.opinion import Opinion
from tdcfm.sde.schedules import CosineSchedule, LinearSchedule
from tdcfm.sde.second_order import SecondOrder

__all__ = [
    "Brownian",
    "Clock",
    "CosineSchedule",
    "Dynamics",
    "LinearDrift",
    "LinearSchedule",
    "MeanField",
    "Opinion",
    "SecondOrder",
    "integrate",
]
