"""The grid solver on the planar presets: `python -m benchmarks.grid`."""

import tdcfm
from benchmarks.common import PROBLEMS, header, row, timed_solve


def main():
    header("Problem", "Seconds", "Spacing", "Path KL", "Enter a wall", "Flow's sliced W1")
    for name, make in PROBLEMS.items():
        solution, seconds = timed_solve(make(), tdcfm.GridSolver())
        found, spacing = (
            tdcfm.distance_from_exact(solution, solution),
            solution.diagnostics["spacing"],
        )
        quality = f"{found.kl:.2f}", f"{found.hit_share:.1%}", f"{found.flow_sliced_w1:.3f}"
        row(name, f"{seconds:.1f}", f"{spacing:.3f}", *quality)


if __name__ == "__main__":
    main()
