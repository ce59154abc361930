"""Lessons for agents that run late or early.

Bridges stay on schedule, so they never show the way to an agent that has been held up behind a
wall. Their points, read at the wrong time and with speeds scaled to suit, do.
"""

import torch

from tdcfm.interpolants import Bridges
from tdcfm.tune import P

SHARE = P("ss", 0.1)  # of the paths that are copied
WEIGHT = P("swt", 0.05)  # small, so that real bridges prevail wherever there are any
DELAY = P("sd", 0.6)  # at most this share of t (1 - t / T)


def off_schedule(bridges: Bridges) -> Bridges | None:
    """Copies of some bridges' points at other times, or None if there are no drifts to scale."""
    if bridges.forward is None or bridges.backward is None:
        return None
    steps, count = len(bridges.x) - 1, max(1, int(SHARE * bridges.x.shape[1]))
    now = torch.arange(steps + 1).to(bridges.x)[:, None, None]
    delay = bridges.x.new_empty(steps + 1, count, 1).uniform_(-DELAY, DELAY)
    then = (now + delay * now * (1 - now / steps)).round()
    index = then.long().expand(-1, -1, bridges.x.shape[2])
    x, forward, backward = (t.gather(0, index) for t in (bridges.x, bridges.forward, bridges.backward))
    return Bridges(
        x, forward * (steps - then) / (steps - now).clamp_min(1), backward * then / now.clamp_min(1)
    )
