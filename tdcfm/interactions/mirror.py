"""Costs and dynamics on a clock that runs backwards."""

from typing import Any

from tdcfm.interactions.base import Interaction, ReversedInteraction, Sum
from tdcfm.interactions.obstacle import is_plain_obstacle
from tdcfm.sde.dynamics import Dynamics, ReversedDynamics


def mirrored(
    interaction: Interaction | None, dynamics: Dynamics, time: float
) -> tuple[Interaction | None, Dynamics]:
    """F, f and sigma on the clock s = time - t."""

    def mirror(term: Any) -> Interaction:
        if isinstance(term, ReversedInteraction) and term.horizon == time:
            return term.forward
        return term.reversed(time) if is_plain_obstacle(term) else ReversedInteraction(term, time)

    terms = [(w, mirror(term)) for w, term in interaction.tracked_terms()] if interaction else []
    if isinstance(dynamics, ReversedDynamics) and dynamics.horizon == time:
        dynamics = dynamics.forward
    elif dynamics.has_drift or callable(dynamics.sigma):
        dynamics = ReversedDynamics(dynamics, time)
    return Sum().combine(terms) if terms else None, dynamics
