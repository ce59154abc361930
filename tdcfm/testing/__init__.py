"""One contract test for every part that can be swapped, whether built in or the user's."""

from typing import Any

import torch

from tdcfm.couplings import Coupling
from tdcfm.interactions import Interaction
from tdcfm.interpolants import Interpolant
from tdcfm.losses import Loss
from tdcfm.marginals import TerminalCost
from tdcfm.nets import ValueNet
from tdcfm.sde import Dynamics
from tdcfm.support.checks import MAX_DIM, as_count
from tdcfm.support.randomness import seeded
from tdcfm.testing.problem_parts import check_dynamics, check_interaction, check_terminal_cost
from tdcfm.testing.solver_parts import check_coupling, check_interpolant, check_loss, check_net

__all__ = ["check"]

_CHECKS: dict[type, Any] = {
    Dynamics: check_dynamics,
    Interaction: check_interaction,
    TerminalCost: check_terminal_cost,
    Coupling: check_coupling,
    Interpolant: check_interpolant,
    Loss: check_loss,
}


def check(part: Any, dim: int = 2) -> None:
    """Raise an AssertionError that says which promise `part` breaks, if it breaks one.

    `part` is dynamics, an interaction, a terminal cost, a coupling, an interpolant, a loss, or what
    a solver takes as `net`. It is tried in `dim` dimensions, unless dynamics say how many they
    have, on points of size about 1 and times from 0 to 1. A group of any name is there to react to.

    >>> from tdcfm.interactions import StateCost
    >>> check(StateCost(lambda t, x: x.square().sum(1)))
    >>> check(StateCost(lambda t, x: x[:, 0] - x[:, 0].mean()))
    Traceback (most recent call last):
    AssertionError: a row of the cost depends on the other rows of x...
    """
    dim = as_count(dim, "dim", most=MAX_DIM)
    test = next((test for kind, test in _CHECKS.items() if isinstance(part, kind)), check_net)
    unmade = isinstance(part, type) and not issubclass(part, ValueNet)
    if test is check_net and (unmade or isinstance(part, ValueNet) or not callable(part)):
        raise ValueError(
            "check takes an instance of Dynamics, Interaction, TerminalCost, Coupling, Interpolant "
            f"or Loss, or the class of a ValueNet, not {part!r}"
        )
    with seeded(0), torch.inference_mode(False):
        test(part, dim)
