"""Chains of paths on ever finer clocks: where they start, and the moves that they cycle through."""

from collections.abc import Generator

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interpolants.action import stiffness
from tdcfm.interpolants.base import BridgeDraft, Bridges, Scene
from tdcfm.interpolants.chains import Chains
from tdcfm.interpolants.linear_action import action_of
from tdcfm.interpolants.routes import find_routes
from tdcfm.interpolants.scouts import Scouts
from tdcfm.interpolants.splines import spline_routes
from tdcfm.interpolants.terrain import on_clock
from tdcfm.support.devices import at_once

COARSEST = 12  # steps
CROSSING_RELAXATIONS = 10
AXES_PER_NAT = 16  # that a move may be off by during burn-in
# Clocks of fewer steps pin paths to the corners, and finer ones inherit the timing.
RETIMED_STEPS = range(24, 81)
LIFTS = 12  # at most, on each clock
PART_NUMBERS = 2**21  # in the paths that move together; larger arrays are slow to allocate


class Sampler:
    """Paths (instants, n, d) in parts of a size that suits the cache, with one crowd."""

    def __init__(
        self, scene: Scene, instants: list[int], x: Tensor, swapping: bool, whole: bool = False
    ) -> None:
        self.scene, self.action, self.swapping = scene, action_of(scene, instants, x), swapping
        numbers = x[0].numel() * (scene.clock.steps + 1)
        parts = 1 if whole else -(-numbers // at_once(PART_NUMBERS, x))
        pieces = x.tensor_split(min(parts, x.shape[1]), dim=1)
        self.parts = [Chains(self.action, piece.mT.contiguous()) for piece in pieces]

    def begin(self) -> None:
        """Make chains of the `first_paths`."""
        firsts = [chains.x for chains in self.parts]
        self.roughen([0, len(self.action.dt)])
        scouts = Scouts(self.scene, self.action.instants, torch.cat(firsts, 2))
        for chains, first in zip(self.parts, firsts, strict=True):
            chains.x = scouts.offered(first, chains.x)
            chains.forget()

    def roughen(self, pins: list[int]) -> None:
        """Give straight pieces their noise and margins, before the crowd is read from them."""
        has_fields, problem = self.action.has_fields, self.scene.problem
        # Free noise would strand some paths high on a steep base drift.
        self.action.has_fields = self.action.has_drift and not problem.uses_population
        for chains in self.parts:
            for _ in range(2):
                chains.langevin(self.action.blocks(pins), step_size=10.0)
            for _ in range(LIFTS if self.scene.problem.walls else 0):
                if not chains.lift():
                    break
        self.action.has_fields = has_fields

    def refine(self, instants: list[int]) -> None:
        """Move to a finer clock, along the straight steps that are known to miss the walls."""
        row = {instant: k for k, instant in enumerate(instants)}
        pins = [row[instant] for instant in self.action.instants]
        self.action = action_of(self.scene, instants, self.parts[0].x)
        for i, chains in enumerate(self.parts):
            finer = chains.x.new_zeros(len(instants), *chains.x.shape[1:])
            finer[pins] = chains.x
            self.parts[i] = Chains(self.action, self.action.blocks(pins).line(finer))
        self.roughen(pins)

    def sweep(
        self, sweeps: int, widest: int, hopping: bool = False
    ) -> Generator[BridgeDraft, Population | None]:
        """Cycle through the moves. Where agents react to a crowd, ask for it before each sweep."""
        for sweep in range(max(sweeps, 1)):
            if self.scene.problem.uses_population:
                self.feel((yield self.draft()))
            self.move(sweep, widest, hopping)

    def burn_in(self, sweeps: int) -> Generator[BridgeDraft, Population | None]:
        """Moves of whole paths, which carry them to where F and f want them.

        Every axis adds to the odds against a move. In hundreds of dimensions none that is long
        enough to matter would pass, so the odds are shared out among the axes.
        """
        leniency = max(self.scene.problem.dim / AXES_PER_NAT, 1)
        for _ in range(sweeps):
            if self.scene.problem.uses_population:
                self.feel((yield self.draft()))
            for chains in self.parts:
                chains.langevin_in_blocks(len(chains.x) - 1, leniency)

    def feel(self, crowd: Population | None) -> None:
        """Move in this crowd from now on. It stands at the instants of the `draft`."""
        if crowd is not self.action.crowd:
            self.action.crowd = crowd
            for chains in self.parts:
                chains.forget(obstacles=False)

    def move(self, sweep: int, widest: int, hopping: bool) -> Tensor | None:
        """Make one sweep's moves. If tails were swapped, whose end (n,) each path now has."""
        problem, ends = self.scene.problem, list[Tensor]()
        cornered = problem.walls and problem.is_brownian and len(self.action.dt) in RETIMED_STEPS
        for chains in self.parts:
            if cornered and sweep % 5 in (2, 4):
                chains.retime()
            else:
                chains.langevin_in_blocks(max(widest // (1, 6, 2, 12, 3)[sweep % 5], 2))
            if hopping and sweep % 5 == 4 and problem.interaction is not None:
                chains.hop()
            if self.swapping and sweep % (2 if hopping else 6) == 1:
                ends.append(chains.swap_tails() + sum(map(len, ends)))
        return torch.cat(ends) if ends else None

    def bridges(self) -> Bridges:
        """The paths and their targets."""
        first, start = self.parts[0].x, 0
        whole = first.new_empty(3, *first.shape[:2], sum(c.x.shape[2] for c in self.parts))
        for chains in self.parts:
            chains.drop_trespassers()
            piece = (chains.x, *self.action.targets(chains.x, chains.slope()))
            torch.stack(piece, out=whole[..., start : start + chains.x.shape[2]])
            start += chains.x.shape[2]
        return Bridges(*whole.mT)

    def draft(self) -> BridgeDraft:
        """The instants at which the action reads the crowd, and enough of the paths there."""
        rows, wanted, pieces = self.action.crowd_rows, self.scene.crowd_size, []
        for chains in self.parts:
            pieces.append(chains.x[rows, :, :wanted].mT)
            wanted = max(wanted - chains.x.shape[2], 0)
        return BridgeDraft([self.action.instants[row] for row in rows], torch.cat(pieces, 1))


def first_paths(scene: Scene, x0: Tensor, x1: Tensor) -> tuple[list[list[int]], Tensor]:
    """The clocks to climb, and paths (instants, n, d) round the walls on the coarsest."""
    problem, steps = scene.problem, scene.clock.steps
    coarsest = coarsest_steps(scene, torch.stack([x0, x1]))
    if not problem.is_brownian:
        return spline_routes(
            scene, x0, x1, lambda corners: levels_of(steps, max(coarsest, corners))
        )
    corners = find_routes(scene, x0, x1)
    levels = levels_of(steps, max(coarsest, 2 * len(corners)))
    first = on_clock(corners, scene.elapsed(x0)[levels[0]])
    if coarsest > COARSEST and not problem.walls:
        first = _at_random_times(first, coarsest)
    return levels, first


def coarsest_steps(scene: Scene, paths: Tensor) -> int:
    """Euler's steps only follow a base drift if they are short beside its own time scale."""
    return max(COARSEST, round(stiffness(scene, paths) * scene.problem.horizon))


def _at_random_times(x: Tensor, relaxations: int) -> Tensor:
    """Paths (instants, n, d) that wait, make the whole journey in a few relaxation times, and wait.

    A barrier is crossed quickly and at any moment, and local moves hardly shift that moment.
    """
    steps, span = len(x) - 1, min(CROSSING_RELAXATIONS / relaxations, 1)
    begin = torch.rand_like(x[0, :, :1]) * (1 - span)
    share = (torch.linspace(0, 1, steps + 1).to(x)[:, None, None] - begin) / span
    return x.gather(0, (share.clamp(0, 1) * steps).round().long().expand_as(x))


def levels_of(steps: int, coarsest: int) -> list[list[int]]:
    """Nested sets of instants, each with about twice the steps of the one before."""
    levels = [list(range(steps + 1))]
    while len(levels[0]) > 2 * coarsest:
        levels.insert(0, [*levels[0][:-2:2], steps] if len(levels[0]) % 2 == 0 else levels[0][::2])
    return levels
