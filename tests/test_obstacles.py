"""Training among obstacles, scored against the grid solver or against geometry."""

import pytest
import torch

import tdcfm
from tdcfm.geometry import Box, Disc, SignedDistance
from tdcfm.interactions import Congestion, Obstacle, StateCost
from tdcfm.interpolants import BrownianBridge
from tdcfm.losses import IPF, TD
from tdcfm.nets import PlainNet
from tdcfm.sde import Brownian

MODEST = tdcfm.FBSDESolver(pairs=2048, warm_up=200, updates=50, stages=1, batch=512)


def across(interaction, sigma=1.0, steps=None, reach=4):
    ends = (tdcfm.gaussian([side * reach, 0], std=0.4) for side in (-1, 1))
    return tdcfm.Problem(*ends, interaction, Brownian(sigma), steps=steps)


def touching(shape, paths):
    return float(shape.touches(paths.x[:-1], paths.x[1:]).any(0).double().mean())


def test_the_defaults_come_close_to_the_exact_bridge_through_the_neck():
    solution = tdcfm.solve(tdcfm.presets.vneck())
    exact = tdcfm.solve(solution.problem, tdcfm.GridSolver(margin=0))
    forward = tdcfm.distance_from_exact(solution, exact, n=8000)
    backward = tdcfm.distance_from_exact(solution.reversed(), exact, n=2000)
    assert forward.kl < 0.4 and backward.kl < 0.45
    assert forward.hit_share < 0.01
    assert forward.log_density_error < 0.2 and forward.flow_sliced_w1 < 0.05
    assert {"FlowMatching", "IPF", "TD"} <= set(solution.history[-1])
    assert solution.report().converged


def test_a_neck_stays_open_where_its_shape_understates_the_room():
    neck = tdcfm.presets.vneck()
    shape = neck.walls[0].shape
    solution = tdcfm.solve(
        tdcfm.Problem(neck.source, neck.target, Obstacle(shape), steps=neck.steps), MODEST
    )
    for noise in (True, False):
        paths = solution.sample(2000, noise=noise, seed=0)
        assert touching(shape, paths) <= 0.001 * noise
        assert (paths.x[-1, :, 0] > 4).all()


def test_keeping_out_of_a_dead_end_with_thin_walls():
    trap = Box([0.5, -2], [0.52, 2]) | Box([-2, 2], [0.52, 2.02]) | Box([-2, -2.02], [0.52, -2])
    solution = tdcfm.solve(across(Obstacle(trap), sigma=0.7), MODEST)
    noisy, smooth = (solution.sample(4000, noise=noise, seed=0) for noise in (True, False))
    assert touching(trap, noisy) <= 0.001 and touching(trap, smooth) == 0
    arrived = noisy.x[-1, noisy.x[-1, :, 0] > 1]
    assert len(arrived) > 0.99 * 4000
    assert (arrived.mean(0) - torch.tensor([4, 0])).norm() < 0.1
    assert arrived.std(0).tolist() == pytest.approx([0.4, 0.4], rel=0.15)


def test_a_soft_obstacle_is_partly_crossed():
    marsh = Disc([0, 0.2], 1.0)
    solution = tdcfm.solve(across(Obstacle(marsh, weight=10)), MODEST)
    assert 0.15 < touching(marsh, solution.sample(2000, seed=0)) < 0.85
    assert tdcfm.distance_from_exact(solution, n=4000).kl < 0.15


@pytest.mark.parametrize(
    "interaction",
    [
        StateCost(lambda t, x: 40.0 * (x.norm(dim=1) < 1)),
        Obstacle(Disc([0, -2], 0.8), weight=1500, motion=lambda t: [0, 4 * t]),
        Obstacle(Disc([0, 0.5], 1.0), weight=1500) + 10 * Congestion(),
    ],
    ids=["a cost with jumps", "a moving wall", "a crowd"],
)
def test_other_costs_against_the_grid_solver(interaction):
    solution = tdcfm.solve(across(interaction, steps=100), MODEST)
    assert tdcfm.distance_from_exact(solution, n=1000).kl < 1.0
    assert solution.report(n=2048).converged


def test_a_signed_distance_in_five_dimensions():
    pillar = SignedDistance(lambda x: x[:, :2].norm(dim=1) - 1)
    ends = (tdcfm.gaussian([side, 0, 0, 0, 0], std=0.5) for side in (-4, 4))
    solver = tdcfm.FBSDESolver(pairs=2048, warm_up=200, updates=50, stages=1, rounds=2)
    paths = tdcfm.solve(tdcfm.Problem(*ends, Obstacle(pillar)), solver).sample(3000, seed=0)
    assert touching(pillar, paths) <= 0.001
    assert paths.x[-1].std(0).tolist() == pytest.approx([0.5] * 5, rel=0.15)


def test_ipf_and_td_alone_steer_round_a_hill():
    hill = StateCost(lambda t, x: 30 * (-x.square().sum(1)).exp())
    problem = across(hill, steps=50, reach=3)
    sizes = {"stages": 6, "updates": 60, "batch": 256, "pairs": 1024, "paths": 300}
    solver = tdcfm.FBSDESolver(IPF() + TD(), BrownianBridge(), net=PlainNet, **sizes)
    blind = tdcfm.solve(across(None, steps=50, reach=3), tdcfm.GridSolver(spacing=0.1))

    def paid(solution):
        return float(hill.fn(0, solution.sample(1000, seed=0).x.flatten(0, 1)).mean())

    solution = tdcfm.solve(problem, solver)
    assert paid(solution) < 0.7 * paid(blind)
    assert (solution.sample(1000, seed=0).x[-1].mean(0) - torch.tensor([3, 0])).norm() < 0.2


def test_the_answer_does_not_depend_on_units(quick):
    def solved(metre, second):
        ends = (tdcfm.gaussian([side * metre, 0], std=0.5 * metre) for side in (-4, 4))
        costs = Obstacle(Disc([0, 0.5 * metre], metre), 1500 / second) + Congestion(metre) / second
        problem = tdcfm.Problem(*ends, costs, Brownian(metre / second**0.5), second, steps=50)
        return tdcfm.solve(problem, quick()).sample(4000, seed=0).x / metre

    plain, restated = solved(1.0, 1.0), solved(1000.0, 1 / 60)
    assert (plain.mean(1) - restated.mean(1)).abs().max() < 0.1
    assert (plain.std(1) - restated.std(1)).abs().max() < 0.1


def test_a_target_that_is_walled_in_is_refused():
    ring = Disc([4, 0], 2.5) & ~Disc([4, 0], 2.0)
    with pytest.raises(ValueError, match="reach"):
        tdcfm.solve(across(Obstacle(ring)), tdcfm.FBSDESolver())


def test_a_thin_wall_with_a_weight_is_not_jumped():
    fence = Box([-0.02, -30], [0.02, 4])
    solution = tdcfm.solve(across(Obstacle(fence, weight=1500), steps=100), MODEST)
    x = solution.sample(2000, seed=0).x
    crossing = x[..., 0].abs().argmin(0)
    assert (x[crossing, torch.arange(2000), 1] > 3.5).double().mean() > 0.99
    assert solution.report().converged


def test_a_tight_corner_does_not_make_agents_late():
    wall = Box([-0.05, -50], [0.05, 2]) | Box([-0.05, 3], [0.05, 50])
    end = tdcfm.solve(across(Obstacle(wall), sigma=0.5), MODEST).sample(2000, seed=0).x[-1]
    assert (end.mean(0) - torch.tensor([4, 0])).norm() < 0.08
