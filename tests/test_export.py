import math
import subprocess
import sys

import pytest
import torch
from make_fixtures import FOLDER

import tdcfm
from tdcfm.export import traceable_drift
from tdcfm.export.obstacles import traceable_obstacle
from tdcfm.geometry import Box, Disc, FloorPlan, OccupancyMap, Polygon, SignedDistance
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian, Clock, CosineSchedule, LinearDrift, Opinion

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
    cases += [(-0.01, POINTS), (1.01, POINTS)]
    torch.save(cases, tmp_path / "in.pt")
    subprocess.run([sys.executable, "-c", RUN_ALONE], cwd=tmp_path, check=True)
    expected = [solution.drift(t, x) if 0 <= t <= 1 else 0 * x for t, x in cases]
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), expected, rtol=1e-3, atol=1e-3)
    with pytest.raises(FileExistsError):
        tdcfm.export_policy(solution, tmp_path / "policy.pt2")


def test_a_reversed_critic_with_a_mean_field_drift(tmp_path):
    solution = solve(None, Opinion(2, 0.5, horizon=1, topics=12), net=tdcfm.nets.PlainNet)
    tdcfm.export_policy(solution.reversed(), tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    expected = solution.reversed().drift(0.75, POINTS)
    torch.testing.assert_close(policy(torch.tensor(0.75), POINTS), expected, rtol=1e-3, atol=1e-3)


def test_tracers_can_follow_a_small_polygon_within_a_function_of_ones_own():
    triangle, x = Polygon([(0, 0), (4, 0), (0, 3)]), torch.tensor([[4.0, 3.0], [1.0, -2.0]])
    slope = torch.func.grad(lambda x: triangle.distance(x).sum())(x)
    torch.testing.assert_close(slope, torch.tensor([[0.6, 0.8], [0.0, -1.0]]))

    class Mine(torch.nn.Module):
        def forward(self, x):
            return triangle.distance(x)

    program = torch.export.export(Mine(), (torch.ones(2, 2),), strict=False).module()
    assert program(x).tolist() == pytest.approx([2.4, 2.0])


def assert_same_drift(drift, solution, times, x):
    same = [drift(torch.tensor(t), x).isclose(solution.drift(t, x), 2e-3, 2e-3) for t in times]
    # Midway between two walls, where the filter puts many a step, either may be the nearest.
    assert torch.stack(same).double().mean() > 0.99


@pytest.mark.parametrize("on_a_grid", [False, True])
def test_the_traceable_drift_is_the_solutions_on_maps(on_a_grid):
    room = FloorPlan([Polygon([(-4, -3), (4, -3), (4, 3), (-4, 3)], [[(0, 0), (1, 0), (0, 1)]])])
    cells = torch.zeros(9, 7)
    cells[4, 1] = cells[5, 2] = cells[0, 0] = 1
    walls = Obstacle(room | OccupancyMap(cells, 1.0, (-4.5, -3.4)), clearance=0.05)
    cart = Obstacle(Disc([0, 2], 0.3) & ~Box([0, 0], [1, 3]), 5, motion=lambda t: [t * t, 0])
    dynamics = Brownian(CosineSchedule(1, 0.5), LinearDrift(-0.1))
    if on_a_grid:
        problem = tdcfm.Problem(*ENDS, walls + cart, dynamics)
        solution = tdcfm.solve(problem, tdcfm.GridSolver(spacing=0.15))
    else:
        solution = solve(walls + cart, dynamics)
    x = torch.cat([POINTS, torch.tensor([[-1.0, 0.0], [-1.2, 1.0]])])  # level with corners
    x = x[solution.problem.free_space.distance(0.0, x) > 0] if on_a_grid else x
    for way in (solution, solution.reversed()):
        assert_same_drift(traceable_drift(way), way, (0.0, 0.25, 0.613, 1.0), x)


def test_a_grid_solution_through_a_waypoint_of_points(tmp_path):
    ends = (tdcfm.gaussian([x], 0.5) for x in (-2, 1))
    problem = tdcfm.Problem(*ends, waypoints={0.4: [[-1.0], [2.0]]})
    solution = tdcfm.solve(problem, tdcfm.GridSolver())
    times, x = (0.0, 0.123, 0.398, 0.4, 0.403, 0.9), torch.linspace(-2, 2.9, 30)[:, None]
    tdcfm.export_policy(solution, tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    assert_same_drift(policy, solution, times, x)
    assert not policy(torch.tensor(1.2), x).any()
    back = solution.reversed()
    assert_same_drift(traceable_drift(back), back, (0.1, 0.599, 0.6, 0.8), x)


def test_the_braking_of_agents_with_momentum_is_exported(tmp_path):
    solution = tdcfm.load(FOLDER / "neural-momentum-v3.safetensors")
    tdcfm.export_policy(solution, tmp_path / "policy.pt2")
    policy, t = torch.export.load(tmp_path / "policy.pt2").module(), solution.clock.times[14]
    assert_same_drift(policy, solution, [t], solution.sample(50, seed=3, times=[t]).x[0])


def test_what_cannot_be_traced_is_refused_and_nothing_is_written(tmp_path):
    solution = solve(None, Brownian(1.0, lambda t, x: x if t < 0.5 else -x))
    with pytest.raises(ValueError, match="no branch on a tensor's value"):
        tdcfm.export_policy(solution, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


def test_traceable_outlines_give_the_same_distances_and_normals():
    cells = torch.rand(12, 9, generator=torch.Generator().manual_seed(0)) < 0.4
    angles = torch.arange(20) * math.pi / 10
    star = torch.stack([angles.cos(), angles.sin()], 1) * torch.tensor([[2.0], [0.3]]).repeat(10, 1)
    x = 3 * torch.randn(3000, 2, generator=torch.Generator().manual_seed(1)).double()
    for shape in (OccupancyMap(cells, 0.7, (-4, -3), yaw=0.3), Polygon(star), Polygon(star[:3])):
        found = traceable_obstacle(Obstacle(shape), Clock(1.0, (1.0,))).distance_and_normal(0.0, x)
        torch.testing.assert_close(found, shape.distance_and_normal(x), atol=2e-3, rtol=0)
