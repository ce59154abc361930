"""All still pictures of a solution, as files."""

import io
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from tdcfm.plot.crowd import PATHS, backward_paths, draw_paths, final, setup
from tdcfm.plot.curves import training
from tdcfm.plot.fields import density, instants, value, velocity
from tdcfm.plot.view import affordable, path_times, sample
from tdcfm.solution import Paths, Solution
from tdcfm.storage import write_atomically


def save_all(solution: Solution, folder: str | PathLike[str]) -> list[Path]:
    """Write each picture to `folder` as a PNG named after its function, replacing any there."""
    n, few, many = affordable(solution, 2000), instants(solution, 6), instants(solution, 11)
    times = np.union1d(path_times(solution, n), few + many)
    crowd = sample(solution, n, 0, times)  # one run serves every picture

    def at(chosen: list[float]) -> Paths:
        rows = np.searchsorted(times, chosen)
        return Paths(crowd.t[rows], crowd.x[rows])

    both_ways = {
        "forward": Paths(crowd.t, crowd.x[:, :PATHS]),
        "backward": backward_paths(solution, PATHS, 0),
    }
    pictures = {
        "setup": lambda: setup(solution),
        "paths": lambda: draw_paths(solution.problem, both_ways),
        "training": lambda: training(solution),
        "final": lambda: final(solution, at(few)),
        "density": lambda: density(solution, at(few)),
        "value": lambda: value(solution, at(few)),
        "velocity": lambda: velocity(solution, at(many)),
    }
    written = []
    for name, draw in pictures.items():
        with pyplot.ioff():
            figure = draw()
        written.append(write_png(figure, Path(folder) / f"{name}.png"))
    return written


def write_png(figure: Figure, file: Path) -> Path:
    """Close the figure and write it."""
    pyplot.close(figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, pil_kwargs={"compress_level": 2})
    write_atomically(file, png.getvalue())
    return file
