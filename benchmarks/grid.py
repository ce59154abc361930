"""The grid solver on the planar presets: `python -m benchmarks.grid`."""

import argparse
import time

import tdcfm
from tdcfm import presets

PROBLEMS = {
    "gmm": presets.gmm,
    "vneck": presets.vneck,
    "vneck-entropy": lambda: presets.vneck(entropy=3),
    "plaza": presets.plaza,
    "stunnel": presets.stunnel,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    parser.add_argument("--agents", type=int, default=20_000)
    options = parser.parse_args()
    print("| Problem | Solve (s) | Spacing | Path KL | Enter a wall | Flow's sliced W1 |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in options.problems:
        problem, began = PROBLEMS[name](), time.perf_counter()
        solution = tdcfm.solve(problem, tdcfm.GridSolver())
        seconds = time.perf_counter() - began
        found = tdcfm.distance_from_exact(solution, solution, n=options.agents)
        print(
            f"| {name} | {seconds:.1f} | {solution.diagnostics['spacing']:.3f} "
            f"| {found.kl:.2f} ± {found.kl_error:.2f} | {found.hit_share:.1%} "
            f"| {found.flow_sliced_w1:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
