"""Momentum, free ends, games and snapshots: `python -m benchmarks.kinds --data FOLDER`.

A case makes a problem, and a function that gives a solution's figures by their names.
"""

import argparse
import math
from functools import cache, partial
from pathlib import Path

import numpy as np
import ot
import torch

import tdcfm
from benchmarks import linear, yardstick
from benchmarks.common import exact_solution, header, row, span, timed_solve
from tdcfm import Game, Problem, Relaxed, gaussian
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Congestion, Entropy, Obstacle, Pairwise, StateCost
from tdcfm.metrics import sliced_wasserstein
from tdcfm.sde import Brownian, SecondOrder

AGENTS = 20_000


def planted(make):
    problem, steered = make()
    return problem, lambda solution: {"path KL {}": steered.distance(solution)}


def arrival(solution, ends):
    """The worst axis's error in the mean, in the target's deviations, and in the spread."""
    target = solution.problem.target
    mean = ((ends.mean(0) - target.mean) / target.scale).abs().max()
    return float(mean), float((ends.std(0) / target.scale - 1).abs().max())


def round_a_disc():
    ends = (gaussian([x, 0, 0, 0], [0.3, 0.3, 0.15, 0.15]) for x in (-3, 3))
    problem = Problem(*ends, Obstacle(Disc([0, 0], 1)), SecondOrder(2, 0.7), horizon=4.0)

    def figures(solution):
        touched = torch.zeros(AGENTS, dtype=torch.bool)

        def observe(k, x, drift, later):
            x, step = x[:, :2], (later - x)[:, :2]
            along = (-(x * step).sum(1) / step.square().sum(1)).nan_to_num().clamp(0, 1)
            touched.logical_or_((x + along[:, None] * step).norm(dim=1) < 1)

        (ends,) = solution.sample(AGENTS, seed=0, times=[4], observe=observe).x
        names = "{}% touch", "means off by {} deviations", "spreads by {}"
        values = 100 * float(touched.double().mean()), *arrival(solution, ends)
        return dict(zip(names, values, strict=True))

    return problem, figures


def mean_error(solution, means):
    """The worst miss of the `means` at their times, in percent of the way from first to last."""
    exact = torch.stack(list(means.values()))
    found = solution.sample(AGENTS, seed=0, times=list(means)).x.mean(1)
    return 100 * float((found - exact).norm(dim=1).max() / (exact[-1] - exact[0]).norm())


def relaxed():
    """The mean m minimises |m|² / 2 + weight |m − goal|² / 2 std²."""
    goal, std, weight = torch.tensor([4.0, 2.0]), 0.8, 2.0
    problem = Problem(gaussian([0, 0], 0.5), Relaxed(gaussian(goal, std), weight))
    means = {t: t * goal * weight / (weight + std**2) for t in (0, 0.5, 1)}
    return problem, lambda solution: {"means off by {}%": mean_error(solution, means)}


def attraction():
    """Each mean obeys m'' = 2 weight (m − the other's), so their gap bends as a cosh."""
    weights, rate = {"upper": 3.0, "lower": 1.0}, math.sqrt(2 * (3 + 1))

    def group(name, other, y):
        pull = weights[name] * Pairwise(lambda gap: gap.square().sum(-1), of=other)
        return Problem(gaussian([-2, y], 0.5), gaussian([2, y], 0.5), pull)

    def mean(name, y, t):
        closed = 1 - math.cosh(rate * (t - 0.5)) / math.cosh(rate / 2)
        return torch.tensor([4 * t - 2, y - 2 * y * closed * weights[name] / sum(weights.values())])

    def figures(found):
        errors = [
            mean_error(found[name], {t: mean(name, y, t) for t in (0, 0.25, 0.5, 0.75, 1)})
            for name, y in (("upper", 2), ("lower", -2))
        ]
        return {"means off by {}%": max(errors)}

    return Game(
        {"upper": group("upper", "lower", 2), "lower": group("lower", "upper", -2)}
    ), figures


@cache
def corridor():
    """The crowds start a little apart, so that both solvers find the same one of two equilibria."""

    def crowd(x, y, other):
        costs = Obstacle(~Box([-5, -1.5], [5, 1.5])) + 8 * Congestion(0.5, of=other)
        return Problem(gaussian([-x, y], 0.3), gaussian([x, y], 0.3), costs, Brownian(0.7), 2, 200)

    game = Game({"east": crowd(3, -0.2, "west"), "west": crowd(-3, 0.2, "east")})
    exact = exact_solution(game)

    def figures(found):
        kl = [tdcfm.distance_from_exact(found[name], exact[name], n=8000).kl for name in game]
        ends = [arrival(s, s.sample(AGENTS, seed=0, times=[2]).x[0]) for s in found.values()]
        return {"worse path KL {}": max(kl), "means off by {} deviations": max(ends)[0]}

    return game, figures


def mfgnet_crowd(dim):
    """Ruthotto et al. (2020). Every cost is a sum over the plane and the other axes."""
    hill, rest = gaussian([0, 0], [1, 0.5**0.5]), [0] * (dim - 2)
    costs = StateCost(lambda t, x: 50 * hill.log_prob(x[:, :2]).exp()) + 0.01 * Entropy()
    source, target = (gaussian([0, y, *rest], 0.3**0.5) for y in (3, -3))
    return Problem(source, Relaxed(target, 5), costs)


@cache
def mfgnet_plane():
    return exact_solution(mfgnet_crowd(2))


def mfgnet(dim):
    def figures(solution):
        exact = mfgnet_plane()
        ours, grid = (
            each.sample(8000, seed=seed, times=[0.25, 0.5, 0.75, 1]).x[..., :2]
            for seed, each in enumerate((solution, exact))
        )
        distances = [each.value for each in map(sliced_wasserstein, ours, grid, strict=True)]
        kl = {"path KL {}": tdcfm.distance_from_exact(solution, exact).kl} if dim == 2 else {}
        return kl | {"sliced W₁ in the plane {}": max(distances)}

    return mfgnet_crowd(dim), figures


def left_out(snapshots, time):
    problem = tdcfm.from_snapshots({t: x for t, x in snapshots.items() if t != time})

    def figures(solution):
        unseen = snapshots[time]
        x = solution.sample(len(unseen), seed=0, times=[time - min(snapshots)]).x[0]
        gaps = ot.dist(x[:, : unseen.shape[1]].double().numpy(), unseen, "euclidean")
        return {"W₁ {}": float(ot.emd2([], [], gaps, numItermax=10**7))}

    return problem, figures


def read_snapshots(folder):
    """From `data.npy` (n, d) and `sample_labels.npy` (n,), in the folder or below it."""
    labels = min(folder.rglob("sample_labels.npy"), default=None) if folder else None
    if labels is None:
        print("Snapshots: skipped. Give --data FOLDER, with data.npy and sample_labels.npy.")
        return {}
    times, points = np.load(labels), np.load(labels.with_name("data.npy")).astype(float)
    return {float(t): points[times == t] for t in np.unique(times)}


CASES = {
    "Turning flow": partial(planted, linear.turning_flow),
    "Rest to rest": partial(planted, linear.rest_to_rest),
    "Formations": partial(planted, linear.formations),
    "25 modes": partial(planted, linear.many_modes),
    "Round a disc": round_a_disc,
    "Relaxed target": relaxed,
    "Attraction": attraction,
    "Corridor": corridor,
    **{f"MFGnet, {dim}-D": partial(mfgnet, dim) for dim in (2, 10, 100)},
}


def measure(name, case, seeds):
    runs, theirs = [], yardstick.bridge_matching()
    for seed in seeds:
        torch.manual_seed(0)
        problem, figures = case()  # afresh, since samples remember the density fitted to them
        solution, seconds = timed_solve(problem, tdcfm.FBSDESolver(), seed)
        report = solution.report()
        runs.append((figures(solution), report.gap, report.converged, seconds))
    found, gaps, converged, seconds = zip(*runs, strict=True)
    result = ", ".join(text.format(span([run[text] for run in found], ".3f")) for text in found[0])
    verdict = span([math.nan if gap is None else gap for gap in gaps], ".2f")
    times = span(seconds, ".0f"), span([each / theirs for each in seconds], ".2f")
    row(name, result, verdict, f"{sum(converged)} of {len(seeds)}", *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*CASES, "Snapshots"]
    parser.add_argument("--problems", nargs="+", choices=names, default=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--data", type=Path, help="the folder that holds the snapshots")
    options = parser.parse_args()
    cases = {name: CASES[name] for name in options.problems if name in CASES}
    if "Snapshots" in options.problems:
        snapshots = read_snapshots(options.data)
        for time in list(snapshots)[1:-1]:
            cases[f"Snapshot {time:g} left out"] = partial(left_out, snapshots, time)
    header("Problem", "Result", "Gap reported", "Converged", "Seconds", "Over bridge matching")
    for name, case in cases.items():
        measure(name, case, options.seeds)


if __name__ == "__main__":
    main()
