"""The trajectory-optimised interpolant: Markov chain Monte Carlo on Feynman-Kac bridges."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interpolants.action import Action, stiffness
from tdcfm.interpolants.base import BridgeDraft, Bridges, Interpolant, Relaxation, Scene, run_sweeps
from tdcfm.interpolants.chains import Blocks, Chains
from tdcfm.interpolants.closed_form import BrownianBridge
from tdcfm.interpolants.routes import find_routes
from tdcfm.interpolants.targets import drift_targets
from tdcfm.interpolants.terrain import on_clock
from tdcfm.support.checks import as_positive

COARSEST = 12  # steps
CROSSING_RELAXATIONS = 10
LIFTS = 12  # at most, on each clock
SWAPPING_DIMS = 3  # above this, no two paths come close enough to swap their tails
PART_NUMBERS = 2**21  # in the paths that move together; larger arrays are slow to allocate
SWEEPS, FEWEST_SWEEPS = 30, 6  # on the coarsest clock, and on any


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
        # The policy's paths are nearly right already, so a few moves on the fine clock do.
        sampler = _Sampler(scene, list(range(len(paths))), paths, swapping=False)
        sweeps = sampler.sweep(round(self.effort * FEWEST_SWEEPS), (len(paths) - 1) // 2)
        run_sweeps(sweeps, partial(_fixed_crowd, scene))
        return sampler.bridges()

    def relax(self, scene: Scene, paths: Tensor) -> Relaxation:
        problem, steps, fresh = scene.problem, scene.clock.steps, len(paths) == 2
        swapping = self.swap_tails and problem.dim <= SWAPPING_DIMS
        if problem.is_free and not (swapping and fresh):
            return BrownianBridge().connect(scene, paths[0], paths[-1])
        # Euler's steps only follow a base drift if they are short beside its own time scale.
        coarsest = max(COARSEST, round(stiffness(scene, paths) * problem.horizon))
        if fresh:
            corners = find_routes(scene, *paths)
            levels = _levels(steps, max(coarsest, 2 * len(corners)))
            first = on_clock(corners, scene.elapsed(paths)[levels[0]])
            if coarsest > COARSEST and not problem.walls:
                first = _at_random_times(first, coarsest)
            sampler, sweeps = _Sampler(scene, levels[0], first, swapping), float(SWEEPS)
            sampler.roughen([0, len(levels[0]) - 1])
        else:
            # Leaving out instants could cut corners, or change what a steep drift does.
            levels = _levels(steps, steps if problem.walls or coarsest > COARSEST else coarsest)
            sampler, sweeps = _Sampler(scene, levels[0], paths[levels[0]], swapping), SWEEPS / 2
        if swapping:
            sweeps *= 2 if sampler.action.has_fields and fresh else 1
        elif not problem.obstacles and all(term.smooth for term in problem.fields.parts):
            sweeps /= 3  # with no routes to choose and no ends to re-pair, a few moves settle
        effort = self.effort * scene.effort
        sweeps *= effort
        yield from sampler.sweep(round(sweeps), len(levels[0]) - 1, hopping=fresh)
        for instants in levels[1:]:
            sweeps = max(sweeps / 1.8, effort * FEWEST_SWEEPS)
            sampler.refine(instants)
            yield from sampler.sweep(round(sweeps), len(instants) // 2)
        return sampler.bridges()


class _Sampler:
    """Paths (instants, n, d) in parts of a size that suits the cache, with one crowd."""

    def __init__(self, scene: Scene, instants: list[int], x: Tensor, swapping: bool) -> None:
        self.scene, self.action, self.swapping = scene, Action(scene, instants, x), swapping
        parts = -(-x[0].numel() * (scene.clock.steps + 1) // PART_NUMBERS)
        pieces = x.tensor_split(min(parts, x.shape[1]), dim=1)
        self.parts = [Chains(self.action, piece.mT.contiguous()) for piece in pieces]

    def roughen(self, pins: list[int]) -> None:
        """Give straight pieces their noise and margins, before the crowd is read from them."""
        has_fields, problem = self.action.has_fields, self.scene.problem
        # Free noise would strand some paths high on a steep base drift.
        self.action.has_fields = problem.dynamics.has_drift and not problem.uses_population
        for chains in self.parts:
            for _ in range(2):
                chains.langevin(Blocks(pins, self.action.elapsed), step_size=10.0)
            for _ in range(LIFTS if self.scene.problem.walls else 0):
                if not chains.lift():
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

    def sweep(
        self, sweeps: int, widest: int, hopping: bool = False
    ) -> Generator[BridgeDraft, Population | None, None]:
        """Cycle through the moves. Where agents react to a crowd, ask for it before each sweep."""
        problem, action = self.scene.problem, self.action
        lengths = [max(widest // part, 2) for part in (1, 6, 2, 12, 3)]
        for sweep in range(max(sweeps, 1)):
            if problem.uses_population and (crowd := (yield self._draft())) is not action.crowd:
                action.crowd = crowd
                for chains in self.parts:
                    chains.forget(obstacles=False)
            for chains in self.parts:
                chains.langevin_in_blocks(lengths[sweep % len(lengths)])
                if hopping and sweep % 5 == 4 and problem.interaction is not None:
                    chains.hop()
                if self.swapping and sweep % (2 if hopping else 6) == 1:
                    chains.swap_tails()

    def bridges(self) -> Bridges:
        """The paths and their targets."""
        first, start = self.parts[0].x, 0
        whole = first.new_empty(3, *first.shape[:2], sum(c.x.shape[2] for c in self.parts))
        for chains in self.parts:
            chains.drop_trespassers()
            piece = (chains.x, *drift_targets(self.action, chains.x, chains.slope()))
            torch.stack(piece, out=whole[..., start : start + chains.x.shape[2]])
            start += chains.x.shape[2]
        return Bridges(*whole.mT)

    def _draft(self) -> BridgeDraft:
        """The instants at which the action reads the crowd, and enough of the paths there."""
        rows, wanted, pieces = self.action.crowd_rows, self.scene.crowd_size, []
        for chains in self.parts:
            pieces.append(chains.x[rows, :, :wanted].mT)
            wanted = max(wanted - chains.x.shape[2], 0)
        return BridgeDraft([self.action.instants[row] for row in rows], torch.cat(pieces, 1))


def _fixed_crowd(scene: Scene, draft: BridgeDraft) -> Population:
    """The scene's crowd, or the draft's own if it has none."""
    return scene.crowds[draft.instants] if scene.crowds else Population(draft.x)


def _at_random_times(x: Tensor, relaxations: int) -> Tensor:
    """Paths (instants, n, d) that wait, make the whole journey in a few relaxation times, and wait.

    A barrier is crossed quickly and at any moment, and local moves hardly shift that moment.
    """
    steps, span = len(x) - 1, min(CROSSING_RELAXATIONS / relaxations, 1)
    begin = torch.rand_like(x[0, :, :1]) * (1 - span)
    share = (torch.linspace(0, 1, steps + 1).to(x)[:, None, None] - begin) / span
    return x.gather(0, (share.clamp(0, 1) * steps).round().long().expand_as(x))


def _levels(steps: int, coarsest: int) -> list[list[int]]:
    """Nested sets of instants, each with about twice the steps of the one before."""
    levels = [list(range(steps + 1))]
    while len(levels[0]) > 2 * coarsest:
        levels.insert(0, [*levels[0][:-2:2], steps] if len(levels[0]) % 2 == 0 else levels[0][::2])
    return levels
