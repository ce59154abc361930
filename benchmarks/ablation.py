"""What each loss adds, and the paper's own settings: `python -m benchmarks.ablation`."""

import argparse
from dataclasses import replace

import tdcfm
from benchmarks.common import PROBLEMS, exact_solution, header, row, timed_solve
from tdcfm.interpolants import BrownianBridge
from tdcfm.losses import IPF, TD, FlowMatching

DEFAULT = tdcfm.FBSDESolver()


def without(*kinds, **changes):
    first, *rest = (w * loss for w, loss in DEFAULT.loss.terms() if not isinstance(loss, kinds))
    return replace(DEFAULT, loss=sum(rest, first), **changes)


SOLVERS = {
    "`FBSDESolver()`": DEFAULT,
    "its warm-up alone": replace(DEFAULT, stages=0),
    "without IPF": without(IPF),
    "without TD": without(TD),
    "without flow matching": without(FlowMatching),
    "on wall-blind Brownian bridges": replace(DEFAULT, interpolant=BrownianBridge()),
    "`FBSDESolver.paper()`": tdcfm.FBSDESolver.paper(),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=["gmm", "vneck"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header("Problem", "Solver", "Seconds", "Path KL", "Enter a wall", "Log-density error")
    for name in options.problems:
        problem = PROBLEMS[name]()
        exact = exact_solution(problem)
        for label, solver in SOLVERS.items():
            solution, seconds = timed_solve(problem, solver, options.seed)
            found = tdcfm.distance_from_exact(solution, exact, n=40_000)
            figures = f"{found.kl:.3g}", f"{found.hit_share:.1%}", f"{found.log_density_error:.2f}"
            row(name, label, f"{seconds:.0f}", *figures)


if __name__ == "__main__":
    main()
