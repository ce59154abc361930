"""The speed-up from a second process: `python -m benchmarks.distributed`."""

import os
import subprocess
import sys

import tdcfm
from benchmarks.common import exact_solution, header, row, timed_solve

SOLVERS = {
    "gmm": tdcfm.FBSDESolver(),
    "gmm, large": tdcfm.FBSDESolver(pairs=100_000, batch=8192),
}


def work(name, threads):
    problem = tdcfm.presets.gmm()
    solution, seconds = timed_solve(problem, SOLVERS[name])
    if os.environ["RANK"] == "0":
        kl = tdcfm.distance_from_exact(solution, exact_solution(problem)).kl
        row(name, os.environ["WORLD_SIZE"], threads, f"{seconds:.1f}", f"{kl:.2f}")


def main():
    header("Problem", "Processes", "Threads in each", "Seconds", "Path KL")
    for name in SOLVERS:
        for processes, threads in ((1, 1), (1, 2), (2, 1)):
            launch = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
            launch += [
                "--rdzv-backend=c10d",
                "--rdzv-endpoint=127.0.0.1:0",
                "--local-addr=127.0.0.1",
            ]
            command = [sys.executable, *launch, "-m", "benchmarks.distributed", name]
            counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
            subprocess.run(command, env=os.environ | counts, check=True)


if __name__ == "__main__":
    if "RANK" in os.environ:
        work(sys.argv[1], os.environ["OMP_NUM_THREADS"])
    else:
        main()
