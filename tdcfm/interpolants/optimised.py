"""The trajectory-optimised interpolant."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tdcfm.interpolants.action import Action
from tdcfm.interpolants.base import Bridges, Interpolant, Scene
from tdcfm.interpolants.chains import Blocks, Chains
from tdcfm.interpolants.closed_form import BrownianBridge
from tdcfm.interpolants.routes import find_routes
from tdcfm.interpolants.targets import drift_targets
from tdcfm.interpolants.terrain import on_clock
from tdcfm.problem import Problem
from tdcfm.support.checks import as_positive

COARSEST = 12  # steps
LIFTS = 12  # at most, on each clock
CROSSING_DIMS = 3  # above this, no two paths come close enough to exchange their futures
PART_NUMBERS = 2**21  # in the paths that move together; larger arrays are slow to allocate
SWEEPS, FEWEST_SWEEPS = 30, 6  # on the coarsest clock, and on any


@dataclass(frozen=True, eq=False)
class TrajectoryOptimised(Interpolant):
    """Bridges of the uncontrolled motion, weighted by exp(-integral of F).

    These are the solution's own bridges, so flow matching shares its fixed point with IPF and TD.
    They are drawn by Metropolis moves, from a coarse clock to the fine one; `effort` scales the
    number of moves.
    """

    effort: float = 1.0

    def __post_init__(self) -> None:
        as_positive(self.effort, "effort")

    def connect(self, scene: Scene, x0: Tensor, x1: Tensor) -> Bridges:
        if _is_free(scene.problem) and scene.problem.dim > CROSSING_DIMS:
            return BrownianBridge().connect(scene, x0, x1)
        corners = find_routes(scene, x0, x1)
        levels = _levels(scene.clock.steps, max(COARSEST, 2 * len(corners)))
        sampler = _Sampler(scene, levels[0], on_clock(corners, scene.elapsed(x0)[levels[0]]))
        sampler.roughen([0, len(levels[0]) - 1])
        return self._descend(sampler, levels, SWEEPS)

    def reconnect(self, scene: Scene, paths: Tensor) -> Bridges:
        if _is_free(scene.problem):
            return BrownianBridge().reconnect(scene, paths)
        if scene.crowds is None and scene.problem.uses_population:
            # Leaving out instants could cut corners, so paths among walls keep them all.
            levels = _levels(len(paths) - 1, len(paths) if scene.problem.walls else COARSEST)
            return self._descend(_Sampler(scene, levels[0], paths[levels[0]]), levels, SWEEPS // 2)
        # The policy's paths are nearly right already, so a few moves on the fine clock do.
        sampler = _Sampler(scene, list(range(len(paths))), paths)
        sampler.sweep(round(self.effort * FEWEST_SWEEPS), (len(paths) - 1) // 2, pairing=False)
        return sampler.bridges()

    def _descend(self, sampler: "_Sampler", levels: list[list[int]], sweeps: float) -> Bridges:
        """Settle paths on the first of the levels, then refine them."""
        problem = sampler.scene.problem
        if problem.dim <= CROSSING_DIMS:
            sweeps *= 2 if sampler.action.has_fields else 1
        elif not problem.obstacles and all(term.smooth for term in problem.fields.parts):
            sweeps /= 3  # with no routes to choose and no ends to re-pair, a few moves settle
        sweeps *= self.effort
        sampler.sweep(round(sweeps), len(levels[0]) - 1, hopping=True)
        for instants in levels[1:]:
            sweeps = max(sweeps / 1.8, self.effort * FEWEST_SWEEPS)
            sampler.refine(instants)
            sampler.sweep(round(sweeps), len(instants) // 2)
        return sampler.bridges()


class _Sampler:
    """Paths (instants, n, d) in parts of a size that suits the cache, with one crowd."""

    def __init__(self, scene: Scene, instants: list[int], x: Tensor) -> None:
        self.scene, self.action = scene, Action(scene, instants, x)
        self.settling = scene.crowds is None and scene.problem.uses_population
        parts = -(-x[0].numel() * (scene.clock.steps + 1) // PART_NUMBERS)
        pieces = x.tensor_split(min(parts, x.shape[1]), dim=1)
        self.parts = [Chains(self.action, piece.mT.contiguous()) for piece in pieces]

    def roughen(self, pins: list[int]) -> None:
        """Give straight pieces their noise and margins, before the crowd is read from them."""
        has_fields, self.action.has_fields = self.action.has_fields, False
        for chains in self.parts:
            for _ in range(2):
                chains.shake(Blocks(pins, self.action.elapsed), boldness=10.0)
            for _ in range(LIFTS if self.scene.problem.walls else 0):
                if not chains.ease():
                    break
        self.action.has_fields = has_fields

    def refine(self, instants: list[int]) -> None:
        """Move to a finer clock, along the straight steps that are known to miss the walls."""
        row = {instant: k for k, instant in enumerate(instants)}
        pins = [row[instant] for instant in self.action.instants]
        self.action = Action(self.scene, instants, self.parts[0].x)
        for i, chains in enumerate(self.parts):
            finer = chains.x.new_zeros(len(instants), *chains.x.shape[1:])
            finer[pins] = chains.x
            self.parts[i] = Chains(self.action, Blocks(pins, self.action.elapsed).line(finer))
        self.roughen(pins)

    def sweep(self, sweeps: int, widest: int, pairing: bool = True, hopping: bool = False) -> None:
        """Cycle through the moves, and let the crowd follow the paths if it is not yet known."""
        problem = self.scene.problem
        lengths = [max(widest // part, 2) for part in (1, 6, 2, 12, 3)]
        crossing = pairing and problem.dim <= CROSSING_DIMS
        for sweep in range(max(sweeps, 1)):
            if self.settling:
                self._watch()
            for chains in self.parts:
                chains.shake_blocks(lengths[sweep % len(lengths)])
                if hopping and sweep % 5 == 4 and problem.interaction is not None:
                    chains.hop()
                if crossing and sweep % (2 if hopping else 6) == 1:
                    chains.cross()

    def bridges(self) -> Bridges:
        """The paths and their targets."""
        first, start = self.parts[0].x, 0
        whole = first.new_empty(3, *first.shape[:2], sum(c.x.shape[2] for c in self.parts))
        for chains in self.parts:
            chains.drop_trespassers()
            piece = (chains.x, *drift_targets(self.action, chains.x, chains.slope()))
            torch.stack(piece, out=whole[..., start : start + chains.x.shape[2]])
            start += chains.x.shape[2]
        x, forward, backward = whole.mT
        return Bridges(x, forward, backward, crowds=self.action.crowds if self.settling else None)

    def _watch(self) -> None:
        instants = zip(*(chains.x.mT for chains in self.parts), strict=True)
        self.action.watch([self.scene.crowd_sample(torch.cat(pieces)) for pieces in instants])
        for chains in self.parts:
            chains.forget(obstacles=False)


def _is_free(problem: Problem) -> bool:
    return not (problem.obstacles or problem.fields.parts or problem.dynamics.has_drift)


def _levels(steps: int, coarsest: int) -> list[list[int]]:
    """Nested sets of instants, each with about twice the steps of the one before."""
    levels = [list(range(steps + 1))]
    while len(levels[0]) > 2 * coarsest:
        levels.insert(0, [*levels[0][:-2:2], steps] if len(levels[0]) % 2 == 0 else levels[0][::2])
    return levels
