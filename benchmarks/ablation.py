"""What each loss adds, and the paper's own settings: `python -m benchmarks.ablation`."""

import argparse
from dataclasses import replace

import tdcfm
from benchmarks.common import PROBLEMS, exact_solution, header, row, timed_solve
from tdcfm.interactions import StateCost
from tdcfm.interpolants import BrownianBridge
from tdcfm.losses import IPF, TD, FlowMatching
from tdcfm.nets import PlainNet
from tdcfm.sde import Brownian, LinearDrift

DEFAULT = tdcfm.FBSDESolver(stages=2)  # one attempt, so that no variant makes up for its lack


def without(*kinds, **changes):
    first, *rest = (w * loss for w, loss in DEFAULT.loss.terms() if not isinstance(loss, kinds))
    return replace(DEFAULT, loss=sum(rest, first), **changes)


SOLVERS = {
    "One attempt": DEFAULT,
    "its warm-up alone": replace(DEFAULT, stages=0),
    "without IPF": without(IPF),
    "without TD": without(TD),
    "without flow matching": without(FlowMatching),
    "on wall-blind Brownian bridges": replace(DEFAULT, interpolant=BrownianBridge()),
    "`FBSDESolver.paper()`": tdcfm.FBSDESolver.paper(),
}


def hill():
    """A cost that bridges with a formula cannot see, so that only TD carries it."""
    ends = (tdcfm.gaussian([side, 0], std=0.4) for side in (-3, 3))
    return tdcfm.Problem(*ends, StateCost(lambda t, x: 30 * (-x.square().sum(1)).exp()), steps=50)


def wind():
    """A base drift that turns, which straight lines and Brownian bridges both ignore."""
    ends = (tdcfm.gaussian([side, 0], std=0.5) for side in (-2, 2))
    return tdcfm.Problem(*ends, None, Brownian(1.0, LinearDrift([[-1, 2], [-2, -1]])), steps=50)


def without_bridges():
    """The paper's two losses on plain critics, which get nothing from a first guess."""
    header("Problem", "Loss", "Seconds", "Path KL")
    for make in (hill, wind):
        exact = exact_solution(problem := make())
        for label, loss in {"IPF": IPF(), "TD": TD(), "IPF + TD": IPF() + TD()}.items():
            sizes = {"stages": 12, "updates": 60, "batch": 512, "pairs": 512, "paths": 1024}
            solution, seconds = timed_solve(problem, tdcfm.FBSDESolver(loss, net=PlainNet, **sizes))
            kl = tdcfm.distance_from_exact(solution, exact).kl
            row(make.__name__, label, f"{seconds:.0f}", f"{kl:.3g}")


def paper_on_gaussians(seed):
    problem = tdcfm.Problem(tdcfm.gaussian([-1, 0]), tdcfm.gaussian([1, 0]))
    solution, seconds = timed_solve(problem, tdcfm.FBSDESolver.paper(), seed)
    (ends,) = solution.sample(100_000, seed=0, times=[1]).x
    header("Problem", "Solver", "Seconds", "Final variances, for 1")
    variances = " and ".join(f"{each:.3f}" for each in ends.var(0))
    row("two Gaussians", "`FBSDESolver.paper()`", f"{seconds:.0f}", variances)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=["gmm", "vneck"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip-paper", action="store_true", help="it takes minutes")
    options = parser.parse_args()
    without_bridges()
    if not options.skip_paper:
        paper_on_gaussians(options.seed)
    header("Problem", "Solver", "Seconds", "Path KL", "Enter a wall", "Log-density error")
    for name in options.problems:
        problem = PROBLEMS[name]()
        exact = exact_solution(problem)
        for label, solver in SOLVERS.items():
            if options.skip_paper and "paper" in label:
                continue
            solution, seconds = timed_solve(problem, solver, options.seed)
            found = tdcfm.distance_from_exact(solution, exact, n=40_000)
            figures = f"{found.kl:.3g}", f"{found.hit_share:.1%}", f"{found.log_density_error:.2f}"
            row(name, label, f"{seconds:.0f}", *figures)


if __name__ == "__main__":
    main()
