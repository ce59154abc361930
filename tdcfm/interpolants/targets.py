"""Regression targets for the drifts, read off sampled bridges with little noise.

A step's displacement is an unbiased target, but a noisy one. Away from walls the drift is a
martingale once the gradient of the action is taken out, so later steps can be averaged in too.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tdcfm.geometry.shape import length

if TYPE_CHECKING:
    from tdcfm.interpolants.action import Action

ROUGH_SHARE = 0.4  # least weight of a step's own displacement under a cost that may jump


def drift_targets(action: Action, x: Tensor, slope: Tensor | None) -> tuple[Tensor, Tensor]:
    """Targets for the forward and the backward drift; all are (instants, d, n)."""
    problem, scene = action.problem, action.scene
    distances = [obstacle.distance(action.times, x.mT).abs() for obstacle in problem.obstacles]
    distance = torch.stack(distances).amin(0) if distances else None
    least = 0.0 if action.smooth else ROUGH_SHARE
    # A target describes a whole step of training; sampling may take shorter ones.
    lag = (1 - scene.clock.steps / scene.steps) / 2

    def along(x: Tensor, variance: Tensor, slope: Tensor | None, distance: Tensor | None) -> Tensor:
        moves = x.diff(dim=0)
        own = (variance / variance.flip(0).cumsum(0).flip(0)).clamp_min(least)
        if distance is not None:
            # How far a step may reach is judged from the past, or the target would be biased.
            reach = length(moves.mT).roll(1, 0)
            reach[0] = reach[1:].mean()
            reach = reach + 2 * action.step_noise.mean()
            own = own.maximum((reach / distance[:-1]).square().clamp_max(1)[:, None])
        target = torch.zeros_like(x)
        target[:-1] = moves / variance * own
        if slope is not None:
            target[:-1] -= (1 - own) * slope[1:]
        for k in range(len(moves) - 2, -1, -1):
            target[k].addcmul_(target[k + 1], 1 - own[k])
        if slope is not None and lag:
            target[1:-1] -= lag * slope[1:-1]
        target[:-1] *= variance / scene.clock.dt
        return target

    inputs = (x, action.variance, slope, distance)
    flipped = [None if part is None else part.flip(0) for part in inputs]
    return along(*inputs), along(*flipped).flip(0)  # type: ignore[arg-type]
