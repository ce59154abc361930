"""Hard shapes and strong drifts, beside torchcfm: `python -m benchmarks.shapes`."""

import argparse
import time

import torch

import tdcfm
from benchmarks import known, yardstick
from benchmarks.common import afresh, header, row, span, timed_solve


def ours(names, seeds):
    header("Problem", "Path KL", "Gap reported", "Converged", "Seconds", "Over bridge matching")
    for name in names:
        case, runs, theirs = known.case(name), [], yardstick.bridge_matching()
        for seed in seeds:
            solution, seconds = timed_solve(afresh(case.problem), seed=seed)
            report = solution.report()
            runs.append((case.distance(solution), report.gap, report.converged, seconds))
        kl, gap, converged, seconds = zip(*runs, strict=True)
        shares = [each / theirs for each in seconds]
        figures = span(kl, ".3f"), span(gap, ".2f"), f"{sum(converged)} of {len(seeds)}"
        row(name, *figures, span(seconds, ".0f"), span(shares, ".2f"))


def beside_torchcfm(names):
    """On one thread, by processor time. torchcfm has no base drift, so it gets no crossings."""
    torch.set_num_threads(1)
    header("Problem", "Seconds", "Our KL", "Its KL by then", "Its full schedule, s", "Its KL then")
    for name in names:
        if not isinstance(case := known.case(name), known.Planted):
            continue
        began = time.process_time()
        solution = tdcfm.solve(case.problem)
        seconds, early = time.process_time() - began, None
        for spent, drift in yardstick.bridge_matching_on(case.problem):
            if early is None and spent >= seconds:
                early = case.kl(drift)
        figures = f"{case.distance(solution):.3f}", f"{early:.3g}", f"{spent:.0f}"
        row(name, f"{seconds:.0f}", *figures, f"{case.kl(drift):.3g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(known.CASES), default=known.CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--torchcfm", action="store_true", help="train torchcfm on them too")
    options = parser.parse_args()
    if options.torchcfm:
        beside_torchcfm(options.problems)
    else:
        ours(options.problems, options.seeds)


if __name__ == "__main__":
    main()
