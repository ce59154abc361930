"""The neural solver's settings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tdcfm.couplings import Coupling, ExactOT, Independent
from tdcfm.divergence import Divergence, Exact
from tdcfm.interpolants import Interpolant, Linear, TrajectoryOptimised
from tdcfm.losses import IPF, TD, FlowMatching, Loss
from tdcfm.nets import Frame, GuidedNet, PlainNet, ValueNet
from tdcfm.problem import Problem
from tdcfm.solution import Solution
from tdcfm.solvers.base import Run, Solver, check_place
from tdcfm.solvers.fbsde.training import Training
from tdcfm.support.checks import as_count, as_positive

MOST = 10_000_000  # of any count among the settings


def _default_loss() -> Loss:
    # Flow matching's targets are far less noisy than those of single steps, so it leads.
    return FlowMatching() + 0.05 * IPF() + 0.2 * TD(value=0.003, density=1.0, single_step=0.1)


@dataclass(frozen=True, eq=False)
class FBSDESolver(Solver):
    """Algorithm 1 of the paper, made of parts that can each be swapped.

    Sizes left as None are chosen for the problem.

    Args:
        loss: What every update minimises.
        interpolant: Fills in paths between pairs of ends, for flow matching.
        coupling: Makes the first pairs. Later ones come from the policy's own paths.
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
    """

    loss: Loss = field(default_factory=_default_loss)
    interpolant: Interpolant = field(default_factory=TrajectoryOptimised)
    coupling: Coupling = field(default_factory=ExactOT)
    net: Callable[[Frame], ValueNet] = GuidedNet
    divergence: Divergence | None = None
    stages: int = 2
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

    def __post_init__(self) -> None:
        parts = {"loss": Loss, "interpolant": Interpolant, "coupling": Coupling}
        for name, kind in (parts | ({"divergence": Divergence} if self.divergence else {})).items():
            if not isinstance(getattr(self, name), kind):
                raise ValueError(f"{name} must be an instance of {kind.__name__}, made with ()")
        if isinstance(self.net, ValueNet) or not callable(self.net):
            raise ValueError("net must be a ValueNet class, or a function from a Frame to a net")
        least = {"stages": 0, "updates": 1, "warm_up": 0, "rounds": 1, "pairs": 32, "paths": 2}
        for name, bound in (least | {"memory": 1, "batch": 16}).items():
            if getattr(self, name) is not None:
                as_count(getattr(self, name), name, bound, 2**16 if name == "batch" else MOST)
        as_positive(self.learning_rate, "learning_rate")
        if self.optimiser not in ("soap", "adam"):
            raise ValueError(f'optimiser must be "soap" or "adam", not {self.optimiser!r}')
        check_place(self)

    @classmethod
    def paper(cls, **changes: Any) -> "FBSDESolver":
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

    def solve(self, problem: Problem, run: Run) -> Solution:
        return Training(self, problem, run).finish()
