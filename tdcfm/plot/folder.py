"""All still pictures of a solution, as files."""

import io
from os import PathLike
from pathlib import Path

from matplotlib import pyplot

from tdcfm.plot.crowd import final, paths, setup
from tdcfm.plot.curves import training
from tdcfm.plot.fields import density, value, velocity
from tdcfm.solution import Solution
from tdcfm.storage import write_atomically

PICTURES = (setup, paths, final, training, density, value, velocity)


def save_all(solution: Solution, folder: str | PathLike[str]) -> list[Path]:
    """Write each picture to `folder` as a PNG named after its function, replacing any there."""
    written = []
    for draw in PICTURES:
        with pyplot.ioff():
            figure = draw(solution)
        pyplot.close(figure)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=110, pil_kwargs={"compress_level": 3})
        written.append(Path(folder) / f"{draw.__name__}.png")
        write_atomically(written[-1], png.getvalue())
    return written
