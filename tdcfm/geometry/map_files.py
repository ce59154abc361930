"""Reading maps from files."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdcfm.geometry.maps import MAX_CELLS, FloorPlan, Map, OccupancyMap, check_cells
from tdcfm.geometry.polygon import Polygon
from tdcfm.support.checks import as_point, as_positive

MAX_TEXT_BYTES = 2 * MAX_CELLS
_UNMAPPED = 205  # the shade that ROS saves for unknown cells, whatever thresholds it writes
_STRIP = 2**16  # pixels judged at a time, so that they stay in the cache
_IMAGES = (".png", ".pgm", ".pbm", ".ppm", ".bmp", ".jpg", ".jpeg", ".gif", ".tif", ".tiff")


def load_map(
    path: str | os.PathLike[str], scale: float | None = None, origin: Sequence[float] | None = None
) -> Map:
    """Read a map, and return what is blocked on it, everything outside it included.

    The suffix tells the format: `.wkt` for a floor plan, `.yaml` for a ROS occupancy map, `.map`
    for a MovingAI map, or that of an image, in which dark is blocked.

    `scale` is the length of one pixel, cell or unit of the file, and `origin` is where the file's
    (0, 0) lies. An image needs a scale. A ROS map states both itself, and takes neither.

    >>> import tempfile, torch
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = Path(folder, "room.wkt")
    ...     _ = file.write_text("POLYGON ((0 0, 4 0, 4 3, 0 3, 0 0))")
    ...     walls = load_map(file)
    >>> walls.contains(torch.tensor([[1.0, 1.0], [5.0, 1.0]]))
    tensor([False,  True])
    """
    path = Path(path)
    try:
        return _read(path, scale, origin)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read(path: Path, scale: float | None, origin: Sequence[float] | None) -> Map:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        if scale is not None or origin is not None:
            raise ValueError(
                "a ROS map states its own resolution and origin: give no scale or origin"
            )
        return _read_ros(path)
    if scale is None and suffix in _IMAGES:
        raise ValueError(
            "an image needs scale, the length of one pixel; for a ROS map, load its .yaml instead"
        )
    scale = 1.0 if scale is None else as_positive(scale, "scale")
    origin = (0.0, 0.0) if origin is None else as_point(origin, "origin").tolist()
    if len(origin) != 2:
        raise ValueError(f"origin must be (x, y), not {origin}")
    if suffix == ".wkt":
        return _read_wkt(path, scale, origin)
    if suffix == ".map":
        return OccupancyMap(_read_movingai(path), scale, origin)
    if suffix in _IMAGES:
        return OccupancyMap(_read_image(path, _is_ink, upright=True), scale, origin)
    raise ValueError(f"a map's name must end in .wkt, .yaml, .map or one of {', '.join(_IMAGES)}")


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"the file is over {MAX_TEXT_BYTES >> 20} MiB: crop or simplify the map")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError("this is not UTF-8 text: save it as UTF-8") from error


def _read_wkt(path: Path, scale: float, origin: Sequence[float]) -> FloorPlan:
    import shapely

    text = re.sub(r"(?i)^SRID=\d+\s*;", "", _text(path).strip())  # as PostGIS writes it
    if curved := re.search(r"(?i)(?:MULTI|COMPOUND)?(?:CURVE|SURFACE|CIRCULAR)[a-z]*", text):
        raise ValueError(
            f"a floor plan has straight walls, so it cannot hold a {curved[0]}: turn that into "
            "polygons first, as PostGIS does with ST_CurveToLine"
        )
    try:
        parts = shapely.get_parts(shapely.get_parts(shapely.from_wkt(text)))
    except shapely.errors.GEOSException as error:
        raise ValueError(
            f"this is not one WKT geometry such as POLYGON ((0 0, 4 0, 4 3, 0 0)) ({error}); "
            "put several polygons in a GEOMETRYCOLLECTION"
        ) from error
    parts = parts[~shapely.is_empty(parts)]
    if not len(parts):
        raise ValueError("the floor plan is empty: it needs a polygon of the walkable area")
    for part in parts:
        if part.geom_type != "Polygon":
            raise ValueError(
                f"a floor plan holds polygons of the walkable area, not a {part.geom_type}: "
                "draw each wall as a hole"
            )
        if not part.is_valid:
            raise ValueError(f"a polygon is not valid ({shapely.is_valid_reason(part)}): mend it")
    polygons = []
    for part in shapely.get_parts(shapely.union_all(parts)):
        outer, *holes = (
            shapely.get_coordinates(ring) * scale + origin for ring in shapely.get_rings(part)
        )
        polygons.append(Polygon(outer, holes))
    return FloorPlan(polygons)


def _read_movingai(path: Path) -> NDArray[np.bool_]:
    lines = [line for line in map(str.strip, _text(path).splitlines()) if line]
    start = next((k for k, line in enumerate(lines) if line.lower() == "map"), 0)
    header = {line.split()[0].lower(): line.split()[-1] for line in lines[:start]}
    if not (header.get("height", "").isdecimal() and header.get("width", "").isdecimal()):
        raise ValueError("a MovingAI map starts with the lines 'height N', 'width N' and 'map'")
    height, width, rows = int(header["height"]), int(header["width"]), lines[start + 1 :]
    check_cells(width, height)
    if len(rows) != height:
        raise ValueError(f"the header gives a height of {height}, but {len(rows)} rows follow")
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise ValueError(f"row {number} has {len(row)} cells; the header's width is {width}")
    blocked = bytes(code not in b".GSgs" for code in range(256))
    cells = "".join(rows).encode("ascii", "replace").translate(blocked)
    return np.frombuffer(cells, np.bool_).reshape(height, width).T


def _read_ros(path: Path) -> OccupancyMap:
    import yaml

    try:
        header = yaml.safe_load(_text(path))
    except yaml.YAMLError as error:
        raise ValueError(f"this is not valid YAML: {' '.join(str(error).split())}") from error
    needed = ("image", "resolution", "origin", "occupied_thresh", "free_thresh")
    if missing := [key for key in needed if not isinstance(header, dict) or key not in header]:
        raise ValueError(f"a ROS map needs the keys {', '.join(missing)}")
    mode, negate = str(header.get("mode", "trinary")).lower(), header.get("negate", 0)
    free, occupied = (_number(header[key], key) for key in ("free_thresh", "occupied_thresh"))
    if mode not in ("trinary", "scale", "raw"):
        raise ValueError(f"mode must be trinary, scale or raw, not {mode!r}")
    if negate not in (0, 1, "0", "1"):
        raise ValueError(f"negate must be 0 or 1, not {negate!r}")
    if not 0 <= free <= occupied <= 1:
        raise ValueError(f"0 <= free_thresh <= occupied_thresh <= 1 fails for {free}, {occupied}")
    if not isinstance(header["origin"], list) or len(header["origin"]) != 3:
        raise ValueError(f"origin must be [x, y, yaw], not {header['origin']!r}")
    x, y, yaw = (_number(part, "origin") for part in header["origin"])

    image = path.parent / str(header["image"])
    if not image.is_file():
        raise ValueError(f"its image {image} is missing: the name is relative to the YAML file")

    def is_blocked(shade: NDArray, opacity: NDArray) -> NDArray:
        if mode == "raw":  # a pixel is the occupancy in percent; above 100 means unknown
            return shade.round() / 100 > free
        unknown = (opacity < 1) | ((shade.round() == _UNMAPPED) & (mode == "trinary"))
        return unknown | ((shade if int(negate) else 255 - shade) / 255 > free)

    blocked = _read_image(image, is_blocked, upright=False)  # ROS ignores EXIF rotation
    return OccupancyMap(blocked, _number(header["resolution"], "resolution"), (x, y), yaw)


def _number(value: Any, key: str) -> float:
    try:
        return float(value)  # YAML 1.1 takes 5e-2 for text
    except TypeError, ValueError:
        raise ValueError(f"{key} must be a number with a decimal point, not {value!r}") from None


def _is_ink(shade: NDArray, opacity: NDArray) -> NDArray:
    return (1 - shade / 255) * opacity > 0.5


def _read_image(
    path: Path, is_blocked: Callable[[NDArray, NDArray], NDArray], upright: bool
) -> NDArray[np.bool_]:
    """`is_blocked(shade, opacity)` for each pixel, indexed [x, y] from the bottom left."""
    from PIL import Image, ImageOps

    with path.open("rb") as file:
        try:
            image = Image.open(file)
            check_cells(*image.size)
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
            (width, height), rows = image.size, 1 + _STRIP // image.width
            boxes = ((0, y, width, min(y + rows, height)) for y in range(0, height, rows))
            strips = [is_blocked(*_shade_and_opacity(image.crop(box))) for box in boxes]
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path.name} cannot be read as an image: {error}") from error
    return np.concatenate(strips)[::-1].T


def _shade_and_opacity(image: Any) -> tuple[NDArray, NDArray]:
    """From 0 to 255, and from 0 to 1."""
    clear = image.info.get("transparency", -1)
    if image.mode.startswith("I"):  # 16 bits of grey, which a conversion would clip
        return np.asarray(image) / 257, np.asarray(image) != clear
    if isinstance(clear, tuple) and max(clear) > 255:  # Pillow cuts the pixels alone to 8 bits
        image.info["transparency"] = tuple(channel >> 8 for channel in clear)
    red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    return (red.astype(np.uint16) + green + blue) / 3, alpha / 255
