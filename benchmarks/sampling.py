"""`Solution.sample` beside `torchsde.sdeint` on the same drift: `python -m benchmarks.sampling`."""

import timeit

import torch
import torchsde

import tdcfm
from benchmarks.common import header, row


class Equation:
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, solution):
        self.solution = solution

    def f(self, t, x):
        return self.solution.drift(float(t), x)

    def g(self, t, x):
        return torch.ones_like(x)


def best(call):
    return min(timeit.repeat(call, number=1, repeat=3))


def compare(solution, n):
    starts, clock = solution.problem.source.sample(n).float(), solution.clock
    times, paths = torch.tensor(clock.times), solution.sample(starts, seed=0).x
    ours = best(lambda: solution.sample(starts))
    theirs = best(
        lambda: torchsde.sdeint(Equation(solution), starts, times, method="euler", dt=clock.dt)
    )
    drift = best(
        lambda: [solution.drift(t, x) for t, x in zip(clock.times[:-1], paths, strict=False)]
    )
    row(f"{n:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", f"{drift / ours:.0%}")


def main():
    solution = tdcfm.solve(tdcfm.presets.vneck())
    header("Agents", "`sample`, s", "`sdeint`, s", "Speed-up", "The drift's share of `sample`")
    for n in (100, 2000, 20_000):
        compare(solution, n)


if __name__ == "__main__":
    main()
