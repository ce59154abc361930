"""Draws quality against time, for budgets round the default: `python -m benchmarks.tradeoff`."""

from matplotlib.figure import Figure

import tdcfm
from benchmarks import yardstick
from benchmarks.common import IMAGES, PROBLEMS, exact_solution, timed_solve
from tdcfm.solvers import Run
from tdcfm.solvers.fbsde.training import Training

SCALES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2)


def scaled_solver(problem, scale):
    default = Training(tdcfm.FBSDESolver(), problem, Run()).budget
    sizes = {
        name: round(scale * getattr(default, name)) for name in ("pairs", "warm_up", "updates")
    }
    return tdcfm.FBSDESolver(**sizes)


def draw(axes, name):
    problem = PROBLEMS[name]()
    exact = exact_solution(problem)

    def point(solver):
        solution, seconds = timed_solve(problem, solver)
        return seconds, tdcfm.distance_from_exact(solution, exact).kl

    points = [point(scaled_solver(problem, scale)) for scale in SCALES]
    axes.loglog(*zip(*points, strict=True), "o-", label="FBSDESolver, 1/16 to 2 of its budget")
    axes.loglog(*points[SCALES.index(1)], "*", color="C0", markersize=16, label="FBSDESolver()")
    axes.loglog(*point(tdcfm.GridSolver()), "s", color="C2", label="GridSolver()")
    axes.axvline(
        yardstick.flow_matching(), color="C1", linestyle=":", label="torchcfm, flow matching"
    )
    axes.axvline(
        yardstick.bridge_matching(), color="C3", linestyle="--", label="torchcfm, bridge matching"
    )
    axes.set(title=name, xlabel="seconds to solve", ylabel="path KL from exact, nats")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")


def main():
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("gmm", "vneck"), strict=True):
        draw(axes, name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "tradeoff.png", dpi=90)
    print(f"Drew {IMAGES / 'tradeoff.png'}")


if __name__ == "__main__":
    main()
