"""From 5 to 1,000 dimensions, and real data: `python -m benchmarks.dimensions --data FOLDER`."""

import argparse
import math
import resource
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.distributions import Normal

import tdcfm
from benchmarks import yardstick
from benchmarks.common import exact_solution, header, row, spread_and_share_error, timed_solve
from tdcfm.geometry import SignedDistance
from tdcfm.interactions import Obstacle
from tdcfm.metrics import energy_distance
from tdcfm.sde import Brownian

AGENTS, HELD_OUT = 20_000, 1500


def bridge_covariance(first, last):
    """Cov(X0, X1) of the bridge between Gaussians of these variances, for sigma = T = 1."""
    return (math.sqrt(1 + 4 * first * last) - 1) / 2


def gaussians(dim, seed):
    problem = tdcfm.Problem(tdcfm.gaussian([-0.1] * dim), tdcfm.gaussian([0.1] * dim))
    solution, seconds = timed_solve(problem, seed=seed)
    x = solution.sample(50_000, seed=0, times=[0, 1]).x
    start, end = x - x.mean(1, keepdim=True)
    variance, covariance = end.square().mean(), (start * end).mean()
    exact = bridge_covariance(1, 1)
    return seconds, f"variance {variance:.3f} (1), covariance {covariance:.3f} ({exact:.3f})"


def lifted(dim, seed):
    """`gmm` in a tilted plane; every other axis goes from N(0, 1) to N(1, 1/2)."""
    plane = tdcfm.presets.gmm()
    (wall,) = plane.walls
    turn = torch.linalg.qr(torch.randn(dim, dim, generator=torch.Generator().manual_seed(dim))).Q
    scale = turn.double() * torch.tensor([1, 1] + [0.5**0.5] * (dim - 2))
    centres = (torch.cat([mode.mean, torch.ones(dim - 2)]) for mode in plane.target.parts)
    ring = [tdcfm.gaussian(turn.double() @ c, covariance=scale @ scale.T) for c in centres]
    shape = SignedDistance(lambda x: wall.shape.distance(x @ turn[:, :2].to(x)))
    ends = tdcfm.gaussian([0] * dim), tdcfm.mixture(ring)
    solution, seconds = timed_solve(
        tdcfm.Problem(*ends, Obstacle(shape, wall.weight), steps=plane.steps), seed=seed
    )
    ratio, hits, dt = torch.zeros(AGENTS), torch.zeros(AGENTS), solution.clock.dt

    def observe(k, x, drift, later):
        ratio.add_((drift * (later - x - drift * dt / 2)).sum(1))
        hits.add_(shape.distance(later) < 0)

    first, last = solution.sample(AGENTS, seed=0, times=[0, 1], observe=observe).x @ turn
    # The exact paths are those of the plane, times a Gaussian bridge along each other axis.
    exact, slope = exact_solution(plane), bridge_covariance(1, 0.5)
    ratio -= exact.value(1.0, last[:, :2]) - exact.value(0.0, first[:, :2])
    bridged = Normal(1 + slope * first[:, 2:], math.sqrt(0.5 - slope**2))
    ratio -= (bridged.log_prob(last[:, 2:]) - Normal(first[:, 2:], 1).log_prob(last[:, 2:])).sum(1)
    spread, share = spread_and_share_error(last[:, :2], plane.target)
    return seconds, (
        f"path KL {(ratio + hits * wall.weight * dt).mean():.2f}, "
        f"{(hits > 0).float().mean():.1%} enter a wall, spread {spread:.2f}, "
        f"share error {share:.2f}"
    )


def cells(folder, seed):
    rng = np.random.default_rng(0)
    days = (np.load(folder / f"full_cite_pcas_50_day_{day}.npy") for day in (2, 3, 4))
    second, third, fourth = map(rng.permutation, days)
    problem = tdcfm.Problem(second[HELD_OUT:], fourth[HELD_OUT:], dynamics=Brownian(2.04))
    solution, seconds = timed_solve(problem, seed=seed)
    findings = []
    for name, rows in (("seen", slice(HELD_OUT, None)), ("held out", slice(HELD_OUT))):
        middle, end = solution.sample(second[rows], seed=0, times=[0.5, 1]).x
        gaps = energy_distance(middle, third).value, energy_distance(end, fourth[rows]).value
        findings.append(f"{name}: {gaps[0]:.2f} from day 3, {gaps[1]:.3f} from day 4")
    return seconds, "; ".join([*findings, verdict(solution)])


def opinions(dim, seed):
    problem = tdcfm.presets.opinion(dim)
    solution, seconds = timed_solve(problem, seed=seed)
    ends = solution.sample(2500, seed=0, times=[problem.horizon]).x[0]
    top, exact = (torch.linalg.eigvalsh(x.T.cov())[-1] for x in (ends, problem.target.sample(2500)))
    moments = f"variance {ends.var(0).mean():.2f} (3), top eigenvalue {top:.2f} ({exact:.2f})"
    return seconds, f"{moments}; {verdict(solution)}"


def verdict(solution):
    report = solution.report()
    said = "converged" if report.converged else "not converged"
    return f"{said}, with a gap of {report.gap:.1f} at a cost of {report.total_cost:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds the single-cell data")
    parser.add_argument("--only", default="", help="run only the cases with this in their name")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = {f"Gaussians, {dim}-D": partial(gaussians, dim) for dim in (5, 20, 50)}
    cases |= {f"Lifted gmm, {dim}-D": partial(lifted, dim) for dim in (10, 50)}
    if options.data:
        cases["Single cells, 50-D"] = partial(cells, options.data)
    else:
        print("Single cells: skipped. Give --data FOLDER, with full_cite_pcas_50_day_{2,3,4}.npy.")
    cases["Opinions, 1000-D"] = partial(opinions, 1000)
    header("Case", "Seconds", "Over bridge matching", "Result (exact value)")
    for name, case in cases.items():
        if options.only in name:
            seconds, finding = case(options.seed)
            row(name, f"{seconds:.0f}", f"{seconds / yardstick.bridge_matching():.2f}", finding)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    main()
