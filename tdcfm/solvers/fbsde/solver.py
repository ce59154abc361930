"""The neural solver's settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tdcfm.couplings import Coupling, Independent
from tdcfm.divergence import Divergence, Exact
from tdcfm.interpolants import Interpolant, Linear, TrajectoryOptimised
from tdcfm.losses import IPF, TD, FlowMatching, Loss
from tdcfm.nets import Frame, GuidedNet, PlainNet, ValueNet
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Run, Solver, check_place
from tdcfm.solvers.fbsde.coupled import solve_coupled
from tdcfm.solvers.fbsde.tolerance import NATS
from tdcfm.solvers.fbsde.training import Training
from tdcfm.solvers.whitening import can_whiten, solve_whitened
from tdcfm.support.checks import as_count, as_positive

KNOT_DIMS = 16  # up to which a first guess of full covariances beats a change of variables
MOST = 10_000_000  # of any count among the settings


def _default_loss() -> Loss:
    # Flow matching's targets are far less noisy than those of single steps, so it leads.
    return FlowMatching() + 0.05 * IPF() + 0.2 * TD(value=0.003, density=1.0, single_step=0.1)


@dataclass(frozen=True, eq=False)
class FBSDESolver(Solver):
    """Algorithm 1 of the paper, made of parts that can each be swapped.

    The default is iterative Markovian fitting on bridges drawn by Markov chain Monte Carlo, refined
    by the paper's IPF and TD losses. It measures its own answer, and trains again with more work
    while that is not within `tolerance`. Sizes left as None are chosen for the problem.

    Args:
        loss: What every update minimises.
        interpolant: Fills in paths between pairs of ends, for flow matching.
        coupling: Makes the first pairs. Later ones come from the policy's own paths. None takes
            the first guess's own where it is a bridge, and otherwise `ExactOT()`.
        net: Builds a `ValueNet` from a `Frame`.
        divergence: An estimator from `tdcfm.divergence`; None uses the divergence-free increment.
        stages: Each runs the forward policy and trains the backward one, then the other way round.
        updates: Gradient steps in each half of a stage.
        warm_up: Gradient steps of flow matching alone, before the first stage.
        rounds: Warm-ups, each on the pairs of the last. One up to three dimensions, else three.
        pairs: Bridges for each warm-up.
        paths: Paths of the policy in each half of a stage.
        memory: Stages whose paths stay in the replay buffers.
        batch: Points in one update.
        learning_rate: At the start; it falls to zero on a straight line.
        optimiser: "soap" or "adam".
        device: Where to train, such as "cpu" or "cuda".
        dtype: "float32" or "float64"; None takes float32 unless the problem needs more.
        tolerance: The gap, in nats, at which to stop; None takes 0.1, or 2% of the cost if that is
            more. Setting `stages`, `updates`, `warm_up` or `rounds` fixes the work instead.
    """

    loss: Loss = field(default_factory=_default_loss)
    interpolant: Interpolant = field(default_factory=TrajectoryOptimised)
    coupling: Coupling | None = None
    net: Callable[[Frame], ValueNet] = GuidedNet
    divergence: Divergence | None = None
    stages: int | None = None
    updates: int | None = None
    warm_up: int | None = None
    rounds: int | None = None
    pairs: int | None = None
    paths: int | None = None
    memory: int = 4
    batch: int = 1024
    learning_rate: float = 0.015
    optimiser: str = "soap"
    device: str = "cpu"
    dtype: Any = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        parts = {"loss": Loss, "interpolant": Interpolant}
        optional = {"coupling": Coupling | None, "divergence": Divergence | None}
        for name, kind in (parts | optional).items():
            if not isinstance(getattr(self, name), kind):  # type: ignore[arg-type]
                raise ValueError(f"{name} must be an instance of {name.title()}, made with ()")
        self.loss.check()
        if isinstance(self.net, ValueNet) or not callable(self.net):
            raise ValueError("net must be a ValueNet class, or a function from a Frame to a net")
        least = {"stages": 0, "updates": 1, "warm_up": 0, "rounds": 1, "pairs": 32, "paths": 2}
        for name, bound in (least | {"memory": 1, "batch": 16}).items():
            if getattr(self, name) is not None:
                as_count(getattr(self, name), name, bound, 2**16 if name == "batch" else MOST)
        as_positive(self.learning_rate, "learning_rate")
        if self.tolerance is not None:
            as_positive(self.tolerance, "tolerance")
            if self.has_fixed_work:
                raise ValueError(
                    "tolerance lets the solver choose how long to train, so it cannot go with "
                    "stages, updates, warm_up or rounds; leave out one or the other"
                )
        if self.optimiser not in ("soap", "adam"):
            raise ValueError(f'optimiser must be "soap" or "adam", not {self.optimiser!r}')
        check_place(self)

    @property
    def has_fixed_work(self) -> bool:
        """Whether the user has said how long to train."""
        return any(
            size is not None for size in (self.stages, self.updates, self.warm_up, self.rounds)
        )

    @property
    def swaps_tails(self) -> bool:
        """Whether the interpolant finds the solution's own pairs, where dimensions are few."""
        return isinstance(self.interpolant, TrajectoryOptimised) and self.interpolant.swap_tails

    @classmethod
    def paper(cls, **changes: Any) -> FBSDESolver:
        """The paper read literally: straight lines, a separate flow net, critics of 2 x 64, and
        20 stages of 250 paths a direction and 1,000 updates. `changes` replace settings.
        """
        literal = cls(
            loss=IPF() + TD(single_step=0.0, absolute=True) + FlowMatching(),
            interpolant=Linear(),
            coupling=Independent(),
            net=partial(PlainNet, flow=True),
            divergence=Exact(),
            stages=20,
            updates=500,
            warm_up=0,
            rounds=1,
            pairs=250,
            paths=250,
            memory=2,
            batch=250,
            learning_rate=1e-3,
            optimiser="adam",
        )
        return replace(literal, **changes)

    @property
    def effort(self) -> float:
        """The work on chains of whole paths, as a share of the usual."""
        sharper = 1.0 if self.tolerance is None else min(max(NATS / self.tolerance, 0.25), 4) ** 0.5
        return float(getattr(self.interpolant, "effort", 1.0) * sharper)

    def dtype_for(self, problem: Problem) -> torch.dtype:
        """The dtype to train in."""
        return getattr(torch, self.dtype) if self.dtype else problem.dtype

    def solve(self, problem: Problem, run: Run) -> Solution:
        return self.solve_leg(problem, run)

    def solve_leg(self, problem: Problem, run: Run, pairs: Tensor | None = None) -> Solution:
        """`solve`, given the ends (2, n, d) of the solution's own paths if those are known."""
        closed = problem.dim <= KNOT_DIMS and not problem.is_brownian and problem.is_gaussian
        if not problem.is_brownian and can_whiten(problem) and not closed:
            return solve_whitened(problem, lambda white: self.solve_leg(white, run))
        return Training(self, problem, run, pairs).finish()

    def solve_coupled(self, groups: Mapping[str, Problem], run: Run) -> Mapping[str, Solution]:
        return solve_coupled(self, groups, run)
