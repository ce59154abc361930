"""The mean-field iteration: the crowd follows the paths, which then move in that crowd."""

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interpolants import Bridges, Scene
from tdcfm.interpolants.base import BridgeDraft, Relaxation, run_sweeps


def settled(scene: Scene, relaxation: Relaxation) -> tuple[Bridges, bool]:
    """The bridges that a relaxation ends on, and whether they have felt their own crowd.

    The crowd is renewed before every sweep, so that bridges and crowd approach their fixed point
    together. A trial of the trained policy then measures how near they came.
    """
    crowd: Population | None = None
    instants: list[int] | None = None

    def renewed(draft: BridgeDraft) -> Population:
        nonlocal crowd, instants
        earlier = crowd if draft.instants == instants else None
        crowd, instants = Population(scene.crowd_sample(draft.x), earlier), draft.instants
        return crowd

    bridges = run_sweeps(relaxation, renewed)
    return bridges, crowd is not None


def followed(scene: Scene, crowd: Tensor, paths: Tensor) -> Tensor:
    """Fictitious play: the policy's paths take the place of the oldest half of the crowd."""
    fresh = scene.crowd_sample(paths)[:, : crowd.shape[1] // 2]
    return torch.cat([fresh, crowd], 1)[:, : crowd.shape[1]]
