"""Exported paths read back as they were."""

import csv

import numpy as np
import pytest
import torch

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
