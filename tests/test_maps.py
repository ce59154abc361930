"""Polygons, maps, their files, and ends that fill a region."""

import math
import struct
import zlib

import numpy as np
import pytest
import shapely
import torch
from PIL import ExifTags, Image

from tdcfm import uniform
from tdcfm.geometry import Box, Disc, OccupancyMap, Polygon, load_map
from tdcfm.support.randomness import seeded

RANDOM = np.random.default_rng


@pytest.mark.parametrize("corners", [5, 8, 300])
@pytest.mark.parametrize("turn", [1, -1])
def test_a_polygon_agrees_with_shapely(corners, turn):
    angles = turn * np.arange(corners) * 2 * np.pi / corners
    star = RANDOM(0).uniform(1, 3, (corners, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    hole = [(0, 0), (0.4, 0), (0, 0.4)]
    points = np.concatenate([RANDOM(1).normal(size=(2000, 2)) * size for size in (0.3, 2, 500)])
    area = shapely.Polygon(star, [hole])
    sign = np.where(shapely.contains_xy(area, points), -1, 1)
    expected = sign * shapely.distance(area.boundary, shapely.points(points))

    polygon, x = Polygon(star, [hole]), torch.tensor(points, requires_grad=True)
    distance, normal = polygon.distance_and_normal(x.detach())
    np.testing.assert_allclose(distance, expected, atol=1e-9)
    torch.testing.assert_close(torch.autograd.grad(polygon.distance(x).sum(), x)[0], normal)


def test_on_its_outline_a_polygon_still_has_a_normal():
    square = Polygon([(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)])
    _, normal = square.distance_and_normal(torch.tensor([[0.5, 0.0], [1.0, 0.5]]))
    assert normal.tolist() == [[0, -1], [1, 0]]


@pytest.mark.parametrize(
    ("vertices", "message"),
    [
        ([(0, 0), (1, 1), (1, 0), (0, 1)], "in order"),
        ([(0, 0), (1, 1), (0, 0)], "at least 3"),
        ([(0, 0, 0), (1, 0, 0), (0, 1, 0)], "pairs"),
    ],
)
def test_a_bad_polygon_is_refused(vertices, message):
    with pytest.raises(ValueError, match=message):
        Polygon(vertices)


def test_an_occupancy_map_is_the_union_of_its_cells():
    blocked, yaw = RANDOM(0).random((23, 17)) < 0.3, 0.7
    walls = OccupancyMap(blocked, 0.5, (10, -3), yaw)
    free = shapely.union_all([shapely.box(i, j, i + 1, j + 1) for i, j in np.argwhere(~blocked)])
    local = RANDOM(1).uniform(-5, 28, (3000, 2))
    sign = np.where(shapely.contains_xy(free, local), 0.5, -0.5)
    turned = np.array([[math.cos(yaw), math.sin(yaw)], [-math.sin(yaw), math.cos(yaw)]])
    found = walls.distance(torch.tensor(0.5 * local @ turned + (10, -3)))
    expected = sign * shapely.distance(free.boundary, shapely.points(local))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def blocked_at(walls, *points):
    return walls.contains(torch.tensor(points, dtype=torch.float64)).tolist()


def test_a_floor_plan_blocks_its_holes_and_its_outside(tmp_path):
    file = tmp_path / "plan.WKT"
    file.write_text(
        "GEOMETRYCOLLECTION (POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0), (1 1, 2 1, 2 2, 1 2, 1 1)),\r\n"
        "polygon z ((4 0 1, 6 0 1, 6 1 1, 4 1 1, 4 0 1)))\r\n",
        encoding="utf-8-sig",
    )
    walls = load_map(file)
    assert blocked_at(walls, (0.5, 0.5), (1.5, 1.5), (5, 0.5), (5, 3)) == [False, True, False, True]
    assert float(walls.distance(torch.tensor([4.0, 0.5]))) == 0.5  # the shared edge is no wall
    assert load_map(file, scale=0.5, origin=(10, 0)).bounds[1].tolist() == [13, 2]


def test_a_movingai_map_counts_rows_as_y(tmp_path):
    file = tmp_path / "cave.map"
    file.write_text("type octile\nheight 2\nwidth 3\nmap\n.GS\n@TW\n\n")
    cells = [(x + 0.5, y + 0.5) for y in (0, 1) for x in (0, 1, 2)]
    assert blocked_at(load_map(file), *cells, (-0.5, 0.5)) == [False] * 3 + [True] * 4


def ros_map(folder, pixels, **changes):
    Image.fromarray(pixels).save(folder / "map.png")
    header = {"image": "map.png", "resolution": "5e-1", "origin": [0, 0, 0], "negate": 0}
    header |= {"occupied_thresh": 0.65, "free_thresh": 0.196} | changes
    (folder / "map.yaml").write_text("".join(f"{k}: {v}\n" for k, v in header.items()))
    return folder / "map.yaml"


@pytest.mark.parametrize(
    ("changes", "free"),
    [
        ({}, [254]),
        ({"free_thresh": 0.25}, [254]),
        ({"free_thresh": 0.25, "mode": "scale"}, [205, 254]),
        ({"free_thresh": 0.62}, [100, 254]),
        ({"free_thresh": 0, "negate": 1}, [0]),
        ({"negate": 1}, [0, 10]),
        ({"negate": "true", "mode": "scale"}, [0, 10]),
        ({"mode": "raw"}, [0, 10]),
        ({"mode": "raw", "free_thresh": 0.05}, [0]),
    ],
)
def test_ros_modes_and_thresholds(tmp_path, changes, free):
    shades = np.array([0, 10, 100, 205, 254], np.uint8)
    walls = load_map(ros_map(tmp_path, shades[None], **changes))
    assert shades[~walls.blocked[:, 0].numpy()].tolist() == free


def test_a_ros_map_turns_about_its_last_rows_corner(tmp_path):
    pixels = np.array([[0, 0], [0, 255]], np.uint8)
    walls = load_map(ros_map(tmp_path, pixels, origin=[3, 1, math.pi / 2]))
    torch.testing.assert_close(
        torch.stack(walls.bounds).float(), torch.tensor([[2.5, 1.5], [3, 2]])
    )


def test_transparency_is_unknown_to_ros_and_paper_in_a_drawing(tmp_path):
    pixels = np.array([[[255] * 4, [255, 255, 255, 0], [0] * 4, [0, 0, 0, 255]]], np.uint8)
    walls = load_map(ros_map(tmp_path, pixels, mode="scale"))
    assert walls.blocked[:, 0].tolist() == [False, True, True, True]
    drawing = load_map(tmp_path / "map.png", scale=0.1)
    assert drawing.blocked[:, 0].tolist() == [False, False, False, True]


def test_sixteen_bit_images_keep_their_shades(tmp_path):
    walls = load_map(ros_map(tmp_path, np.array([[300, 65000]], np.uint16)))
    assert walls.blocked[:, 0].tolist() == [True, False]


def test_sixteen_bit_images_keep_their_transparency(tmp_path):
    file = ros_map(tmp_path, np.zeros((1, 1), np.uint8))
    for colour_type, channels in ((0, 1), (2, 3)):
        clear, white = (struct.pack(">H", shade) * channels for shade in (65000, 65535))
        chunks = [b"IHDR" + struct.pack(">2I5B", 2, 1, 16, colour_type, 0, 0, 0), b"tRNS" + clear]
        chunks += [b"IDAT" + zlib.compress(b"\0" + clear + white), b"IEND"]
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        (tmp_path / "map.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
        assert load_map(file).blocked[:, 0].tolist() == [True, False]


def test_a_photo_is_turned_upright_but_a_ros_map_is_not(tmp_path):
    pixels = 255 * (RANDOM(0).random((300, 400)) < 0.5).astype(np.uint8)
    file, exif = ros_map(tmp_path, pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be turned clockwise
    Image.fromarray(pixels).save(tmp_path / "map.png", exif=exif)
    assert np.array_equal(load_map(file).blocked, pixels[::-1].T == 0)
    drawing = load_map(tmp_path / "map.png", scale=1)
    assert np.array_equal(drawing.blocked, np.rot90(pixels, -1)[::-1].T == 0)


def test_a_floor_plan_may_name_its_reference_system(tmp_path):
    (tmp_path / "a.wkt").write_text("SRID=25832;POLYGON((0 0,4 0,4 3,0 0))")
    assert blocked_at(load_map(tmp_path / "a.wkt"), (3, 1), (1, 2)) == [False, True]


def test_too_many_cells_are_refused_from_code_too():
    with pytest.raises(ValueError, match="limit"):
        OccupancyMap(np.broadcast_to(False, (9000, 9000)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.wkt", "MultiSurface (((0 0, 1 0, 0 1, 0 0)))", "cannot hold a MultiSurface"),
        ("a.wkt", "CURVEPOLYGON (CIRCULARSTRING (0 0, 2 0, 0 0))", "a CURVEPOLYGON"),
        ("a.wkt", "POLYGON ((0 0, 1 0", "not one WKT geometry"),
        ("a.wkt", "LINESTRING (0 0, 1 1)", "not a LineString"),
        ("a.wkt", "POLYGON ((0 0, 1 1, 1 0, 0 1, 0 0))", "Self-intersection"),
        ("a.map", "height 2\nwidth 2\nmap\n..\n.\n", "row 2 has 1 cells"),
        ("a.map", "height 99999\nwidth 99999\nmap\n", "limit"),
        ("a.yaml", "image: a.pgm\n", "needs the keys resolution"),
        ("a.png", "", "needs scale"),
        ("a.dxf", "", "must end in"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load_map(tmp_path / name)


def test_uniform_fills_the_free_part_evenly():
    end = uniform(Disc([0, 0], 2), outside=Box([-3, -3], [0, 3]))
    with seeded(0):
        x = end.sample(20_000)
    assert x.shape == (20_000, 2)
    assert float(x[:, 0].mean()) == pytest.approx(8 / (3 * math.pi), abs=0.02)
    density = end.log_prob(torch.tensor([[1.0, 0.0], [-1.0, 0.0]])).exp().tolist()
    assert density == pytest.approx([1 / (2 * math.pi), 0], rel=0.01)


def test_uniform_needs_some_bounded_room():
    with pytest.raises(ValueError, match="no end"):
        uniform(~Disc([0, 0], 1))
    with pytest.raises(ValueError, match="nothing between"):
        uniform(Disc([0, 0], 1), outside=Disc([0, 0], 2))
