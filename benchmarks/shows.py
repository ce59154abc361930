"""Drone shows from the ground, round a balloon, through a sphere and a screen, to a landing.

python -m benchmarks.shows [DRONES ...]
"""

import argparse
import tempfile
import time

import numpy as np
import torch

import tdcfm
from benchmarks.common import header, row
from tdcfm.geometry import Disc
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian

LIMITS = {"max_speed": 3.0, "max_acceleration": 2.0, "downwash": 2.5, "floor": 0.0}


def show(drones):
    """The pad and the problem. Sizes grow with the number of drones, so that spacings stay."""
    side, size = int(np.ceil(drones**0.5)), (drones / 64) ** 0.5
    across, along = np.argwhere(np.ones((side, side)))[:drones].T - (side - 1) / 2
    height, turn = np.linspace(-0.99, 0.99, drones), np.arange(drones) * np.pi * (3 - 5**0.5)
    width = np.sqrt(1 - height**2)
    pad = 0.5 * np.c_[across, along, np.zeros(drones)]
    sphere = 2 * size * np.c_[width * np.cos(turn), width * np.sin(turn), height + 3]
    screen = np.c_[0.7 * across, np.zeros(drones), 0.7 * along + 6.2 * size]
    balloon, leg = Obstacle(Disc([0, 0, 2.1 * size], size)), round(9 * size**0.5)
    cues = {leg: sphere, 2 * leg: screen}
    return pad, tdcfm.Problem(pad, pad, balloon, Brownian(0.15), 3 * leg, waypoints=cues)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drones", type=int, nargs="*", default=[64, 1000])
    torch.set_num_threads(1)  # so that CPU seconds count no idle threads
    figures = "Horizon, s", "Makespan, s", "Closest, m", "Speed, m/s", "Acceleration, m/s²"
    header("Drones", *figures, "Solve, s", "Plan, s", "Export, s", "Plan from the problem, s")
    for drones in parser.parse_args().drones:
        pad, problem = show(drones)
        clock = [time.process_time()]
        solution = tdcfm.solve(problem)
        clock.append(time.process_time())
        paths = tdcfm.plan_swarm(solution, pad, 0.12, **LIMITS)
        clock.append(time.process_time())
        with tempfile.TemporaryDirectory() as folder:
            paths.to_crazyswarm(folder)
        clock.append(time.process_time())
        tdcfm.plan_swarm(problem, pad, 0.12, **LIMITS)
        clock.append(time.process_time())
        found = paths.summary
        peaks = found.closest_approach, found.peak_speed, found.peak_acceleration
        cells = [f"{peak:.3f}" for peak in peaks] + [f"{part:.1f}" for part in np.diff(clock)]
        row(drones, f"{problem.horizon:g}", f"{found.makespan:.1f}", *cells)


if __name__ == "__main__":
    main()
