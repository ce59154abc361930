"""Lessons for agents that run late or early.

Bridges stay on schedule, so they never show the way to an agent that has been held up behind a
wall. Their points, read at the wrong time and with speeds scaled to suit, do.
"""

import torch

from tdcfm.interpolants import Bridges
from tdcfm.problem import Problem

SHARE = 0.1  # of the paths
HASTE = 8.0  # the most by which the time gone, over the time left, is scaled up or down
LESSON_WEIGHT = 0.05  # small, so that real bridges prevail wherever there are any


def off_schedule(problem: Problem, bridges: Bridges) -> Bridges | None:
    """Copies of some bridges' points at other times, if there are walls and speeds to scale."""
    x, forward, backward = bridges.x, bridges.forward, bridges.backward
    if forward is None or backward is None or not problem.walls or problem.dynamics.positions:
        return None
    steps, now = len(x) - 1, torch.arange(len(x)).to(x)[:, None, None]
    haste = HASTE ** x.new_empty(len(x), max(1, int(SHARE * x.shape[1])), 1).uniform_(-1, 1)
    then = (steps * now / (now + haste * (steps - now))).round()
    index = then.long().expand(-1, -1, x.shape[2])
    hurry, dawdle = (steps - then) / (steps - now).clamp_min(1), then / now.clamp_min(1)
    return Bridges(
        x.gather(0, index), hurry * forward.gather(0, index), dawdle * backward.gather(0, index)
    )
