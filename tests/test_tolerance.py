"""The neural solver's defaults on ends and drifts unlike the presets', and its stopping rule."""

import math

import pytest
import torch
from torch import nn

import tdcfm
from tdcfm.couplings import Entropic
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.losses import FlowMatching, Loss
from tdcfm.nets import GuidedNet
from tdcfm.sde import Brownian, LinearDrift

G = tdcfm.gaussian


def gaps(solution):
    return [row["gap"] for row in solution.history if "gap" in row]


def planted(atoms, width, n):
    """Ends, and the drift, of Brownian paths from N(0, I) weighted by a mixture at t = 1."""

    def shares(t, x):
        return (-torch.cdist(x, atoms).square() / (2 * (1 - t + width**2))).softmax(1)

    def drift(t, x):
        return (shares(t, x) @ atoms - x) / (1 - t + width**2)

    x0, slope = torch.randn(n, atoms.shape[1]), width**2 / (1 + width**2)
    chosen = atoms[shares(0, x0).multinomial(1)[:, 0]]
    return (
        G([0] * atoms.shape[1]),
        chosen.lerp(x0, slope) + slope**0.5 * torch.randn_like(x0),
        drift,
    )


@pytest.mark.parametrize("dim", [2, 12])
def test_an_easy_problem_with_a_hard_shape_stops_after_one_attempt(dim):
    angles = torch.linspace(0, 9, 80)[:, None]
    source, target, exact = planted(
        (angles + torch.rand(dim) * 6).sin() * (1 + angles / 4) / dim**0.5, 0.25, 12_000
    )
    solution, errors = tdcfm.solve(tdcfm.Problem(source, target)), []

    def observe(k, x, drift, x_next):
        errors.append((drift - exact(k / solution.steps, x)).square().sum(1).mean() / 2)

    solution.sample(500, seed=0, times=[1.0], observe=observe)
    assert sum(errors) / solution.steps < 0.05
    assert len(gaps(solution)) == 1 and solution.report().converged


def test_clusters_in_many_dimensions_are_joined_under_weak_noise():
    def cells(seed):
        random = torch.Generator().manual_seed(seed)
        centres, stretch = (torch.randn(4, 16, generator=random) for _ in range(2))
        return (6 * centres + (1 + stretch.abs()) * torch.randn(400, 4, 16)).flatten(0, 1)

    problem = tdcfm.Problem(cells(1), cells(2), dynamics=Brownian(0.8), steps=100)
    report = tdcfm.solve(problem, tdcfm.FBSDESolver(stages=0, warm_up=0, pairs=256)).report(n=1024)
    assert report.converged and report.gap < 0.02 * report.control_cost


def test_a_barrier_is_crossed_at_any_moment_and_a_tolerance_sets_the_attempts(tmp_path):
    well = Brownian(1.0, lambda t, x: 20 * x * (1 - x * x))
    problem = tdcfm.Problem(G([-1.0], 0.15), G([1.0], 0.15), None, well, steps=150)
    solver, seen = tdcfm.FBSDESolver(pairs=1024, batch=256, tolerance=0.01), []

    def interrupt(progress):
        seen.append(progress.figures)
        if progress.done == 7 and len(seen) == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tdcfm.solve(problem, solver, callback=interrupt, checkpoint=tmp_path / "checkpoint")
    solution = tdcfm.solve(problem, solver, checkpoint=tmp_path / "checkpoint")
    first, *later = gaps(solution)
    assert seen[-1]["gap"] == first and min(first, *later) < 0.6
    grid = tdcfm.solve(problem, tdcfm.GridSolver())
    halfway = (each.sample(4000, seed=0, times=[0.5]).x for each in (solution, grid))
    ours, exact = (float((x.abs() < 0.5).double().mean()) for x in halfway)
    assert ours == pytest.approx(exact, abs=0.07)
    content = tdcfm.FBSDESolver(pairs=128, batch=32, tolerance=50)
    assert len(gaps(tdcfm.solve(problem.changed(steps=50), content))) == 1


def test_a_drift_that_couples_the_axes():
    ends = (G([side, 0], [2, 0.2]) for side in (-10, 10))
    problem = tdcfm.Problem(*ends, None, Brownian(1.0, LinearDrift([[0, 10], [0, 0]])), 2.0, 100)
    solution = tdcfm.solve(problem, tdcfm.FBSDESolver(pairs=1024, batch=256, tolerance=0.3))
    # The mean of the velocity solves a linear-quadratic problem, and is 1.456 at half time.
    assert float(solution.sample(4000, seed=0, times=[1.0]).x[0, :, 1].mean()) == pytest.approx(
        1.456, abs=0.07
    )


@pytest.mark.parametrize("walls", [None, Obstacle(Disc([0, 0], 0.8))], ids=["open", "a wall"])
def test_a_target_of_points_is_met_at_its_points(quick, walls):
    docks = tdcfm.samples([[3.0, -1], [3, 1], [4, 0], [4, 1]], weights=[1, 1, 1, 3])
    solution = tdcfm.solve(
        tdcfm.Problem(G([-3, 0], 0.5), docks, walls), quick(pairs=2048, warm_up=200)
    )
    ends = solution.sample(2000, noise=False, seed=0, times=[1.0]).x[0]
    away, dock = torch.cdist(ends.double(), docks.points).min(1)
    assert (away < 0.1).double().mean() > 0.98
    assert (dock.bincount() / 2000).tolist() == pytest.approx(docks.shares.tolist(), abs=0.04)


def test_agents_held_up_behind_a_wall_still_find_the_way_round(quick):
    wall = Obstacle(Box([-0.3, -20], [0.3, 3]), 1500)
    problem = tdcfm.Problem(G([-6, 0], 0.5), G([6, 0], 0.5), wall, steps=100)
    solution = tdcfm.solve(problem, quick(stages=0, warm_up=400, batch=512))
    x = solution.sample(500, seed=0, times=[0.4]).x[0]
    for step in range(80, 100):  # they have stood still for two fifths of the time
        x = x + solution.drift(step / 100, x) / 100 + torch.randn_like(x) / 10
    assert x[:, 0].min() > 1


def test_steps_follow_a_target_that_is_narrow_beside_the_noise(quick):
    solution = tdcfm.solve(tdcfm.Problem(G([-2]), G([2]), dynamics=Brownian(12.0)), quick())
    assert float(solution.sample(2000, seed=0, times=[1.0]).x.std()) == pytest.approx(1, abs=0.07)
    with pytest.raises(ValueError, match="sigma is too large for this target"):
        tdcfm.solve(tdcfm.Problem(G([2.35, 48.85], 0.001), G([2.36, 48.86], 0.001)))


def test_steps_follow_an_obstacles_motion():
    swing = Obstacle(Disc([0, 0], 0.3), motion=lambda t: [0, 3 * math.cos(2 * math.pi * t)])
    problem = tdcfm.Problem(G([-4, 0], 0.5), G([4, 0], 0.5), swing, Brownian(0.3), 10.0)
    solution = tdcfm.solve(problem, tdcfm.FBSDESolver(pairs=64, warm_up=0, stages=0))
    assert 3 * 2 * math.pi * solution.clock.dt < 0.6 + 0.3 * solution.clock.dt**0.5


@pytest.mark.parametrize("walls", [None, Obstacle(Disc([0, 0], 0.8))], ids=["open", "a wall"])
def test_one_outlier_draws_only_its_own_share(quick, walls):
    target = torch.cat([G([4, 0], 0.5).sample(2000), torch.full((1, 2), 9999.0)])
    solution = tdcfm.solve(
        tdcfm.Problem(G([-4, 0], 0.5), target, walls), quick(pairs=4096, warm_up=200)
    )
    ends = solution.sample(5000, seed=0, times=[1.0]).x[0]
    assert ((ends - torch.tensor([4, 0])).norm(dim=1) > 3).double().mean() < 0.003


def test_a_net_of_ones_own_gets_the_features_and_the_first_guess(quick, tmp_path):
    class Mine(GuidedNet):
        def build_trunk(self, inputs, outputs):
            return nn.Sequential(nn.Linear(inputs, 48), nn.Tanh(), nn.Linear(48, outputs))

    problem = tdcfm.Problem(
        G([-3, 0], 0.5), G([3, 0], 0.5), Obstacle(Disc([0, 0.3], 0.7), 1500), steps=100
    )
    solution = tdcfm.solve(problem, quick(net=Mine, pairs=2048, warm_up=200))
    assert tdcfm.distance_from_exact(solution, n=1000).kl < 1
    solution.save(tmp_path / "mine")
    x = torch.randn(5, 2)
    assert torch.equal(
        tdcfm.load(tmp_path / "mine", net=Mine).drift(0.3, x), solution.drift(0.3, x)
    )


def loss_of(call=lambda self, batch: batch.bridges.net.value.mean(), **members):
    return (
        FlowMatching() + type("Mine", (Loss,), {"__call__": call, "uses": ("bridges",)} | members)()
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": loss_of(uses=("on_polcy",))}, "Mine.uses is .*on_polcy"),
        ({"loss": loss_of(scale=nn.Parameter(torch.ones(1)))}, "Mine holds a Parameter"),
        ({"loss": loss_of(lambda self, batch: batch.bridges.net.value)}, "must return one number"),
        ({"tolerance": 0.1}, "cannot go with"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(quick, settings, message):
    with pytest.raises(ValueError, match=message):
        tdcfm.solve(tdcfm.Problem(G([0.0]), G([1.0])), quick(**settings))


def test_a_loss_is_told_where_its_points_are(quick):
    seen = []

    def look(self, batch):
        seen.extend((part.t, part.x) for part in (batch.bridges, batch.on_policy))
        return 0 * batch.bridges.net.value.sum()

    problem = tdcfm.Problem(G([0.0], 0.3), G([40.0], 0.3), horizon=2.0)
    tdcfm.solve(problem, quick(loss=loss_of(look, uses=("bridges", "on_policy"))))
    assert seen and all((x[:, 0] - 20 * t).abs().max() < 4.5 for t, x in seen)


@pytest.mark.parametrize(
    ("weight", "coupling", "keeps_the_bridge"),
    [(0.0, None, True), (60.0, None, False), (None, Entropic(), True)],
)
def test_an_intricate_end_is_met_beside_a_cost_or_a_coupling(
    quick, weight, coupling, keeps_the_bridge
):
    turns = torch.linspace(0, 12, 120)[:, None]
    coil = torch.cat([turns.cos(), turns.sin()], 1) * (0.5 + turns / 4)
    source, target, exact = planted(coil, 0.12, 8000)
    slope = None if weight is None else StateCost(lambda t, x: weight * x[:, 1])
    problem = tdcfm.Problem(source, target, slope, steps=50)
    solution = tdcfm.solve(problem, quick(stages=0, warm_up=0, pairs=512, coupling=coupling))
    assert (solution.policy.net.frame.bridge is not None) == keeps_the_bridge
    x = solution.sample(2000, seed=0, times=[0.5]).x[0]
    if keeps_the_bridge:
        assert (solution.drift(0.5, x) - exact(0.5, x)).square().sum(1).mean() < 0.1
    else:  # the mean obeys m'' = weight, and so sags by an eighth of that
        level = float(target[:, 1].mean()) / 2
        assert float(x[:, 1].mean()) == pytest.approx(level - weight / 8, abs=0.4)
