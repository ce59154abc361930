import math
import subprocess
import sys

import pytest
import torch

import tdcfm
from tdcfm.export.stand_ins import traceable
from tdcfm.geometry import Box, Disc, FloorPlan, OccupancyMap, Polygon, SignedDistance
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian, CosineSchedule, LinearDrift, Opinion

ENDS = tdcfm.gaussian([-2, 0], 0.3), tdcfm.gaussian([2, 0], 0.3)
POINTS = 2 * torch.randn(200, 2, generator=torch.Generator().manual_seed(0))

RUN_ALONE = """
import sys, torch
sys.modules["tdcfm"] = None
policy = torch.export.load("policy.pt2").module()
torch.save([policy(torch.tensor(t), x) for t, x in torch.load("in.pt")], "out.pt")
"""


def solve(interaction=None, dynamics=None, **settings):
    problem = tdcfm.Problem(*ENDS, interaction, dynamics or Brownian(), steps=12)
    solver = tdcfm.FBSDESolver(stages=0, warm_up=5, pairs=64, batch=64, **settings)
    return tdcfm.solve(problem, solver)


def test_the_policy_runs_without_tdcfm_for_any_number_of_agents(tmp_path):
    wall = Polygon([(0, 0), (1, 0), (0, 1)]) | SignedDistance(lambda x: x[:, 1] + 3)
    solution = solve(Obstacle(wall, 900, motion=lambda t: [0, math.sin(t)]))
    tdcfm.export_policy(solution, tmp_path / "policy.pt2")
    cases = [(0.0, POINTS[:1]), (0.5, POINTS), (1.0, POINTS[:2])]
    torch.save(cases, tmp_path / "in.pt")
    subprocess.run([sys.executable, "-c", RUN_ALONE], cwd=tmp_path, check=True)
    expected = [solution.drift(t, x) for t, x in cases]
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(FileExistsError):
        tdcfm.export_policy(solution, tmp_path / "policy.pt2")


def test_a_reversed_critic_with_a_mean_field_drift(tmp_path):
    solution = solve(None, Opinion(2, 0.5, horizon=1, topics=12), net=tdcfm.nets.PlainNet)
    tdcfm.export_policy(solution.reversed(), tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    expected = solution.reversed().drift(0.75, POINTS)
    torch.testing.assert_close(policy(torch.tensor(0.75), POINTS), expected, rtol=1e-3, atol=1e-3)


def test_the_stand_ins_give_the_plans_drift_on_maps():
    room = FloorPlan([Polygon([(-4, -3), (4, -3), (4, 3), (-4, 3)], [[(0, 0), (1, 0), (0, 1)]])])
    cells = torch.zeros(9, 7)
    cells[4, 1] = cells[5, 2] = cells[0, 0] = 1
    walls = Obstacle(room | OccupancyMap(cells, 1.0, (-4.5, -3.4)), clearance=0.05)
    cart = Obstacle(Disc([0, 2], 0.3) & ~Box([0, 0], [1, 3]), 5, motion=lambda t: [t * t, 0])
    plan = solve(walls + cart, Brownian(CosineSchedule(1, 0.5), LinearDrift(-0.1))).policy
    x = torch.cat([POINTS, torch.tensor([[-1.0, 0.0], [-1.2, 1.0]])])  # level with corners
    for backward in (False, True):
        found = traceable(plan).drift(torch.tensor(0.25, dtype=torch.float64), x, backward)
        torch.testing.assert_close(found, plan.drift(0.25, x, backward), rtol=1e-3, atol=1e-3)


def test_what_cannot_be_traced_is_refused_and_nothing_is_written(tmp_path):
    solution = solve(None, Brownian(1.0, lambda t, x: x if t < 0.5 else -x))
    with pytest.raises(ValueError, match="no branch on a tensor's value"):
        tdcfm.export_policy(solution, tmp_path / "policy.pt2")
    grid = tdcfm.solve(tdcfm.Problem(*ENDS), tdcfm.GridSolver(spacing=0.25))
    with pytest.raises(ValueError, match="FBSDESolver"):
        tdcfm.export_policy(grid, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())
