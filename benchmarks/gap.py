"""Draws the report's gap against the true path KL: `python -m benchmarks.gap`."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import torch
from matplotlib.figure import Figure

import tdcfm
from benchmarks import known
from benchmarks.common import IMAGES, PROBLEMS, header, row
from tdcfm.couplings import ExactOT, Independent
from tdcfm.geometry import Box, Disc, Polygon
from tdcfm.interactions import Obstacle
from tdcfm.interpolants import BrownianBridge
from tdcfm.nets import PlainNet

STARVED = tdcfm.FBSDESolver(coupling=ExactOT(), warm_up=40, stages=0, pairs=2048, rounds=1)
BLIND = replace(STARVED, interpolant=BrownianBridge(), coupling=Independent(), warm_up=200)
PLAIN = replace(STARVED, net=PlainNet, warm_up=150)
RANDOM = 20
IN_THE_WAY = {
    "Pillars": Obstacle(Disc([-1, 0.6], 0.8) | Disc([1.2, -0.5], 0.6)),
    "Door": Obstacle(Box([-0.2, -9], [0.2, 0.4]) | Box([-0.2, 1.9], [0.2, 9])),
    "Wedge": Obstacle(Polygon([(-1, -0.4), (1, -1.5), (0.6, 1.2)])),
}


def trial(name):
    """A problem's true KL and report, with a good, a starved and a wrong solver."""
    torch.set_num_threads(1)
    if name in IN_THE_WAY:
        ends = (tdcfm.gaussian([side, 0], 0.4) for side in (-4, 4))
        case = known.OnGrid(tdcfm.Problem(*ends, IN_THE_WAY[name], steps=200))
        solvers = None, STARVED, BLIND
    elif name in PROBLEMS:
        case, solvers = known.OnGrid(PROBLEMS[name]()), (tdcfm.GridSolver(), STARVED, BLIND)
    elif isinstance(name, int):
        case, solvers = known.random_case(name), (None, STARVED, BLIND)
    elif isinstance(case := known.case(name), known.OnGrid):
        solvers = tdcfm.GridSolver(), STARVED, PLAIN
    else:
        solvers = None, STARVED, BLIND
    solutions = (tdcfm.solve(case.problem, solver) for solver in solvers)
    return case.problem.dim, [(case.distance(each), each.report()) for each in solutions]


def draw(points):
    figure = Figure(figsize=(5.6, 5.2), layout="constrained")
    axes, edge = figure.subplots(), [10 ** (k / 10) for k in range(-20, 26)]
    low, high = ([pick(v + s * 0.2, v * 2**s) for v in edge] for pick, s in ((min, -1), (max, 1)))
    axes.fill_between(edge, low, high, color="0.9", label="within 0.2 nats or a factor of two")
    for converged, marker, label in ((True, "o", "converged"), (False, "x", "not converged")):
        chosen = [(max(kl, 0.01), max(gap, 0.01)) for kl, gap, said in points if said == converged]
        axes.loglog(*zip(*chosen, strict=True), marker, label=label)
    axes.set(xlabel="true path KL, nats", ylabel="report.gap, nats")
    axes.set(xlim=(0.008, 300), ylim=(0.008, 300))
    axes.legend(loc="upper left")
    figure.savefig(IMAGES / "gap.png", dpi=90)


def main():
    header("Problem", "Solver", "True KL", "Gap", "Cost", "Converged")
    points, within, passed_wrongly = [], 0, 0
    names = [*PROBLEMS, *IN_THE_WAY, *known.CASES, *range(RANDOM)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, (dim, results) in zip(names, pool.map(trial, names), strict=True):
            for kind, (kl, report) in zip(("good", "starved", "wrong"), results, strict=True):
                factor = 2 if dim <= 16 else 3
                within += abs(report.gap - kl) <= 0.2 or kl / factor <= report.gap <= kl * factor
                passed_wrongly += report.converged and kl > max(1, 0.1 * report.total_cost)
                points.append((kl, report.gap, report.converged))
                figures = (f"{v:.3g}" for v in (kl, report.gap, report.total_cost))
                label = name if isinstance(name, str) else f"Random {name}, {dim}-D"
                row(label, kind, *figures, report.converged)
    print(f"\n{within} of {len(points)} within bounds; {passed_wrongly} wrongly called converged")
    draw(points)


if __name__ == "__main__":
    main()
