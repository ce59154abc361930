"""A trained policy as a `torch.export` program, which runs without tdcfm."""

import io
from collections.abc import Callable
from os import PathLike

import torch
from torch import Tensor

from tdcfm.export.grid import GridDrift
from tdcfm.export.neural import neural_drift
from tdcfm.export.tracing import Drift, trace, update_if
from tdcfm.solution import Solution
from tdcfm.solution.policy import Policy
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.grid.policy import GridPolicy
from tdcfm.solvers.whitening.policy import MappedPolicy
from tdcfm.storage import write_atomically
from tdcfm.storage.atomic import refuse_existing
from tdcfm.support.randomness import seeded

__all__ = ["export_policy"]

_CHECKS = ((0.0, 1), (0.37, 3), (0.81, 61))  # shares of the horizon, and numbers of agents
_ROUNDING = 1e-6  # of a time in float32, as a share of the horizon


def export_policy(solution: Solution, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write `solution.drift` to a `.pt2` file, with the walls and their safety filter in it.

    `torch.export.load(path).module()` gives a function of a time, as a tensor with no axes, and of
    any number of points (n, d), both in the solution's dtype. Before 0 and after the horizon it
    gives zero. The program is compared with `solution.drift` before it is written.
    """
    if not overwrite:
        refuse_existing(path)
    with seeded(0), torch.no_grad():
        drift, probes = traceable_drift(solution), _probes(solution)
        try:
            program = trace(drift, *probes[-1])
        except Exception as error:
            raise ValueError(
                "the drift cannot be traced: write your own net, drift and distances in torch, "
                "with t as a tensor, x.shape[0] for len(x), and no branch on a tensor's value "
                f"({str(error).strip().splitlines()[0][:200]})"
            ) from error
        exported = program.module()
        for t, x in probes:
            expected = solution.drift(float(t), x)
            # The median, because a point midway between two walls may round to either.
            if not (exported(t, x) - expected).abs().median() <= 1e-3 * expected.abs().mean():
                raise ValueError(
                    "the traced drift differs from the solution's: your own net, drift and "
                    "distances must be functions of their arguments alone"
                )
    file = io.BytesIO()
    torch.export.save(program, file)
    write_atomically(path, file.getvalue())


def _probes(solution: Solution) -> list[tuple[Tensor, Tensor]]:
    clock = solution.clock
    times = [clock.times[int(share * clock.steps)] for share, _ in _CHECKS]
    x = solution.sample(_CHECKS[-1][1], seed=0, times=times).x
    return [(x.new_tensor(times[k]), x[k, :n].clone()) for k, (_, n) in enumerate(_CHECKS)]


def traceable_drift(solution: Solution) -> Drift:
    """Each leg's drift in its own time, and zero before the first and after the last."""
    times = [constraint.time for constraint in solution.problem.constraints]
    slack, dim = _ROUNDING * times[-1], solution.problem.dim
    cuts = [*(time - slack for time in times[:-1]), times[-1] + slack]
    legs = [_leg_drift(leg) for leg in solution.legs]

    def drift(t: Tensor, x: Tensor) -> Tensor:
        t, x = t.double(), x.reshape(x.shape[0], dim)  # only the first size may vary
        total = torch.zeros_like(x)
        for k, leg in enumerate(legs):
            now = (t >= cuts[k]) & (t < cuts[k + 1])
            # A branch takes time of its own, which pays only if other legs are spared.
            parts = t - times[k], total, x
            total = update_if(now, leg, *parts) if legs[1:] else leg(*parts).where(now, 0)
        return total

    return drift


def _policy_drift(policy: Policy, backward: bool) -> Drift:
    if isinstance(policy, NeuralPolicy):
        return neural_drift(policy, backward)
    if isinstance(policy, GridPolicy):
        return GridDrift(policy, backward)
    if isinstance(policy, MappedPolicy):
        whitened = _policy_drift(policy.policy, backward)
        return lambda t, x: policy.back(whitened(t, policy.back.inverse(x)))
    raise ValueError(f"only tdcfm's own policies can be exported, not a {type(policy).__name__}")


def _leg_drift(leg: Solution) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    policy, horizon = leg.policy, leg.problem.horizon
    drift = _policy_drift(policy, leg.backward)

    def update(t: Tensor, old: Tensor, x: Tensor) -> Tensor:
        now = t.clamp(0, horizon)
        return drift(horizon - now if leg.backward else now, x.to(policy.dtype)).to(old)

    return update
