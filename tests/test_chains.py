"""Each Metropolis move keeps a law that is known by another route, and together they reach it."""

import math

import pytest
import torch

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.interpolants import Scene, TrajectoryOptimised
from tdcfm.interpolants.action import Action
from tdcfm.interpolants.chains import Chains
from tdcfm.sde import Brownian

STEPS, PATHS = 12, 8000
NODES = torch.linspace(-4, 4, 801, dtype=torch.float64)
LEFT, RIGHT = 300, 500  # the nodes at -1 and 1
CASES = {
    "a double well": (None, Brownian(0.8, lambda t, x: 3 * x * (1 - x * x))),
    "a moving ridge": (StateCost(lambda t, x: 12 * (-4 * (x[:, 0] - t) ** 2).exp()), Brownian()),
    "a cost with a jump": (StateCost(lambda t, x: 3.0 * (x[:, 0] > 0.205)), Brownian()),
}


def scene_of(case):
    problem = tdcfm.Problem(
        tdcfm.gaussian([-1.0]), tdcfm.gaussian([1.0]), *CASES[case], steps=STEPS
    )
    return Scene(problem, problem.clock(STEPS), STEPS)


def exact_paths(scene, first, last):
    """Paths of the chain between two nodes, drawn by dynamic programming on a fine line."""
    problem, dt, points, steps = scene.problem, scene.clock.dt, NODES[:, None], []
    for t, variance in zip(scene.clock.times, scene.clock.variance, strict=False):
        aim = points + problem.base_drift(t, points, None) * dt
        cost = problem.field_cost(t, points, None)[:, None] * dt
        steps.append((-(NODES - aim).square() / (2 * variance) - cost).exp())
    ahead = [torch.eye(len(NODES)).double()[last]]
    for step in steps[:0:-1]:
        ahead.insert(0, step @ ahead[0])
    nodes = [torch.full((PATHS,), first)]
    for step, odds in zip(steps, ahead, strict=True):
        gathered = (step * odds).cumsum(1)[nodes[-1]]
        nodes.append(torch.searchsorted(gathered, torch.rand(PATHS, 1) * gathered[:, -1:])[:, 0])
    return NODES[torch.stack(nodes)].float()


def distance(x, y):
    """The largest Wasserstein distance, over the instants, between paths (instants, n)."""
    return float((x.sort().values - y.sort().values).abs().mean(1).max())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("move", ["long blocks", "short blocks", "hop", "retime"])
def test_a_move_keeps_the_bridges_law(case, move):
    scene = scene_of(case)
    before, other = (exact_paths(scene, LEFT, RIGHT) for _ in range(2))
    chains = Chains(Action(scene, range(STEPS + 1), before), before[:, None].clone())
    for _ in range(15):
        if "blocks" in move:
            chains.langevin_in_blocks(12 if "long" in move else 3)
        else:
            getattr(chains, move)()
    assert (chains.x[:, 0] != before).any(0).double().mean() > 0.8
    assert distance(chains.x[:, 0], other) < 0.025


@pytest.mark.parametrize("case", CASES)
def test_straight_lines_relax_to_the_bridges_law(case):
    scene, start = scene_of(case), -torch.ones(PATHS, 1)
    x = TrajectoryOptimised().connect(scene, start, -start).x[..., 0]
    assert distance(x, exact_paths(scene, LEFT, RIGHT)) < 0.03


def round_a_wall(shape, steps, corners, passing):
    """Chains from (-4, 0) to (4, 0) that pass `corners` (n, 2) at the instant `passing`."""
    ends = [tdcfm.gaussian([side, 0], 0.3) for side in (-4, 4)]
    problem = tdcfm.Problem(*ends, Obstacle(shape, 1500), steps=100)
    k = torch.arange(steps + 1.0)[:, None, None]
    x0, x1 = (end.sample(len(corners)).float() for end in ends)
    x = x0.lerp(corners, k / passing).where(
        k < passing, corners.lerp(x1, (k - passing) / (steps - passing))
    )
    scene = Scene(problem, problem.clock(steps), 100)
    return Chains(Action(scene, range(steps + 1), x), x.mT.contiguous())


def test_hops_share_the_paths_evenly_between_two_like_routes():
    corners = torch.tensor([[0, 1.2]] * 400 + [[0, -1.2]] * 3600)
    chains = round_a_wall(Disc([0, 0], 0.8), 12, corners, 6)
    for sweep in range(60):
        chains.langevin_in_blocks((12, 3)[sweep % 2])
        if sweep % 3 == 2:
            chains.hop()
    assert float((chains.x[6, 1] > 0).double().mean()) == pytest.approx(0.5, abs=0.04)


def test_paths_that_round_a_corner_early_come_to_round_it_at_half_time():
    corners = torch.tensor([[0, 4.3]] * 1000)
    chains = round_a_wall(Box([-0.1, -20], [0.1, 4]), 48, corners, 20)
    for _ in range(40):
        chains.langevin_in_blocks(4)
        chains.retime()
    assert float(chains.x[24, 0].mean()) == pytest.approx(0, abs=0.05)


def test_bridges_keep_further_off_the_walls_of_a_slit_than_a_cushion_would_hold_them():
    """The filter keeps a smaller margin there, so agents would touch the walls twice as often."""

    def pressed(shape):
        ends = [tdcfm.gaussian([side, 0.2], 0.01) for side in (-1, 1)]
        slope = StateCost(lambda t, x: 300 * x[:, 1])
        problem = tdcfm.Problem(*ends, Obstacle(shape, 1500) + slope, steps=100)
        pairs = (end.sample(256).float() for end in ends)
        x = TrajectoryOptimised().connect(Scene(problem, problem.clock(100), 100), *pairs).x
        return float((x[20:80, :, 1] < 0.1).double().mean())

    floor = Box([-9, -9], [9, 0])
    assert pressed(floor | Box([-9, 0.6], [9, 9])) < pressed(floor) / 4


@pytest.mark.parametrize("swap_tails", [True, False])
def test_swapped_tails_give_the_entropic_coupling(swap_tails):
    problem = tdcfm.Problem(tdcfm.gaussian([0.0]), tdcfm.gaussian([0.0]), steps=24)
    x0 = torch.randn(PATHS, 1)
    x = (
        TrajectoryOptimised(swap_tails=swap_tails)
        .connect(Scene(problem, problem.clock(24), 24), x0, -x0)
        .x
    )
    covariance = float(x[[0, -1], :, 0].cov()[0, 1])
    assert covariance == pytest.approx((5**0.5 - 1) / 2 if swap_tails else -1, abs=0.04)


def test_a_proposal_at_which_the_drift_overflows_is_only_rejected():
    dynamics = Brownian(2.0, lambda t, x: -x * (3 * x * x).exp())
    problem = tdcfm.Problem(
        *(tdcfm.gaussian([side], 0.1) for side in (-0.5, 0.5)), None, dynamics, steps=200
    )
    start = torch.full((500, 1), -0.5)
    bridges = TrajectoryOptimised().connect(Scene(problem, problem.clock(200), 200), start, -start)
    assert bridges.x.abs().max() < 1.6 and bridges.forward.isfinite().all()


def test_bridges_feel_a_smooth_cost_in_hundreds_of_dimensions():
    """Under F = x² ω² / 2, the mean between two ends at 1 sags to 1 / cosh(ω / 2)."""
    dim, ends = 400, torch.ones(64, 400)
    cost = StateCost(lambda t, x: 2 * x.square().sum(1))
    problem = tdcfm.Problem(*[tdcfm.gaussian([1] * dim)] * 2, cost)
    bridges = TrajectoryOptimised().connect(Scene(problem, problem.clock(24), 24), ends, ends)
    assert float(bridges.x[12].mean()) == pytest.approx(1 / math.cosh(1), abs=0.03)
