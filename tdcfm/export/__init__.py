"""A trained policy as a `torch.export` program, which runs without tdcfm."""

import io
from os import PathLike
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from tdcfm.export.stand_ins import traceable
from tdcfm.solution import Solution
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.storage import write_atomically
from tdcfm.storage.atomic import refuse_existing
from tdcfm.support.randomness import seeded

__all__ = ["export_policy"]

_CHECKS = ((0.0, 1), (0.37, 3), (0.81, 61))  # shares of the horizon, and numbers of agents


def export_policy(solution: Solution, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Write `solution.drift` to a `.pt2` file, with the walls and their safety filter in it.

    `torch.export.load(path).module()` gives a function of a time, as a tensor with no axes, and of
    any number of points (n, d), both in the solution's dtype. The program is compared with
    `solution.drift` before it is written.
    """
    policy = solution.policy
    if not isinstance(policy, NeuralPolicy):
        raise ValueError(
            f"only a net can be exported, and this solution is by {solution.solver}: "
            "solve with tdcfm.FBSDESolver()"
        )
    if not overwrite:
        refuse_existing(path)
    with seeded(0), torch.no_grad():
        probes = _probes(solution)
        try:
            program = _trace(traceable(policy), solution.backward, *probes[-1])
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


def _trace(
    policy: NeuralPolicy, backward: bool, t: Tensor, x: Tensor
) -> torch.export.ExportedProgram:
    horizon = policy.problem.horizon

    def drift(t: Tensor, x: Tensor) -> Tensor:
        now: Any = t.double().clamp(0, horizon)
        points = x.reshape(x.shape[0], policy.problem.dim)  # only the first size may vary
        return policy.drift(horizon - now if backward else now, points, backward)

    # The first trace spells out the gradients of critics and distances, which export cannot follow.
    # Code that leaves out a branch for export's sake must do so here too.
    with patch.object(torch.compiler, "is_exporting", lambda: True):
        drift(t, x)  # fills every cache with real tensors, before the tracer's fake ones can
        flat = make_fx(drift, tracing_mode="symbolic", _allow_non_fake_inputs=True)(t, x)
    for node in flat.graph.find_nodes(op="get_attr"):  # views of tables are saved badly
        constant = getattr(flat, node.target)
        if not isinstance(constant, torch.nn.Parameter):
            setattr(flat, node.target, constant.clone(memory_format=torch.contiguous_format))
    agents = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(flat, (t, x), dynamic_shapes=(None, agents), strict=False)
