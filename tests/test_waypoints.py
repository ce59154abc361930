"""Problems with waypoints, whose legs are bridges that are known in closed form."""

import math

import pytest
import torch

import tdcfm
from tdcfm import gaussian
from tdcfm.geometry import Disc
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.sde import Brownian, LinearSchedule

HOME, STOP = gaussian([0.0], 0.5), gaussian([3.0], 0.8)
TURN = 0.337  # between two steps of any round clock
QUICK = tdcfm.FBSDESolver(stages=0, warm_up=30, pairs=2048, batch=256)


def round_trip(**changes):
    return tdcfm.Problem(HOME, HOME, **{"steps": 60, "waypoints": {TURN: STOP}} | changes)


@pytest.fixture(scope="module", params=[QUICK, tdcfm.GridSolver()], ids=["neural", "grid"])
def solution(request):
    return tdcfm.solve(round_trip(), request.param)


def spread_halfway(a, b, noise):
    return math.sqrt((a**2 + b**2 + math.sqrt(noise**2 + 4 * a**2 * b**2)) / 4)


@pytest.mark.parametrize("noise", [True, False])
def test_the_crowd_meets_a_waypoint_and_bridges_each_leg(solution, noise):
    times = [TURN / 2, TURN, (1 + TURN) / 2, 1.0]
    spreads = [spread_halfway(0.5, 0.8, TURN), 0.8, spread_halfway(0.8, 0.5, 1 - TURN), 0.5]
    for way, when in ((solution, times), (solution.reversed(), [1 - t for t in times])):
        x = way.sample(4000, noise, seed=0, times=when).x
        assert x.mean((1, 2)).tolist() == pytest.approx([1.5, 3, 1.5, 0], abs=0.07)
        assert x.std((1, 2)).tolist() == pytest.approx(spreads, rel=0.07)


def test_a_waypoint_is_an_instant_of_the_clock(solution):
    paths = solution.sample(3, seed=0)
    assert TURN in paths.t.tolist() and len(paths.t) == solution.steps + 1 == 61
    assert [leg.problem.horizon for leg in solution.legs] == [TURN, 1 - TURN]
    assert solution.legs[0].legs == (solution.legs[0],)


def test_the_fields_are_those_of_the_legs(solution):
    t, x = torch.tensor([TURN / 2, (1 + TURN) / 2]), torch.tensor([[1.5], [1.5]])
    speeds = [3 / TURN, -3 / (1 - TURN)]
    assert solution.velocity(t, x)[:, 0].tolist() == pytest.approx(speeds, rel=0.05)
    back = solution.reversed()
    assert torch.allclose(back.velocity(1 - t, x), -solution.velocity(t, x), atol=1e-3)
    both = solution.value(t, x) + back.value(1 - t, x)
    assert torch.allclose(both, solution.log_density(t, x), atol=1e-3)
    at_stop = torch.tensor([[3.0]])
    assert solution.drift(TURN, at_stop) < 0 and back.drift(1 - TURN, at_stop) < 0
    crowd = STOP.sample(20_000)
    jump = solution.value(TURN, crowd) - solution.value(TURN - 1e-6, crowd)
    assert abs(float(jump.mean())) < 0.1 * float(jump.std())


def test_legs_see_costs_drifts_noise_and_motion_at_their_true_times():
    cart = Obstacle(Disc([-9.0], 0.5), motion=lambda t: [t])
    dynamics = Brownian(LinearSchedule(1, 4), lambda t, x: t * x)
    problem = round_trip(
        interaction=StateCost(lambda t, x: t + x[:, 0]) + cart,
        dynamics=dynamics,
        horizon=3.0,
        waypoints={2.0: STOP, 1.0: HOME},
    )
    x = torch.ones(1, 1)
    for leg, t in ((problem.legs[1], 0.25), (problem.reversed().legs[1].reversed(), 0.25)):
        assert (leg.source, leg.target, leg.steps) == (HOME, STOP, 20)
        assert leg.field_cost(t, x, None).item() == 2.25
        assert leg.base_drift(t, x, None).item() == 1.25
        assert leg.dynamics.noise(t) == pytest.approx(2.25)
        assert leg.free_space.distance(t, x).item() == 8.25


def test_one_marginal_at_both_ends_is_drawn_at_each_end_s_time():
    lid = Obstacle(Disc([1.5], 0.6), motion=lambda t: [20 * (1 - t)])
    problem = tdcfm.Problem(HOME, HOME, lid)
    first, last = (problem.draw(end, 2000) for end in problem.constraints)
    assert first.max() > 1.1 and last.max() <= 0.9


def test_saving_checkpoints_and_progress(tmp_path):
    def stated():
        return round_trip(interaction=StateCost(lambda t, x: t * x[:, 0]), steps=12)

    news, checkpoint = [], tmp_path / "run.safetensors"
    solver = tdcfm.FBSDESolver(stages=1, warm_up=5, updates=2, pairs=64, batch=64)

    def interrupt(progress):
        if progress.figures.get("leg") == 2:
            raise KeyboardInterrupt

    whole = tdcfm.solve(stated(), solver, callback=news.append)
    done = [each.done for each in news]
    assert done == sorted(done) and done[-1] == news[-1].total
    with pytest.raises(KeyboardInterrupt):
        tdcfm.solve(stated(), solver, callback=interrupt, checkpoint=checkpoint)
    tdcfm.solve(stated(), solver, checkpoint=checkpoint).reversed().save(tmp_path / "back")
    loaded = tdcfm.load(tmp_path / "back", stated())
    assert torch.equal(loaded.sample(5, seed=0).x, whole.reversed().sample(5, seed=0).x)
    other = round_trip(interaction=stated().interaction, steps=12, waypoints={TURN: HOME})
    with pytest.raises(ValueError, match="another problem"):
        tdcfm.load(tmp_path / "back", other)


@pytest.mark.parametrize(
    ("waypoints", "words"),
    [
        ({1.0: STOP}, "strictly between 0 and the horizon"),
        ({math.nan: STOP}, "waypoint's time holds NaN"),
        ({0.5: STOP, 0.5 + 1e-9: HOME}, "no time"),
        ({0.5: gaussian([0, 0])}, "dimension 1 and the waypoint at t = 0.5 2"),
        ({0.5: None}, "waypoint at t = 0.5 must be a distribution"),
        ([STOP], "must map times"),
        ({0.5: [[0.0], [7.0]]}, r"row 1 of the waypoint at t = 0.5, at \(7\), lies inside a wall"),
    ],
)
def test_bad_waypoints_are_named(waypoints, words):
    with pytest.raises(ValueError, match=words):
        round_trip(waypoints=waypoints, interaction=Obstacle(Disc([7.0], 0.5)))
