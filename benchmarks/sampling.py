"""`Solution.sample` beside `torchsde.sdeint` on the same drift: `python -m benchmarks.sampling`."""

import cProfile
import timeit

import torch
import torchsde

import tdcfm
from benchmarks.common import header, row
from tdcfm.solvers.fbsde.policy import NeuralPolicy


class Equation:
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, solution):
        self.solution = solution

    def f(self, t, x):
        return self.solution.drift(float(t), x)

    def g(self, t, x):
        return torch.ones_like(x)


def best(call):
    return min(timeit.repeat(call, number=1, repeat=5))


def shares(solution, starts):
    """What the profiler gives to the whole drift, and to the net with its inputs."""
    with cProfile.Profile() as profile:
        for _ in range(3):
            solution.sample(starts)
    spent = {entry.code: entry.totaltime for entry in profile.getstats()}
    whole = spent[tdcfm.Solution.sample.__code__]
    return [spent[part.__code__] / whole for part in (NeuralPolicy.drift, NeuralPolicy._evaluate)]


def compare(solution, n):
    starts, clock = solution.problem.source.sample(n).float(), solution.clock
    times = torch.tensor(clock.times)
    ours = best(lambda: solution.sample(starts))
    theirs = best(
        lambda: torchsde.sdeint(Equation(solution), starts, times, method="euler", dt=clock.dt)
    )
    parts = (f"{share:.0%}" for share in shares(solution, starts))
    row(f"{n:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", *parts)


def main():
    solution = tdcfm.solve(tdcfm.presets.vneck())
    header("Agents", "`sample`, s", "`sdeint`, s", "Speed-up", "Drift's share", "Net's share")
    for n in (100, 2000, 20_000):
        compare(solution, n)


if __name__ == "__main__":
    main()
