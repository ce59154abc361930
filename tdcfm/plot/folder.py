"""All still pictures of a solution, as files."""

import io
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from matplotlib import pyplot
from matplotlib.figure import Figure

from tdcfm.plot.crowd import final, paths, setup
from tdcfm.plot.curves import training
from tdcfm.plot.fields import density, snapshots, value, velocity
from tdcfm.plot.view import affordable
from tdcfm.solution import Paths, Solution
from tdcfm.storage import write_atomically


def save_all(solution: Solution, folder: str | PathLike[str]) -> list[Path]:
    """Write each picture to `folder` as a PNG named after its function, replacing any there."""
    crowd = snapshots(solution, 11, affordable(solution, 6000), seed=0)
    rows = [*range(0, len(crowd.t) - 1, 2), -1]
    few = Paths(crowd.t[rows], crowd.x[rows])
    pictures: dict[Callable[..., Figure], list[Paths]] = {setup: [], paths: [], training: []}
    pictures |= {final: [few], density: [few], value: [few], velocity: [crowd]}
    written = []
    for draw, agents in pictures.items():
        with pyplot.ioff():
            figure = draw(solution, *agents)
        pyplot.close(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=110, pil_kwargs={"compress_level": 3})
        written.append(Path(folder) / f"{draw.__name__}.png")
        write_atomically(written[-1], png.getvalue())
    return written
