"""All still pictures of a solution, as files."""

import io
import re
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from tdcfm.plot.agents import Crowds, Solved, affordable, finest, path_times, sample, solutions_of
from tdcfm.plot.crowd import PATHS, both_ways, draw_paths, final, setup
from tdcfm.plot.curves import speed, training
from tdcfm.plot.fields import density, instants, value, velocity
from tdcfm.plot.panels import printable
from tdcfm.solution import Paths
from tdcfm.storage import write_atomically


def save_all(solution: Solved, folder: str | PathLike[str]) -> list[Path]:
    """Write each picture to `folder` as a PNG named after its function, replacing any there.

    One that shows a single group of a game adds its number and name, as in `value-1-east.png`.
    """
    written = []
    for name, draw in pictures(solution).items():
        with pyplot.ioff():
            figure = draw()
        written.append(write_png(figure, Path(folder) / f"{name}.png"))
    return written


def pictures(solution: Solved) -> dict[str, Callable[[], Figure]]:
    """What draws each picture, by the name of its file."""
    n, (few, many) = affordable(solution, 2000), (instants(finest(solution), k) for k in (6, 11))
    times = np.union1d(path_times(solution, n), few + many)
    crowds = sample(solution, n, 0, times)  # one run serves every picture

    def at(chosen: list[float]) -> Crowds:
        rows = np.searchsorted(times, chosen).tolist()
        return {name: Paths(each.t[rows], each.x[rows]) for name, each in crowds.items()}

    forward = {name: Paths(each.t, each.x[:, :PATHS]) for name, each in crowds.items()}
    drawn: dict[str, Callable[[], Figure]] = {
        "setup": lambda: setup(solution),
        "paths": lambda: draw_paths(solution, both_ways(solution, forward, 0, True)),
        "final": lambda: final(solution, at(few)),
        "density": lambda: density(solution, at(few)),
    }
    for number, (name, own) in enumerate(solutions_of(solution).items(), 1):
        tag = name and f"-{number}-" + re.sub(r"\W", "_", printable(name))
        drawn[f"training{tag}"] = partial(training, own)
        drawn[f"value{tag}"] = partial(value, own, at(few)[name])
        drawn[f"velocity{tag}"] = partial(velocity, own, at(many)[name])
        if own.problem.dynamics.positions:
            drawn["speed"] = partial(speed, solution, crowds)
    return drawn


def write_png(figure: Figure, file: Path) -> Path:
    """Close the figure and write it."""
    pyplot.close(figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, pil_kwargs={"compress_level": 2})
    write_atomically(file, png.getvalue())
    return file
