"""The trajectory-optimised interpolant: Markov chain Monte Carlo on Feynman-Kac bridges."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interpolants.base import BridgeDraft, Bridges, Interpolant, Relaxation, Scene, run_sweeps
from tdcfm.interpolants.closed_form import BrownianBridge
from tdcfm.interpolants.sampler import COARSEST, Sampler, coarsest_steps, first_paths, levels_of
from tdcfm.support.checks import as_positive

SWAPPING_DIMS = 3  # above this, no two paths come close enough to swap their tails
SWEEPS, FEWEST_SWEEPS = 30, 6  # on the coarsest clock, and on any
STIFFER = 2.5  # times as many, for paths with momentum: they turn less freely


@dataclass(frozen=True, eq=False)
class TrajectoryOptimised(Interpolant):
    """Bridges of the uncontrolled motion, weighted by exp(-integral of F).

    These are the solution's own bridges, so flow matching shares its fixed point with IPF and TD.
    They are drawn by Metropolis moves, from a coarse clock to the fine one; `effort` scales the
    number of moves. Up to three dimensions, paths that meet also swap their tails, which replaces
    the coupling's pairs by the solution's own; `swap_tails=False` keeps the pairs as they are.
    """

    effort: float = 1.0
    swap_tails: bool = True

    def __post_init__(self) -> None:
        as_positive(self.effort, "effort")

    def connect(self, scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
        return run_sweeps(self.relax(scene, torch.stack([x0, x1])), partial(_fixed_crowd, scene))

    def reconnect(self, scene: Scene, paths: Tensor) -> Bridges:
        if scene.problem.is_free:
            return BrownianBridge().reconnect(scene, paths)
        if scene.problem.is_gaussian:
            return _gaussian_bridges(scene, paths[0], paths[-1])
        if len(paths) == 2:
            return self.connect(scene, *paths)
        # The policy's paths are nearly right already, so a few moves on the fine clock do.
        sampler = Sampler(scene, list(range(len(paths))), paths, swapping=False)
        sweeps = sampler.sweep(round(self.effort * FEWEST_SWEEPS), (len(paths) - 1) // 2)
        run_sweeps(sweeps, partial(_fixed_crowd, scene))
        return sampler.bridges()

    def relax(self, scene: Scene, paths: Tensor) -> Relaxation:
        problem, steps, fresh = scene.problem, scene.clock.steps, len(paths) == 2
        swapping = self.swap_tails and problem.positions <= SWAPPING_DIMS
        if problem.is_free and not (swapping and fresh):
            return BrownianBridge().connect(scene, paths[0], paths[-1])
        if problem.is_gaussian:
            return _gaussian_bridges(scene, paths[0], paths[-1])
        if fresh:
            levels, first = first_paths(scene, *paths)
            sampler, sweeps = Sampler(scene, levels[0], first, swapping), float(SWEEPS)
            sampler.begin()
        else:
            coarsest = coarsest_steps(scene, paths)
            # Leaving out instants could cut corners, or change what a steep drift does.
            levels = levels_of(steps, steps if problem.walls or coarsest > COARSEST else coarsest)
            sampler, sweeps = Sampler(scene, levels[0], paths[levels[0]], swapping), SWEEPS / 2
        effort = self.effort * scene.effort * (1 if problem.is_brownian else STIFFER)
        if swapping:
            sweeps *= 2 if sampler.action.has_fields and fresh else 1
        elif sampler.action.has_fields:
            yield from sampler.burn_in(round(effort * sweeps / 3))
            # With no routes to choose and no ends to re-pair, a few more moves settle.
            smooth = all(term.smooth for term in problem.fields.parts)
            sweeps /= 6 if smooth and not problem.obstacles else 1.5
        sweeps *= effort
        yield from sampler.sweep(round(sweeps), len(levels[0]) - 1, hopping=fresh)
        for instants in levels[1:]:
            sweeps = max(sweeps / 1.8, effort * FEWEST_SWEEPS)
            sampler.refine(instants)
            yield from sampler.sweep(round(sweeps), len(instants) // 2)
        return sampler.bridges()


def _gaussian_bridges(scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
    """The linear reference's own bridges, which need no chain."""
    steps = scene.clock.steps
    sampler = Sampler(scene, [0, steps], torch.stack([x0, x1]), swapping=False)
    sampler.refine(list(range(steps + 1)))
    return sampler.bridges()


def _fixed_crowd(scene: Scene, draft: BridgeDraft) -> Population:
    """The scene's crowd, or the draft's own if it has none."""
    return scene.crowds[draft.instants] if scene.crowds else Population(draft.x)
