"""The files of Crazyswarm and Skybrush. What is verified is the text that is written."""

import io
import math
import re
import zipfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.interpolate import PPoly

from tdcfm.interactions.obstacle import Obstacle
from tdcfm.storage import write_atomically
from tdcfm.swarm.arrays import Array
from tdcfm.swarm.curves import DEGREE, peak
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.verify import steps_for, verify_curves, verify_lines

MOST_PIECES = 31  # of 132 bytes each, in a Crazyflie's 4 kB of trajectory memory
_POWERS = [f"{axis}^{power}" for axis in ("x", "y", "z", "yaw") for power in range(DEGREE + 1)]
_CRAZYSWARM_HEADER = ",".join(["duration", *_POWERS])
# Early versions of Skybrush Studio take a first row for a header only if it starts like this.
_SKYBRUSH_HEADER = "Time_msec,x,y,z,Red,Green,Blue"
_INTERVALS = (250, 100, 50, 20, 10, 5)  # milliseconds between samples; Skybrush's own is the first


def write_crazyswarm(
    folder: str | PathLike[str], curves: PPoly, limits: SafetyLimits, walls: Sequence[Obstacle]
) -> None:
    """One CSV for each drone: a row for each piece, with its duration and rising powers."""
    pieces, drones = curves.c.shape[1:3]
    if pieces > MOST_PIECES:
        raise ValueError(
            f"This plan needs {pieces} pieces, and a Crazyflie holds {MOST_PIECES}. Plan fewer "
            "formations at a time, leave more room round the obstacles, or use to_skybrush."
        )
    tables = np.zeros((drones, pieces, 1 + len(_POWERS)))
    tables[..., 0], places = np.diff(curves.x), slice(1, 1 + 3 * (DEGREE + 1))
    tables[..., places] = curves.c[::-1].transpose(2, 1, 3, 0).reshape(drones, pieces, -1)
    texts = [_text(_CRAZYSWARM_HEADER, table, "%r") for table in tables]

    tables = _read(texts)
    rising = tables[..., places].reshape(drones, pieces, 3, -1).transpose(3, 1, 0, 2)
    verify_curves(PPoly(rising[::-1], np.r_[0, tables[0, :, 0].cumsum()]), limits, walls)
    names = _names(drones)
    for name, text in zip(names, texts, strict=True):
        write_atomically(Path(folder) / name, text.encode())
    for file in set(Path(folder).iterdir()) - {Path(folder) / name for name in names}:
        if re.fullmatch(r"drone_\d+\.csv", file.name):
            file.unlink()


def write_skybrush(
    file: str | PathLike[str], curves: PPoly, limits: SafetyLimits, walls: Sequence[Obstacle]
) -> None:
    """A zip with one CSV for each drone: a row for each sample, with a white light."""
    longest = 1000 * curves.x[-1] / steps_for(curves, peak(curves, 2), limits.radius)
    intervals = [step for step in _INTERVALS if step <= longest] or _INTERVALS[-1:]
    for interval in intervals:
        times = interval * np.arange(math.ceil(1000 * curves.x[-1] / interval - 1e-9) + 1)
        x = curves(np.minimum(times / 1000, curves.x[-1]))
        forms = "%d,%.7f,%.7f,%.7f,255,255,255"
        texts = [_text(_SKYBRUSH_HEADER, np.c_[times, way], forms) for way in x.transpose(1, 0, 2)]
        tables = _read(texts)
        try:
            verify_lines(tables[0, :, 0] / 1000, tables[..., 1:4].transpose(1, 0, 2), limits, walls)
            break
        except RuntimeError:
            if interval == intervals[-1]:
                raise
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, text in zip(_names(len(texts)), texts, strict=True):
            zipped.writestr(name, text)
    write_atomically(file, archive.getvalue())


def _names(drones: int) -> list[str]:
    """Names that sort in the order of the starts."""
    return [f"drone_{row:0{len(str(drones - 1))}}.csv" for row in range(drones)]


def _text(header: str, table: Array, form: str) -> str:
    """The table as CSV. `form` is the format of a whole row, or of each of its numbers."""
    row = form if "," in form else ",".join([form] * table.shape[1])
    return f"{header}\n" + (f"{row}\n" * len(table)) % tuple(table.ravel().tolist())


def _read(texts: list[str]) -> Array:
    return np.stack([np.loadtxt(text.splitlines()[1:], delimiter=",", ndmin=2) for text in texts])
