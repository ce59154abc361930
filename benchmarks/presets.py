"""The neural solver's defaults on the planar presets: `python -m benchmarks.presets`."""

import argparse

import torch

import tdcfm
from benchmarks import yardstick
from benchmarks.common import (
    PROBLEMS,
    exact_solution,
    header,
    row,
    span,
    spread_and_share_error,
    timed_solve,
)

AGENTS = 20_000
COLUMNS = {
    "Seconds": ".1f",
    "Over bridge matching": ".3f",
    "Over flow matching": ".2f",
    "Path KL": ".2f",
    "Enter a wall": ".1%",
    "Backward KL": ".2f",
    "Backward, enter a wall": ".1%",
    "Spread": ".2f",
    "Share error": ".2f",
    "Log-density error": ".2f",
    "Flow's sliced W1": ".3f",
}


def measure(problem, exact, seed):
    bridge_matching, flow_matching = yardstick.bridge_matching(), yardstick.flow_matching()
    solution, seconds = timed_solve(problem, tdcfm.FBSDESolver(), seed)
    forward = tdcfm.distance_from_exact(solution, exact, n=AGENTS)
    backward = tdcfm.distance_from_exact(solution.reversed(), exact, n=AGENTS)
    ends = solution.sample(AGENTS, seed=0, times=[problem.horizon]).x[0]
    return (
        seconds,
        seconds / bridge_matching,
        seconds / flow_matching,
        forward.kl,
        forward.hit_share,
        backward.kl,
        backward.hit_share,
        *spread_and_share_error(ends, problem.target),
        forward.log_density_error,
        forward.flow_sliced_w1,
    )


def opinions(seeds):
    problem, alone, steered, seconds = tdcfm.presets.opinion(2), [], [], []
    for seed in seeds:
        solution, took = timed_solve(problem, seed=seed)
        ends = solution.sample(AGENTS, seed=0, times=[problem.horizon]).x[0]
        steered += torch.linalg.eigvalsh(ends.T.cov()).tolist()
        alone += torch.linalg.eigvalsh(problem.left_alone(seed=seed).T.cov()).tolist()
        seconds.append(took)
    print(
        f"\nopinion(2): {span(seconds, '.0f')} s. Eigenvalues of the final covariance: "
        f"{span(alone, '.2f')} when left alone, {span(steered, '.2f')} under control."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", default=[*PROBLEMS, "opinion"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    header("Problem", *COLUMNS)
    for name in options.problems:
        if name == "opinion":
            opinions(options.seeds)
            continue
        problem = PROBLEMS[name]()
        exact = exact_solution(problem)
        runs = [measure(problem, exact, seed) for seed in options.seeds]
        row(name, *map(span, zip(*runs, strict=True), COLUMNS.values(), strict=True))


if __name__ == "__main__":
    main()
