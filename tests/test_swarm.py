"""Swarms are checked here by dense sampling in time, not by the planner's own verifier."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from scripted import lattice, peak_acceleration, scatter, scripted

import tdcfm
from tdcfm.geometry import Box, Disc
from tdcfm.geometry.shape import Union
from tdcfm.interactions import Obstacle
from tdcfm.sde import Brownian
from tdcfm.solution import Paths
from tdcfm.swarm import MAX_BODIES, plan_swarm, verify_swarm
from tdcfm.swarm.contacts import Pairs, brake

RADIUS, HORIZON = 0.2, 10.0


def rooms(door, wall_top=6.0, thickness=0.2, unit=1.0):
    """Two rooms, and a door of that width in the wall between them."""
    half = thickness / 2
    boxes = [([-8, -5], [8, 5]), ([-half, door / 2], [half, wall_top])]
    boxes.append(([-half, -6], [half, -door / 2]))
    hall, upper, lower = (Box(*np.multiply(box, unit)) for box in boxes)
    return Obstacle(~hall | upper | lower)


CROWD, FAR_ROOM, DOOR = lattice([-5, -1.4], [4, 6]), scatter([2, -2], [6, 2]), ([-2, 0], [1.6, 0])
SHIFTED = lattice([3, -1.4], [4, 6])


def check(solution, starts, radius=RADIUS, max_speed=None, **options):
    paths = plan_swarm(solution, starts, radius, max_speed, **options)
    t, x = paths.t.numpy(), paths.x.numpy()
    assert np.array_equal(x[0], starts)
    for share in (0.2, 0.5, 0.8, 1.0):
        now, between = t[:-1] + share * np.diff(t), x[:-1] + share * np.diff(x, axis=0)
        assert min(pdist(frame).min(initial=np.inf) for frame in between) > 2 * radius * 0.99999
        for wall in solution.problem.walls:
            assert wall.distance(now.tolist(), torch.tensor(between)).min() >= radius
    speeds = np.linalg.norm(np.diff(x, axis=0), axis=-1) / np.diff(t)[:, None]
    assert speeds.max() <= (max_speed or math.inf) * (1 + 1e-9)
    if "max_acceleration" in options:
        assert peak_acceleration(t, x) <= options["max_acceleration"]
    off_target = cdist(x[-1], solution.problem.target.points).min(1)
    assert off_target.max() < 2 * radius + 0.1 * np.ptp(x[-1], axis=0).max() + 1e-9
    return t, x


@pytest.fixture(scope="module")
def solved():
    source = scatter([-5, -1.4], [-3.3, 1.4])
    problem = tdcfm.Problem(source, FAR_ROOM, rooms(1.2), Brownian(0.3), HORIZON)
    return tdcfm.solve(problem, tdcfm.GridSolver())


def test_a_solved_crowd_passes_a_door_and_covers_its_target(solved):
    _, x = check(solved, CROWD)
    assert np.allclose(x[-1].mean(0), FAR_ROOM.mean(0), atol=0.3)
    assert np.allclose(x[-1].std(0), FAR_ROOM.std(0), rtol=0.25)


def test_small_bodies_keep_to_the_flow_and_its_timetable(solved):
    starts = solved.problem.source.points[:8].numpy()
    t, x = check(solved, starts, radius=0.03)
    flow = solved.sample(starts, noise=False, times=t[t < HORIZON][::20]).x.numpy()
    assert t[-1] == pytest.approx(HORIZON, rel=0.02)
    for ours, theirs in zip(x[::20], flow, strict=False):
        assert cdist(ours, theirs).min(1).max() < 0.15


@pytest.mark.parametrize("door", [2.15, 3.0, 3.9])
def test_doors_for_one_body_at_a_time_do_not_jam(door):
    check(scripted(CROWD, FAR_ROOM, rooms(door * RADIUS), DOOR), CROWD)


@pytest.mark.parametrize("door", [2.15, 6.0])
def test_a_queue_at_a_door_keeps_an_acceleration_limit_at_little_cost_in_time(door):
    solution = scripted(CROWD, FAR_ROOM, rooms(door * RADIUS), DOOR)
    abrupt = check(solution, CROWD, max_speed=1.5, hurry=True)[0][-1]
    smooth = check(solution, CROWD, max_speed=1.5, hurry=True, max_acceleration=2.0)[0][-1]
    assert smooth < 1.3 * abrupt


def test_one_body_takes_nearly_the_time_of_bang_bang_control():
    solution, start = scripted(CROWD[:1], SHIFTED[:1]), CROWD[:1]
    t, _ = check(solution, start, max_speed=1.0, max_acceleration=0.5, hurry=True)
    assert 8 / 1.0 + 1.0 / 0.5 <= t[-1] < 1.1 * 10


def test_a_smooth_plan_keeps_the_flows_way_round_a_dear_region():
    mud = Obstacle(Disc([-1, 0], 2.0), weight=5.0)
    solution = scripted(CROWD[:4], SHIFTED[:4], mud, via=([-1, 4],))
    _, x = check(solution, CROWD[:4], max_acceleration=5.0)
    assert (x[..., 1].max(0) > 3.3).all()


def test_a_winding_way_that_the_flow_ignores_is_found_and_followed():
    baffles = [Box([k, -5 + 1.2 * (k % 2)], [k + 0.3, 3.8 + 1.2 * (k % 2)]) for k in range(-3, 3)]
    floor = Obstacle(Union((~Box([-8, -5], [8, 5]), *baffles)))
    _, x = check(scripted(CROWD[::4], SHIFTED[1::4], floor), CROWD[::4])
    assert cdist(SHIFTED[1::4], x[-1]).min(1).max() < 0.01


def test_goals_that_the_flow_swaps_across_a_wall_are_swapped_back():
    starts, goals = np.array([[-0.5, -4], [0.5, 4]]), np.array([[-0.5, 4], [0.5, -4]])
    halves = Obstacle(~Box([-8, -5], [8, 5]) | Box([-0.1, -6], [0.1, 6]))
    _, x = check(scripted(starts, goals, halves, ends=goals[::-1]), starts)
    assert np.allclose(x[-1], goals, atol=0.01)


def test_a_sealed_start_is_named():
    closet = Box([-7, 2], [-5, 4]) & ~Box([-6.8, 2.2], [-5.2, 3.8])
    starts = np.vstack([CROWD[:3], [-6, 3]])
    with pytest.raises(ValueError, match=r"row 3 of the starts, at \(-6, 3\), .* sealed off"):
        plan_swarm(scripted(starts, SHIFTED[:4], Obstacle(closet)), starts, RADIUS)


def test_a_long_tunnel():
    check(scripted(CROWD, FAR_ROOM, rooms(2.4 * RADIUS, thickness=3), DOOR), CROWD)


def test_bodies_parked_in_a_dead_end_move_up_for_those_behind():
    floor = Obstacle(~(Box([-8, -5], [0, 5]) | Box([-2, -0.3], [14, 0.3])))
    starts, bays = CROWD[:12], lattice([0.5, 0], [12, 1], 0.5)
    first_come_nearest = bays[np.argsort(np.argsort(np.linalg.norm(starts, axis=1)))]
    _, x = check(scripted(starts, bays, floor, ([-0.5, 0],), first_come_nearest), starts)
    assert cdist(bays, x[-1]).min(1).max() < 0.01


def test_a_tight_pack_right_behind_the_door():
    target = scatter([0.4, -0.9], [2.2, 0.9])
    check(scripted(CROWD, target, rooms(3 * RADIUS), ([-0.5, 0], [0.4, 0])), CROWD)


def test_bodies_too_wide_for_the_flows_door_take_another():
    _, x = check(scripted(CROWD, FAR_ROOM, rooms(1.5 * RADIUS, wall_top=3.5), DOOR), CROWD)
    assert (x[..., 1].max(0) > 3.5).all()


def test_specks_take_long_strides_and_still_park_beside_a_wall():
    bays = lattice([7.998, -1.4], [1, 6])
    t, x = check(scripted(CROWD[:6], bays, rooms(0.3), DOOR), CROWD[:6], radius=0.001)
    assert len(t) < 1000
    assert cdist(bays, x[-1]).min(1).max() < 0.001


def test_a_speed_limit_delays_arrival_and_hurry_hastens_it():
    solution = scripted(CROWD, SHIFTED)
    assert check(solution, CROWD)[0][-1] == pytest.approx(HORIZON)
    assert check(solution, CROWD, max_speed=4.0)[0][-1] == pytest.approx(HORIZON)
    assert check(solution, CROWD, max_speed=0.4)[0][-1] == pytest.approx(20, rel=0.05)
    assert check(solution, CROWD, max_speed=4.0, hurry=True)[0][-1] == pytest.approx(2, rel=0.05)


def test_drones_fill_every_place_of_a_formation():
    ground, angle = lattice([-1.5, -1.5, 0], [6, 6, 1]), np.arange(36) * np.pi / 18
    ring = np.c_[3 * np.cos(angle), np.zeros(36), 5 + 3 * np.sin(angle)]
    blurred = ring + 0.3 * np.random.default_rng(0).standard_normal(ring.shape)
    _, x = check(scripted(ground, ring, Obstacle(Disc([0, 0, 1], 0.5)), ends=blurred), ground)
    assert cdist(ring, x[-1]).min(1).max() < 0.01


def test_goals_are_spread_over_a_target_that_the_flow_covers_badly():
    _, x = check(scripted(CROWD, FAR_ROOM, ends=scatter([2, 1], [3, 2])), CROWD)
    assert np.allclose(x[-1].mean(0), FAR_ROOM.mean(0), atol=0.2)


@pytest.mark.parametrize(
    ("motion", "max_speed"),
    [(lambda t: [0, t - 5], None), (lambda t: [10 - 2 * t, 0], 0.8)],
    ids=["crossing", "head-on and faster"],
)
@pytest.mark.parametrize("limit", [{}, {"max_acceleration": 2.0}], ids=["abrupt", "smooth"])
@pytest.mark.filterwarnings("ignore:Within its limits")
def test_moving_obstacles_are_dodged(motion, max_speed, limit):
    cart = Obstacle(Disc([0, 0], 1.0), motion=motion)
    check(scripted(CROWD, SHIFTED, cart), CROWD, max_speed=max_speed, **limit)


def test_no_plan_is_returned_when_an_obstacle_cannot_be_escaped():
    press = Obstacle(Box([-1, -9], [1, 9]), motion=lambda t: [10 - 2 * t, 0])
    with pytest.raises(RuntimeError, match=r"no safe plan.*moving obstacle"):
        plan_swarm(scripted(CROWD[:2], SHIFTED[:2], press), CROWD[:2], RADIUS, 0.5)


def test_starts_may_touch_each_other_and_stand_still():
    packed = lattice([-5, -1], [5, 5], 2 * RADIUS).astype(np.float32).astype(float)
    check(scripted(packed, FAR_ROOM), packed)
    check(scripted(packed, FAR_ROOM), packed, max_acceleration=2.0)
    _, x = check(scripted(CROWD, CROWD), CROWD)
    assert np.allclose(x, CROWD)


def test_units_do_not_matter():
    plans = []
    for unit, horizon in ((1.0, HORIZON), (1024.0, HORIZON / 64)):
        starts, via = unit * CROWD[:8], unit * np.array(DOOR)
        solution = scripted(starts, unit * FAR_ROOM, rooms(1.2, unit=unit), via, horizon=horizon)
        t, x = check(solution, starts, unit * RADIUS)
        plans.append((t / horizon, x / unit))
    for metres, other in zip(*plans, strict=True):
        assert np.allclose(metres, other, atol=1e-6)


def test_one_seed_gives_one_plan_and_leaves_the_callers_state_alone():
    solution, state = scripted(CROWD, FAR_ROOM, rooms(0.7), DOOR), torch.get_rng_state()
    first, second = (plan_swarm(solution, CROWD[:12], RADIUS, seed=3).x for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"starts": [[-5, 0], [-3, 0], [-3.1, 0]]}, "overlap at rows 1 and 2 of the starts"),
        ({"starts": [[-5, 0], [-5, 0], [-5, 0]]}, r"overlap at rows (\d) and (?!\1)\d"),
        ({"starts": [[-5, 0], [-7.9, 0]]}, "row 1 of the starts.* touches a wall"),
        ({"starts": [[-5, 0, 0]]}, r"shape \(n, 2\)"),
        ({"starts": [[-5, math.nan]]}, "NaN"),
        ({"starts": np.zeros((MAX_BODIES + 1, 2))}, "past the limit"),
        ({"radius": 0}, "radius must be positive"),
        ({"radius": 0.26}, "too wide for the way"),
        ({"max_speed": -1}, "max_speed must be positive"),
        ({"starts": [[-5, 0], [0, 2]]}, r"row 1 of the starts, at \(0, 2\), lies inside a wall"),
        ({"max_acceleration": 0}, "max_acceleration must be positive"),
        ({"downwash": 0.5}, "downwash must be at least 1"),
        ({"floor": 0}, "need 3 dimensions"),
        ({"hurry": True}, "needs a max_speed"),
    ],
)
def test_bad_jobs_are_refused(change, message):
    solution = scripted(CROWD, FAR_ROOM, rooms(0.5), DOOR)
    with pytest.raises(ValueError, match=message):
        plan_swarm(solution, **{"starts": CROWD, "radius": RADIUS, **change})


def test_small_targets_and_other_dimensions_are_refused():
    with pytest.raises(ValueError, match="too small for 24 bodies"):
        plan_swarm(scripted(CROWD, scatter([4, 0], [4.2, 0.2])), CROWD, RADIUS)
    with pytest.raises(ValueError, match="2 or 3 dimensions"):
        plan_swarm(scripted(CROWD[:, :1], CROWD[:, :1]), CROWD[:1, :1], RADIUS)


@pytest.mark.parametrize("seed", range(6))
def test_braking_makes_any_moves_safe(seed):
    rng, dim = np.random.default_rng(seed), 2 + seed % 2
    x = lattice([0] * dim, [4] * dim, 2.1) + rng.uniform(-0.04, 0.04, (4**dim, dim))
    wish = rng.uniform(-0.5, 0.5, x.shape)
    move = brake(wish, Pairs.among(x, 4.0), radius=1.0)
    assert pdist(x + wish).min() < 2 <= min(pdist(x + s * move).min() for s in np.linspace(0, 1))
    assert np.abs(move).sum() > 0


def one_step(*moves):
    return Paths(torch.tensor([0.0, 1.0]), torch.tensor(moves, dtype=torch.float64).transpose(0, 1))


def test_the_verifier_sees_what_happens_between_steps():
    passing = one_step([[-5, 0], [5, 0]], [[5, 0.39], [-5, 0.39]])
    verify_swarm(passing, 0.19)
    with pytest.raises(RuntimeError, match=r"Bodies 0 and 1 overlap at t = 0\.5"):
        verify_swarm(passing, 0.2)
    with pytest.raises(RuntimeError, match="Body 1 touches a wall"):
        verify_swarm(passing, 0.19, [Obstacle(Box([1, 0.57], [1.001, 2]))])
    with pytest.raises(RuntimeError, match="speed limit"):
        verify_swarm(passing, 0.19, max_speed=9.9)
    stacked = one_step([[0, 0, 0], [0, 0, -0.1]], [[-1, 0, 0.5], [1, 0, 0.5]])
    verify_swarm(stacked, 0.2, floor=-0.1)
    with pytest.raises(RuntimeError, match="overlap"):
        verify_swarm(stacked, 0.2, downwash=2)
    with pytest.raises(RuntimeError, match="Body 0 goes below the floor"):
        verify_swarm(stacked, 0.2, floor=0)
    swing = Obstacle(Disc([0, 3], 0.5), motion=lambda t: [0, -12 * t * (1 - t)])
    with pytest.raises(RuntimeError, match="moving obstacle"):
        verify_swarm(one_step([[0, 0], [0, 0]]), 0.2, [swing])
