"""Reads where robots stand from the files of MovingAI and of Crazyswarm."""

from pathlib import Path
from typing import Any

import numpy as np

from tdcfm.files import limits
from tdcfm.files.columns import Selection, find
from tdcfm.files.point_table import PointTable

_FIELDS = "bucket, map, width, height, start x, start y, goal x, goal y, length"


def read_scenario(path: Path, wanted: Selection) -> PointTable:
    """The centres of the start cells of a MovingAI scenario, or of its goal cells."""
    if wanted.columns:
        raise ValueError("a scenario's columns are fixed: leave columns out, or ask for goals")
    rows, cells = [], []
    for row, line in enumerate(_text(path).splitlines(), 1):
        fields = line.split()  # a map's name may hold spaces, so count from the end
        if not fields or fields[0].lower() == "version":
            continue
        if len(fields) < 9 or not all(map(str.isdecimal, fields[-7:-1])):
            raise ValueError(f"row {row} must hold: {_FIELDS}")
        rows.append(row)
        cells.append([int(field) for field in fields[-5:-1]])
    if not rows:
        raise ValueError(f"the scenario has no rows of: {_FIELDS}")
    end, pair = ("goal", slice(2, 4)) if wanted.goals else ("start", slice(2))
    centres = np.array(cells)[:, pair] + 0.5
    return PointTable(path, centres, np.array(rows), [f"{end} x", f"{end} y"])


def read_crazyswarm(path: Path, wanted: Selection) -> PointTable:
    """Where the enabled drones stand, in the `crazyflies.yaml` of Crazyswarm 1 or 2."""
    import yaml

    try:
        document = yaml.safe_load(_text(path))
        if "robots" in document:
            robots, key = document["robots"].items(), "initial_position"
        else:
            robots, key = ((f"cf{r['id']}", r) for r in document["crazyflies"]), "initialPosition"
        drones = [(str(name), r.get(key)) for name, r in robots if r.get("enabled", True)]
    except yaml.YAMLError as error:
        raise ValueError(f"this is not valid YAML: {' '.join(str(error).split())}") from None
    except AttributeError, KeyError, TypeError:
        raise ValueError(
            "a Crazyswarm file has `robots`, each with a name and an `initial_position`, or a list "
            "of `crazyflies`, each with an `id` and an `initialPosition`"
        ) from None
    if not drones:
        raise ValueError("no drone is enabled")
    points = np.array([_position(value, f"the {key} of {name}") for name, value in drones])
    axes = [find(column, list("xyz")) for column in wanted.columns or "xyz"]
    names = np.array([name for name, _ in drones])
    return PointTable(path, points[:, axes], names, ["xyz"[axis] for axis in axes])


def _position(value: Any, name: str) -> list[float]:
    try:
        x, y, z = map(float, value if isinstance(value, list) else ())  # YAML takes 5e-2 for text
        return np.asarray_chkfinite([x, y, z]).tolist()
    except TypeError, ValueError:
        raise ValueError(f"{name} must be three numbers [x, y, z], not {value!r}") from None


def _text(path: Path) -> str:
    limits.check_size(path, limits.FLEET_BYTES)
    return path.read_text(encoding="utf-8-sig", errors="replace")
