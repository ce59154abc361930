"""The speed-up from a second process: `python -m benchmarks.distributed`."""

import os
import subprocess
import sys

import tdcfm
from benchmarks.common import PROBLEMS, exact_solution, header, row, timed_solve


def work(name, threads):
    problem = PROBLEMS[name]()
    solution, seconds = timed_solve(problem)
    if os.environ["RANK"] == "0":
        kl = tdcfm.distance_from_exact(solution, exact_solution(problem)).kl
        row(name, os.environ["WORLD_SIZE"], threads, f"{seconds:.1f}", f"{kl:.2f}")


def main():
    header("Problem", "Processes", "Threads in each", "Seconds", "Path KL")
    for name in ("gmm", "plaza"):
        for processes, threads in ((1, 1), (1, 2), (2, 1)):
            launch = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
            launch += [
                "--rdzv-backend=c10d",
                "--rdzv-endpoint=127.0.0.1:0",
                "--local-addr=127.0.0.1",
            ]
            command = [sys.executable, *launch, "-m", "benchmarks.distributed", name]
            subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}, check=True)


if __name__ == "__main__":
    if "RANK" in os.environ:
        work(sys.argv[1], os.environ["OMP_NUM_THREADS"])
    else:
        main()
