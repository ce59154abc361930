"""The trajectory-optimised interpolant."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tdcfm.checks import as_positive
from tdcfm.interpolants.action import Action
from tdcfm.interpolants.base import Bridges, Interpolant, Scene
from tdcfm.interpolants.chains import Blocks, Chains
from tdcfm.interpolants.closed_form import BrownianBridge
from tdcfm.interpolants.routes import find_routes, on_clock
from tdcfm.interpolants.targets import drift_targets
from tdcfm.tune import P

COARSEST = 12  # steps
CROSSING_DIMS = 3  # above this, no two paths come close enough to exchange their futures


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
        corners = find_routes(scene, x0, x1)
        levels = _levels(scene.clock.steps, max(COARSEST, 2 * len(corners)))
        x = on_clock(corners, scene.elapsed(x0)[levels[0]])
        return self._descend(scene, x, levels, sweeps=P("sw", 30))

    def reconnect(self, scene: Scene, paths: Tensor) -> Bridges:
        problem = scene.problem
        if problem.interaction is None and not problem.dynamics.has_drift:
            return BrownianBridge().reconnect(scene, paths)
        if scene.crowds is None and problem.uses_population:
            levels = _levels(scene.clock.steps, scene.clock.steps if problem.walls else COARSEST)
            return self._descend(scene, paths[levels[0]], levels, sweeps=P("sw", 30) // 2)
        chains = Chains(Action(scene, range(len(paths)), paths), paths.mT.contiguous())
        for sweep in range(round(self.effort * P("re", 6))):
            chains.shake(max(scene.clock.steps // (2, 24, 8)[sweep % 3], 2))
        return _bridges(chains)

    def _descend(self, scene: Scene, x: Tensor, levels: list[list[int]], sweeps: int) -> Bridges:
        """Settle paths (instants, n, d) on the first of the levels, then refine them."""
        chains = Chains(Action(scene, levels[0], x), x.mT.contiguous())
        if chains.action.has_fields:
            sweeps *= P("fsw", 2)
        _sweep(chains, round(self.effort * sweeps), widest=len(levels[0]) - 1, first=True)
        for depth, instants in enumerate(levels[1:], 1):
            action = Action(scene, instants, x)
            row = {instant: k for k, instant in enumerate(instants)}
            pins = [row[instant] for instant in chains.action.instants]
            finer = chains.x.new_zeros(len(instants), *chains.x.shape[1:])
            finer[pins] = chains.x
            chains = Chains(action, Blocks(pins, action.elapsed).line(finer))
            _sweep(chains, round(self.effort * max(sweeps / P("decay", 1.8) ** depth, P("swmin", 6))), len(instants) // 2, pins=pins)
        return _bridges(chains)


def _sweep(
    chains: Chains, sweeps: int, widest: int, first: bool = False, pins: list[int] | None = None
) -> None:
    """Cycle through the moves, and let the crowd follow the paths if it is not yet known."""
    action = chains.action
    scene, problem = action.scene, action.problem
    settling = scene.crowds is None and problem.uses_population
    if first or pins:
        # Straight pieces get their noise before the crowd is first read from them.
        has_fields, action.has_fields = action.has_fields, False
        for _ in range(2):
            chains.boldness[0] = 10.0
            chains.shake(0, pins or [0, widest])
        action.has_fields = has_fields
    blocks = [max(widest // part, 2) for part in (1, 6, 2, 12, 3)]
    for sweep in range(sweeps):
        if settling:
            action.watch(scene.crowd_sample(chains.x.mT))
            chains.forget(obstacles=False)
        chains.shake(blocks[sweep % len(blocks)])
        if first and sweep % P("hop", 5) == 4 and problem.interaction is not None:
            chains.hop()
        if problem.dim <= CROSSING_DIMS and sweep % (P("cross", 2) if first else 6) == 1:
            chains.cross()


def _levels(steps: int, coarsest: int) -> list[list[int]]:
    """Nested sets of instants, each with about twice the steps of the one before."""
    levels = [list(range(steps + 1))]
    while len(levels[0]) > 2 * coarsest:
        levels.insert(0, [*levels[0][:-2:2], steps] if len(levels[0]) % 2 == 0 else levels[0][::2])
    return levels


def _bridges(chains: Chains) -> Bridges:
    action = chains.action
    forward, backward = drift_targets(action, chains.x, chains.slope())
    settled = action.problem.uses_population and action.scene.crowds is None
    return Bridges(chains.x.mT, forward.mT, backward.mT, crowds=action.crowds if settled else None)
