"""The rule by which groups that meet head-on form lanes: keep right."""

import numpy as np

from tdcfm.swarm.arrays import Array, Index, dot, norm, unit
from tdcfm.swarm.body import Body
from tdcfm.swarm.contacts import Pairs

_NOTICE = 10.0  # strides of gap at which a body begins to turn aside
_SWERVE = 2.0  # the tangent of its sharpest turn


def keeping_right(x: Array, wish: Array, groups: Index, body: Body) -> Array:
    """The moves `wish` (n, d) of bodies at x, turned where one of another group is oncoming."""
    reach, heading = _NOTICE * body.stride, unit(wish)
    pairs = Pairs.among(x, body.spacing + reach)
    threat = np.minimum(1 - (pairs.distance - body.spacing) / reach, 1)
    threat *= np.maximum(-dot(heading[pairs.i], heading[pairs.j]), 0)
    threat *= groups[pairs.i] != groups[pairs.j]
    turn, right = np.zeros(len(x)), np.zeros_like(wish)
    right[:, :2] = heading[:, 1::-1] * [1, -1]
    sides = zip((pairs.i, pairs.j), pairs.approach(heading), pairs.approach(right), strict=True)
    for who, ahead, beside in sides:
        # One that will pass on the right with room to spare is in a lane of its own already.
        np.maximum.at(turn, who, threat * ahead * (beside * pairs.distance < body.spacing))
    return unit(heading + _SWERVE * turn[:, None] * right) * norm(wish)[:, None]
