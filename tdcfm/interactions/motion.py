"""How many steps of time it takes to follow a moving obstacle."""

import math

import torch

from tdcfm.geometry.cylinder import Cylinder
from tdcfm.geometry.shape import Shape, Union, length
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.support.checks import MAX_STEPS
from tdcfm.support.randomness import seeded

PROBES = 128  # steps that are tried, at each length
JUMPS = 2  # of them may fail: no number of steps would follow a motion that jumps


@seeded(0)
def steps_to_follow(obstacle: Obstacle, horizon: float, noise: float) -> int:
    """The fewest equal steps that resolve the obstacle's motion; `noise` is the integral of sigma².

    Within a step it must stay on a straight line to within one step's noise, and move no further
    than its own width and that noise, so that it cannot skip an agent. The steps that are tried
    start at irregular times, with which no period can keep time.
    """
    if obstacle.motion is None:
        return 1
    width = _width(obstacle.shape) + 2 * obstacle.clearance
    sobol = torch.quasirandom.SobolEngine(2, scramble=True)
    begin, share = sobol.draw(PROBES, dtype=torch.float64).unbind(1)
    share = (1 + share) / 3

    def enough(steps: int) -> bool:
        dt, step_noise = horizon / steps, math.sqrt(noise / steps)
        start = begin * (horizon - dt)
        first, between, last = (obstacle.displacement(start + part * dt) for part in (0, share, 1))
        bent = length(between - first.lerp(last, share[:, None])) > step_noise
        return int((bent | (length(last - first) > width + step_noise)).sum()) <= JUMPS

    high = 1
    while high <= MAX_STEPS and not enough(high):
        high *= 2
    low = high // 2
    while high - low > 1 + low // 16:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _width(shape: Shape) -> float:
    """The shortest side of the box round the shape's smallest part."""
    if isinstance(shape, Cylinder):
        return _width(shape.base)
    if isinstance(shape, Union):
        return min(map(_width, shape.parts))
    return math.inf if shape.bounds is None else float((shape.bounds[1] - shape.bounds[0]).min())
