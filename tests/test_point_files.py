import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tdcfm import Paths
from tdcfm.files import limits, read_points, read_snapshots
from tdcfm.files.columns import Selection
from tdcfm.files.point_table import rows_in_files
from tdcfm.files.points import read_table
from tdcfm.support.checks import MAX_DIM

POINTS = [[1.5, -2.0], [0.25, 1234.5], [3.0, 4.0]]


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        path = tmp_path / "points.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_points(path, **options).tolist()

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,1234.5\n3,4",
        "\ufeff1.5,-2\r\n0.25,1234.5\r\n3,4\r\n",
        "x,y\r1.5,-2\r0.25,1234.5\r3,4\r",
        "sep=;\nX;Y\n1,5;-2\n0,25;1.234,5\n3;4\n",
        "1,5\t−2\n0,25\t1\u00a0234,5\n3\t4\n",
        "1,5 -2\n0,25 1234,5\n3 4\n",
        "x (m)   y (m)\n  1.5\t -2.\n  .25   1.2345e3\n  +3    4\n",
        '"x","y"\n"1,5","-2"\n"0,25","1234,5"\n"3","4"\n',
        'x, y\n1.5, -2\n0.25, "1,234.5"\n3, 4\n',
        "Survey 2031,,\n,,\nx,y,\nm,m,\n1.5,-2,\n,,\n0.25,1234.5,\n\n3,4,\n,,\n",
        "2031 survey\n1.5,-2\n0.25,1234.5\n3,4\n",
        "Count,3\nx,y\n1.5,-2\n0.25,1234.5\nx,y\n3,4\n",
        "# x y\n1.5 -2\n# moved\n0.25 1234.5\n3 4\n",
        ",,\n,x,y\n,1.5,-2\n,0.25,1234.5\n,3,4\n",
        ",0,1\n0,1.5,-2\n1,0.25,1234.5\n2,3,4\n",
        '"","V1","V2"\n"1",1.5,-2\n"2",0.25,1234.5\n"3",3,4\n',
        "ID|Y|X|note\n7|-2|1.5|by the door\n8|1234.5|0.25|\n9|4|3\n",
        "robot 1,1.5,-2\nrobot 2,0.25,1234.5\nrobot 3,3,4\n",
        '"x" "y"\n"4" 1.5 -2\n"9" 0.25 1234.5\n"11" 3 4\n',
        "a,b\n1,1.5,-2\n2,0.25,1234.5\n3,3,4\n",
        "# y,x\n-2,1.5\n1234.5,0.25\n4,3\n",
        "# y x\n-2,1.5\n1234.5,0.25\n4,3\n",
        "Y (m),X (m)\n-2,1.5\n1234.5,0.25\n4,3\n",
        "y [m] x [m]\n-2 1.5\n1234.5 0.25\n4 3\n",
        "pos_y,heading,x_mm\n-2,0.1,1.5\n1234.5,0.2,0.25\n4,0.3,3\n",
        "robot_id,x,y,cluster\n7,1.5,-2,0\n8,0.25,1234.5,1\n9,3,4,1\n",
        "robot_id,east,north\n7,1.5,-2\n8,0.25,1234.5\n9,3,4\n",
        "cell,0,1\nAAC-1,1.5,-2\nAAG-1,0.25,1234.5\nACT-1,3,4\n",
        "name,2019,2020\nAda,1.5,-2\nBo,0.25,1234.5\nCy,3,4\n",
        "label,x,y\n#ff7f0e,1.5,-2\n#1f77b4,0.25,1234.5\n#abcdef,3,4\n",
        "NO,NO2\n1.5,-2\n0.25,1234.5\n3,4\n",
        "a\tb\nAAC\t1.5\t-2\nAAG\t0.25\t1234.5\nACT\t3\t4\n",
        "name,0.1,0.2\nAda,1.5,-2\nBo,0.25,1234.5\nCy,3,4\n",
        "kind,a,b\nNone,1.5,-2\nNone,0.25,1234.5\nNone,3,4\n",
        "row,col\n1.5,-2\n0.25,1234.5\n3,4\n",
        "T,P\n1.5,-2\n0.25,1234.5\n3,4\n",
        "#framerate: 16\n# id frame x/m y/m\n1\t7\t1.5\t-2\n2\t7\t0.25\t1234.5\n3\t7\t3\t4\n",
        "agent,time,x,y\n0,1.0,1.5,-2\n1,1.0,0.25,1234.5\n2,1.0,3,4\n",
        "t,x,y\n0.1,1.5,-2\n0.2,0.25,1234.5\n0.3,3,4\n",
        "name,x,y\n,-,-\na,1.5,-2\nb,0.25,1234.5\nc,3,4\n",
        "kind,a,b\nNone,1.5,-2\ncart,0.25,1234.5\nNone,3,4\n",
        ",Position,\nname,x,y\nunit,m,m\na,1.5,-2\nb,0.25,1234.5\nc,3,4\n",
        "Länge;Höhe\n1,5;-2\n0,25;1234,5\n3;4\n".encode("cp1252"),
    ],
)
def test_tables_read_as_people_save_them(read, text):
    assert read(text) == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2.5\n\n3,\n5,6\n", r"row 4, column 2 \(y\) is missing"),
        ("1,\n3,4\n5,6\n", "row 1, column 2 is missing"),
        ("1 2\n3\n5 6\n", "row 2, column 2 is missing"),
        ("1,2\n#N/A,4\n5,6\n", "row 2, column 1 is missing"),
        ("NaN,NaN\n3,4\n5,6\n", "row 1, column 1 is missing"),
        ("x,y,z\n1,2,\n3,4,\n", r"row 2, column 3 \(z\) is missing"),
        ("1,oops\n3,4\n5,6\n", "row 1, column 2: 'oops' is not"),
        ("1,2\n3,inf\n5,6\n", "row 2, column 2: 'inf' is not a finite"),
        ("x,y\n1,2 m\n3,4 m\n", "row 2, column 2 .*'2 m' is not"),
        ("1,5;2,5\n3.5;4,5\n", "row 2, column 1: '3.5' is not"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "row 4 .* is a summary"),
        ("1,234\t5\n2,500\t6\n", "row 1: 1,234 could be 1234 or 1.234"),
        ("x\n1,5\n2,25\n", "may be decimal marks"),
        ("x,y\n1,5,2,25\n3,5,4,75\n", "may be decimal marks"),
        ("0,1\n0.5,1.5\n2.5,3.5\n", "could be a point or the columns' numbers"),
        ("gene,0,24\nAda,0.5,1.5\nBo,2.5,3.5\n", "set header"),
        ("0,0.5,1.5\n1,2.5,3.5\n", "column 1 holds whole numbers.*with columns"),
        ("0,5,7\n1,3,2\n2,8,8\n", "column 1 holds whole numbers"),
        ("pc1,pc2,cluster\n0.5,1.5,2\n2.5,3.5,0\n", "column cluster holds whole numbers"),
        ("x,mass\n0.5,1.5\n2.5,3.5\n", "speak of axes.*with columns"),
        ("centroid_y,centroid_x\n0.5,1.5\n2.5,3.5\n", "speak of axes"),
        ("x (m),y (mm)\n0.5,1500\n", "different units"),
        ("country,2019,2020\nPeru,5,15\nChad,25,35\n", "set header"),
        ("n,x,y\nAda,1,2\nBo,3,5\nSumme,4,7\nMittel,2,3.5\n", "row 4 is the sum"),
        ("time,x,y\n9:00,1,2\n9:00,3,4\n9:01,1,3\n", "'9:00' are no numbers"),
        ("x (m),x (ft),y\n1,3.3,2\n", "columns: exactly one must be named 'x'"),
        ("n;x;y\na;0,5;1,5\nb;2,5;3,5\nSumme;3;5\n", "row 4 is the sum.*first to 2"),
        ("id,x,y\n1,0.5,1.5\n2,2.5,3.5\nGrand Total,3,5\n", "row 4 is the sum"),
        ("id,x,y\n1,0.5,1.5\n2,2.5,3.5\n,1.5,2.5\n", "row 4 is the mean"),
        ("name,x,y\nR1,1,2\n#R2,3,4\nR3,5,7\n", "row 3 starts with #"),
        ("name,colour,x,y\nR1,red,,\nR2,red,1,2\n", r"row 2, column 3 \(x\) is missing"),
        ("x,y\n3,4,7\n5,6,7\n", "row 2 has 3 cells"),
        ("frame,x,y\n0,1,2\n0,3,4\n5,1,3\n5,3,5\n", "frame marks 2 .*snapshot to one of 0, 5"),
        ("x,y\n", "no row holds numbers"),
        ("", "no row holds numbers"),
        ("1,2\n".encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_faults_and_doubts_are_named(read, text, message):
    with pytest.raises(ValueError, match=rf"points\.csv: .*{message}"):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("1,234\t5\n", decimal=",") == [[1.234, 5]]
    assert read("1,234\t5\n", decimal=".") == [[1234, 5]]
    assert read("x\n1,5\n2,25\n", decimal=",") == [[1.5], [2.25]]
    assert read("0,1\n0.5,1.5\n", header=True) == [[0.5, 1.5]]
    assert read("0,1\n0.5,1.5\n", header=False) == [[0, 1], [0.5, 1.5]]
    assert read("day,East,north\n2031-01-02,1,2\n", columns=[3, "east"]) == [[2, 1]]
    assert read("0,0.5,1.5\n1,2.5,3.5\n", columns=[2, 3]) == [[0.5, 1.5], [2.5, 3.5]]
    assert read("id,X (m),Y (m),Z (m)\n1,2,3,4\n", columns=["y", "x"]) == [[3, 2]]
    assert read("name,0h,24h\nAda,1,2\nBo,3,4\n", header=True) == [[1, 2], [3, 4]]
    assert read("Ada,1,0\nBo,0,1\nCyd,1,1\n", first=3) == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(ValueError, match="the names are: a, b"):
        read("a,b\n1,2\n", columns=["c"])


@pytest.mark.parametrize("label", ["", "R1,", "a,"])
def test_plain_formations_raise_no_doubt(read, label):
    for points in ([[1, 0], [0, 1], [1, 1]], [[0, 0, 0], [0.5, 0, 0], [1, 0.5, 0]]):
        assert read("".join(f"{label}{','.join(map(str, p))}\n" for p in points)) == points


def test_a_table_over_time_gives_one_snapshot_or_all(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    paths = Paths(torch.tensor([0, 0.1, 0.3]), torch.from_numpy(x))
    paths.to_csv(tmp_path / "a.csv")
    paths.to_npz(tmp_path / "a.npz")
    for file in tmp_path.iterdir():
        assert np.array_equal(read_points(file, snapshot=0.1), x[1])
        assert len(read_points(file, snapshot="all")) == 12
        snapshots = read_snapshots(file)
        assert list(snapshots) == pytest.approx([0, 0.1, 0.3])
        assert np.array_equal(list(snapshots.values()), x)
        with pytest.raises(ValueError, match=r"no row has t(ime)? = 0\.2"):
            read_points(file, snapshot=0.2)
    (tmp_path / "b.csv").write_text("day,a,b\n4,0.5,1.5\n2,2.5,3.5\n")
    days = read_snapshots(tmp_path / "b.csv", time_column="day")
    assert {day: x.tolist() for day, x in days.items()} == {2: [[2.5, 3.5]], 4: [[0.5, 1.5]]}


def test_a_scenario_gives_the_centres_of_cells(tmp_path):
    file = tmp_path / "a.scen"
    file.write_text("version 1\n0\tmy a.map\t9\t9\t1\t2\t3\t4\t2.8\n1 a.map 9 9 0 8 8 0 11.3\n")
    assert read_points(file).tolist() == [[1.5, 2.5], [0.5, 8.5]]
    assert read_points(file, goals=True, first=1).tolist() == [[3.5, 4.5]]
    file.write_text("version 1\n0 a.map 9 9 1 2 3\n")
    with pytest.raises(ValueError, match="row 2 must hold: bucket"):
        read_points(file)


def test_crazyswarm_files_give_the_enabled_drones(tmp_path):
    file = tmp_path / "crazyflies.yaml"
    for text in (
        "crazyflies:\n- {id: 4, channel: 80, initialPosition: [1, 5e-1, 0]}\n",
        "robots:\n  cf2: {enabled: false, initial_position: [0, 0, 0]}\n"
        "  cf4: {enabled: true, initial_position: [1, 0.5, 0], type: cf21}\n",
    ):
        file.write_text(text)
        table = read_table(file, Selection())
        assert (table.points.tolist(), table.rows.tolist()) == ([[1, 0.5, 0]], ["cf4"])
    for text, message in [
        ("robots: {cf4: {initial_position: [1, 0]}}", "initial_position of cf4 must be three"),
        ("image: map.pgm", "a Crazyswarm file has"),
        ("", "a Crazyswarm file has"),
    ]:
        file.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_points(file)


def test_archives(tmp_path):
    file, (x, y) = tmp_path / "a.npz", np.transpose(POINTS)
    for arrays_, options in [
        ({"cells": POINTS}, {}),
        ({"y": y, "x": x, "mass": x}, {}),
        ({"starts": POINTS, "goals": [[0, 0]]}, {"columns": ["starts"]}),
    ]:
        np.savez(file, **arrays_)
        assert read_points(file, **options).tolist() == POINTS
    with pytest.raises(ValueError, match="with columns, from starts, goals"):
        read_points(file)
    np.savez(file, cells=POINTS, day=[1, 2, 1])
    assert read_points(file, ["cells"], time_column="day", snapshot=2).tolist() == POINTS[1:2]
    file.write_bytes(file.read_bytes()[:99])
    with pytest.raises(ValueError, match="not a whole NPZ"):
        read_points(file)


def test_an_error_about_a_row_names_its_line_in_the_file(tmp_path):
    (tmp_path / "a.csv").write_text("# robots\nx,y\n1,2\n\n3,4\n5,6\n")
    tables = {"starts": [read_table(tmp_path / "a.csv", Selection())]}
    message = r"Rows 3 and 6 of \S*a\.csv meet row 1 of the target"
    with pytest.raises(ValueError, match=message), rows_in_files(tables):
        raise ValueError("Rows 0 and 2 of the starts meet row 1 of the target")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    points=arrays(
        np.float64, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=st.floats(-1e9, 1e9)
    ),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    header=st.booleans(),
)
def test_written_tables_read_back_exactly(tmp_path_factory, points, style, header):
    separator, decimal = style
    rows = [[f"{value:.17e}".replace(".", decimal) for value in point] for point in points]
    names = [[f"axis{index}" for index in range(points.shape[1])]] * header
    path = tmp_path_factory.getbasetemp() / "written.txt"
    path.write_text("\n".join(separator.join(row) for row in names + rows))
    one_column_of_commas = decimal == "," and points.shape[1] == 1
    back = read_points(path, decimal="," if one_column_of_commas else None)
    assert np.array_equal(back, points)


def test_a_fault_far_down_a_long_file_is_found(read):
    with pytest.raises(ValueError, match="row 30001, column 1 is missing"):
        read("1.5,2.5\n" * 30_000 + ",1\n")


def test_arrays(tmp_path):
    path = tmp_path / "points.NPY"

    def read_array(array, **options):
        with path.open("wb") as file:
            np.save(file, array)
        return read_points(path, **options).tolist()

    assert read_array(np.asfortranarray(POINTS, dtype=">f4")) == POINTS
    assert read_array(np.arange(2)) == [[0], [1]]
    assert read_array(np.array(POINTS), columns=[2]) == [[-2], [1234.5], [4]]
    for array, message in [
        (np.array([[1, 2], [3, np.nan]]), "row 2, column 2 is nan"),
        (np.zeros((2, 2, 2)), r"expected \(n, d\)"),
        (np.array([{}, {}]), "not a whole NPY file of numbers"),
        (np.zeros((2, MAX_DIM + 1)), "one point a row"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_array(array)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="not a whole NPY file"):
        read_points(path)


def test_a_file_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "POINT_FILE_BYTES", 2**20)
    (tmp_path / "big.csv").write_bytes(bytes(2**21))
    with pytest.raises(ValueError, match="has 2 MiB; the limit is 1 MiB"):
        read_points(tmp_path / "big.csv")
