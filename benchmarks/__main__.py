"""Measures every figure in the manual, one benchmark after another, and redraws its charts."""

import argparse
import subprocess
import sys

ON_THEIR_OWN = (
    "presets",
    "shapes",
    "shapes --torchcfm",
    "crowds",
    "gap",
    "tradeoff",
    "ablation",
    "cushion",
    "grid",
    "sampling",
    "distributed",
    "calls",
    "shows",
    "divergence",
)
WITH_DATA = ("dimensions", "kinds", "maps", "maps --solver neural", "swarm", "fleets")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of maps and single-cell data")
    data = parser.parse_args().data
    failed = []
    for line in (*ON_THEIR_OWN, *WITH_DATA):
        words = f"benchmarks.{line}".split() + (
            ["--data", data] if data and line in WITH_DATA else []
        )
        print(f"\n## python -m {' '.join(words)}", flush=True)
        if subprocess.run([sys.executable, "-m", *words]).returncode:
            failed.append(line)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
