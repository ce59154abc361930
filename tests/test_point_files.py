import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tdcfm.files import limits, read_points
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
    with pytest.raises(ValueError, match="the names are: a, b"):
        read("a,b\n1,2\n", columns=["c"])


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
