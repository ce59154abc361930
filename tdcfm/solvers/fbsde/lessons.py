"""Where a warm-up's bridges come from: a coupling, the first guess, or an earlier policy."""

from typing import NamedTuple

import torch
from torch import Tensor

from tdcfm.couplings import Coupling, ExactOT
from tdcfm.interpolants import Bridges, Interpolant, Scene
from tdcfm.interpolants.pairing import paired
from tdcfm.measuring.path_gap import effective_power
from tdcfm.measuring.structure import Structure
from tdcfm.measuring.trial import Trial
from tdcfm.nets.potentials import MixtureBridge
from tdcfm.sde.reference import whole_transition
from tdcfm.solution import Solution
from tdcfm.solvers.fbsde.ends import draw_evenly, repaired, resampled

EFFECTIVE_SHARE = 0.3  # of the paths, that importance weights must leave effective


class Lesson(NamedTuple):
    """Bridges, and the direction that made their pairs. They teach the opposite one, which ends
    where they truly start; with None both ends are true, and they teach both.
    """

    bridges: Bridges
    from_backward: bool | None = None


def coupled_ends(scene: Scene, coupling: Coupling | None, n: int, like: Tensor) -> Tensor:
    """n pairs (2, n, d) of the true ends."""
    x0, x1 = (draw_evenly(scene.problem, end, n, like) for end in scene.problem.constraints)
    if coupling is None and not scene.problem.is_brownian:
        leg = whole_transition(scene.problem.affine_drift, scene.problem.clock)
        return paired([x0, x1], [leg], scene.effort)
    return torch.stack((coupling or ExactOT()).pair(x0, x1, sum(scene.clock.variance)))


def guessed_lessons(
    scene: Scene, interpolant: Interpolant, bridge: MixtureBridge, n: int, like: Tensor
) -> list[Lesson]:
    """Bridges from n points of each true end to where the first guess takes them."""
    lessons = []
    for backward in (False, True):
        starts = draw_evenly(scene.problem, scene.problem.constraints[-backward], n, like)
        pairs = [starts, bridge.to(like.device).partners(starts, backward)]
        ends = torch.stack(pairs[::-1] if backward else pairs)
        lessons.append(Lesson(interpolant.reconnect(scene, ends), backward))
    return lessons


def policy_paths(
    scene: Scene, solution: Solution, n: int, structures: tuple[Structure, ...] | None
) -> Tensor:
    """n paths (instants, n, d), half from each direction's policy, mended to join the true ends.

    Given the ends' `structures`, paths are first resampled towards the bridge between their ends.
    That corrects what local moves hardly can: the shares of routes, and the times of crossings.
    """
    halves, like = [], torch.zeros((), dtype=solution.policy.dtype)
    for backward, own in enumerate((solution, solution.reversed())):
        starts = draw_evenly(scene.problem, scene.problem.constraints[-backward], n // 2, like)
        seed, times = int(torch.randint(2**62, ())), scene.clock.times
        if structures is None:
            paths = own.follow(starts, seed, times)
        else:
            trial = Trial.run(own, starts, structures[1 - backward], seed, times)
            luck = -trial.residuals
            weights = (effective_power(luck, EFFECTIVE_SHARE) * luck).softmax(0)
            paths = resampled(trial.x, weights.to(trial.x))
        paths = repaired(scene.problem, scene.problem.constraints[backward - 1], paths)
        halves.append(paths.flip(0) if backward else paths)
    return torch.stack(halves, 2).flatten(1, 2)[:, torch.randperm(n // 2 * 2)]
