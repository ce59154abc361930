"""A CUDA device beside two processor cores: `python -m benchmarks.gpu`."""

import sys
import time

import torch

import tdcfm
from benchmarks import known
from benchmarks.common import afresh, header, row


def seconds(job, device):
    began = time.perf_counter()
    job(device)
    torch.cuda.synchronize()
    return time.perf_counter() - began


def solving(make):
    return lambda device: tdcfm.solve(make(), tdcfm.FBSDESolver(device=device))


def main():
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    torch.set_num_threads(2)
    clusters = known.case("Clusters, 64-D").problem
    solved = {device: solving(tdcfm.presets.vneck)(device) for device in ("cpu", "cuda")}
    jobs = {
        "Clusters, 64-D": solving(lambda: afresh(clusters)),
        "Opinions, 1000-D": solving(lambda: tdcfm.presets.opinion(1000)),
        "A million agents": lambda device: solved[device].sample(10**6, seed=0, times=[1.0]),
    }
    header("Job", "Two cores, s", f"{torch.cuda.get_device_name()}, s", "Speed-up")
    for name, job in jobs.items():
        slow, fast = (seconds(job, device) for device in ("cpu", "cuda"))
        row(name, f"{slow:.1f}", f"{fast:.1f}", f"{slow / fast:.1f}")


if __name__ == "__main__":
    main()
