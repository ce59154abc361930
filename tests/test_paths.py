"""Exported paths read back as they were."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch

from tdcfm.files.columns import Selection
from tdcfm.files.points import read_table
from tdcfm.solution.paths import Paths


def wander(dim, dtype):
    x = 1e3 * torch.randn(4, 12, dim, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return Paths(torch.linspace(0, 1, 4, dtype=torch.float64), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("dim", "axes"), [(1, ["x"]), (3, ["x", "y", "z"]), (4, ["x0", "x1", "x2", "x3"])]
)
def test_csv_keeps_every_digit(tmp_path, dim, axes, dtype):
    paths = wander(dim, dtype)
    paths.to_csv(tmp_path / "paths.csv")
    with (tmp_path / "paths.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["agent", "time", *axes]
    assert [row[0] for row in rows] == [str(agent) for agent in range(12) for _ in range(4)]
    table = torch.tensor(np.array(rows, dtype=float)).reshape(12, 4, -1)
    assert torch.equal(table[5, :, 1], paths.t)
    assert torch.equal(table[..., 2:].transpose(0, 1).to(dtype), paths.x)


def test_npz_holds_times_and_positions_under_the_given_name(tmp_path):
    paths = wander(2, torch.float32)
    paths.to_npz(tmp_path / "plan")
    with np.load(tmp_path / "plan") as saved:
        assert np.array_equal(saved["t"], paths.t)
        assert np.array_equal(saved["x"], paths.x)


@pytest.mark.parametrize(("dim", "names"), [(2, "x,vx"), (4, "x,y,vx,vy")])
def test_velocities_and_groups_are_named_and_read_back(tmp_path, dim, names):
    moving = replace(wander(dim, torch.float64), has_velocities=True)
    groups = {'50% "a", #b': moving, "c": replace(moving, x=moving.x[:, :2] + 1)}
    paths = Paths.joined(groups)
    assert paths.by_group()["c"].x.equal(groups["c"].x)
    paths.to_csv(tmp_path / "a.csv")
    paths.to_npz(tmp_path / "a.npz")
    with (tmp_path / "a.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == f"agent,time,{names},group".split(",")
    each = ['50% "a", #b'] * 12 + ["c"] * 2
    assert [row[-1] for row in rows[::4]] == np.load(tmp_path / "a.npz")["group"].tolist() == each
    for file in ("a.csv", "a.npz"):
        table = read_table(tmp_path / file, Selection(snapshot=1, velocities=True))
        assert np.array_equal(table.points, paths.x[-1])
    with pytest.raises(ValueError, match="one group at a time"):
        Paths.joined({"a": moving, "b": wander(dim, torch.float64)})
