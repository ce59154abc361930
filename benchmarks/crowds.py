"""Crowds of hard shapes, and crowds that pull hard on themselves: `python -m benchmarks.crowds`."""

import argparse
from dataclasses import replace

import tdcfm
from benchmarks import known
from benchmarks.common import afresh, exact_solution, header, row, span
from tdcfm import presets
from tdcfm.interactions import Congestion, Entropy


def adding(problem, cost):
    return replace(problem, interaction=(problem.interaction or 0) + cost)


CASES = {
    "25 modes, with `Entropy()`": lambda: adding(known.case("25 modes").problem, Entropy()),
    "Coil, with `Entropy()`": lambda: adding(known.case("Coil").problem, Entropy()),
    "vneck, entropy 30": lambda: presets.vneck(entropy=30),
    "plaza, congestion 150": lambda: adding(presets.plaza(), 135 * Congestion()),
    "stunnel, congestion 5": lambda: adding(presets.stunnel(), 4.5 * Congestion()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    header("Problem", "Path KL", "Gap reported", "Converged")
    for name in options.problems:
        exact, runs = exact_solution(problem := CASES[name]()), []
        for seed in options.seeds:
            solution = tdcfm.solve(afresh(problem), tdcfm.FBSDESolver(), seed=seed)
            report, found = solution.report(), tdcfm.distance_from_exact(solution, exact, n=8000)
            runs.append((found.kl, report.gap, report.converged))
        kl, gap, converged = zip(*runs, strict=True)
        row(name, span(kl, ".2f"), span(gap, ".2f"), f"{sum(converged)} of {len(runs)}")


if __name__ == "__main__":
    main()
