"""Walls, their motion, and points that are on them, in them or sealed off by them."""

import math

import numpy as np
import pytest
import torch

import tdcfm
from tdcfm import gaussian
from tdcfm.geometry import Box, Disc, FloorPlan, Polygon, Quadric, SignedDistance
from tdcfm.interactions import Obstacle
from tdcfm.interpolants import Scene
from tdcfm.interpolants.routes import find_routes, survey_routes
from tdcfm.sde import Brownian
from tdcfm.solution import Policy, Solution

LEFT, RIGHT = gaussian([-4, 0], 0.5), gaussian([4, 0], 0.5)
QUICK = tdcfm.FBSDESolver(stages=0, warm_up=60, pairs=512, batch=256)


def routes_of(problem, n=512):
    x0, x1 = (problem.draw(end, n).float() for end in problem.constraints)
    return find_routes(Scene(problem, problem.clock(100), 100), x0, x1)


def test_the_free_space_knows_the_nearest_wall_at_each_time():
    cart = Obstacle(Disc([0, 2], 1.0), clearance=0.5, motion=lambda t: [0, 2 * t])
    costs = cart + Obstacle(Box([-1, -3], [1, -2]), 1500) + Obstacle(Disc([0, 0], 1.0), weight=1)
    space = tdcfm.Problem(LEFT, RIGHT, costs).free_space
    t, x = torch.tensor([0.0, 1.0]), torch.tensor([[[0, 0], [0, 0.75], [0, 2.0]]] * 2)
    distance, normal = space.distance_and_normal(t, x)
    assert torch.allclose(distance, torch.tensor([[0.5, -0.25, -1.5], [2, 1.75, 0.5]]))
    assert normal[:, 0].tolist() == [[0, -1], [0, 1]]
    assert space.blocked(t, x).tolist() == [[False, False, True], [False] * 3]
    waiting = torch.tensor([[0.9, 3.0], [1.2, 3.0]])  # while the cart goes by
    assert space.touches(0.0, waiting, 1.0, waiting).tolist() == [True, False]
    assert space.touches(0.0, waiting, 1.0, waiting, margin=0).all()
    assert [len(part.walls) for part in (space, space.still, space.keep_out)] == [2, 1, 1]


def test_a_motion_is_asked_once_for_the_same_times_until_it_changes():
    calls, speed = [], [1.0]
    cart = Obstacle(Disc([0], 1.0), motion=lambda t: calls.append(t) or [speed[0] * t])
    times = torch.arange(50.0)
    assert cart.displacement(times).equal(cart.displacement(times)) and len(calls) == 51
    speed[0] = 2.0
    assert cart.displacement(times)[:, 0].equal(2 * times.double())


def test_the_share_inside_a_disc_is_its_chord():
    height = torch.linspace(0, 1.5, 16, dtype=torch.float64)
    a, b = (torch.stack([torch.full_like(height, x), height], 1) for x in (-2, 3))
    chord = 2 * (1.25**2 - height**2).relu().sqrt() / 5
    share = Disc([0, 0], 1.0).share_inside(a, b, clearance=0.25, halvings=8)
    assert (share >= chord - 1e-9).all() and (share < chord + 0.01).all()


@pytest.mark.parametrize("period", [1.0, 100 / 128, 3.7])
def test_steps_follow_a_motion_that_a_round_clock_would_see_as_still(period):
    def motion(t):
        return [0, 3 * math.cos(2 * math.pi * t / period)]

    swing = Obstacle(Disc([0, 0], 0.3), motion=motion)
    steps = tdcfm.Problem(LEFT, RIGHT, swing, Brownian(0.1), horizon=100).steps_for_motion
    travel = 3 * 2 * math.pi / period * 100 / steps  # in a step, at top speed
    assert 0.45 < travel < 0.65  # about its own width


def test_slow_motions_and_jumps_need_no_more_steps():
    for motion in (None, lambda t: [0, 4 * t - 2], lambda t: [0, 3.0 * (t > 0.5)]):
        cart = Obstacle(Disc([0, 0], 0.5), motion=motion)
        assert tdcfm.Problem(LEFT, RIGHT, cart).steps_for_motion <= 100


def test_a_point_in_a_wall_is_named_and_a_cloud_is_cut_off():
    room = FloorPlan([Polygon([(-7, -3), (7, -3), (7, 3), (-7, 3)])])
    walls = Obstacle(room | Disc([0, 0], 1.0))
    for bad in ([0.0, 0.5], [-8.0, 2.0]):
        fleet = np.array([[-4.0, k / 10] for k in range(11)] + [bad])
        with pytest.raises(ValueError, match=r"row 11 of the source, at \(.*wall or outside"):
            tdcfm.Problem(fleet, RIGHT, walls)
        with pytest.raises(ValueError, match="row 11 of the target"):
            tdcfm.Problem(RIGHT, fleet, walls)
        with pytest.raises(ValueError, match="row 11 of the starts"):
            Solution(tdcfm.Problem(LEFT, RIGHT, walls), Wind(), 10, "wind").sample(fleet)
    with pytest.warns(UserWarning, match=r"row 2000 of the source.*4 more.*cut off"):
        cloud = tdcfm.Problem(torch.cat([LEFT.sample(2000), torch.zeros(5, 2)]), RIGHT, walls)
    assert cloud.draw(cloud.constraints[0], 4010).any(1).all()


def test_a_start_or_a_goal_in_a_sealed_room_is_named():
    cell = Obstacle(Box([-3, 2], [-1, 4]) & ~Box([-2.8, 2.2], [-1.2, 3.8]))
    fleet = LEFT.sample(60)
    fleet[41] = torch.tensor([-2, 3])
    with pytest.raises(ValueError, match=r"from row 41 of the source, at \(-2, 3\), to the target"):
        tdcfm.solve(tdcfm.Problem(fleet, RIGHT, cell), QUICK)
    with pytest.raises(ValueError, match="to row 41 of the target"):
        routes_of(tdcfm.Problem(RIGHT, fleet, cell))


def test_a_start_in_a_sealed_room_is_named_by_a_solution_too():
    cell = Box([-3, 2], [-1, 4]) & ~Box([-2.8, 2.2], [-1.2, 3.8])
    solution = tdcfm.solve(tdcfm.Problem(LEFT, RIGHT, Obstacle(cell)), QUICK)
    behind, within = [-2.0, 4.5], [-2.0, 3.0]
    assert solution.sample([behind], times=[0]).x.tolist() == [[behind]]
    with pytest.raises(ValueError, match=r"walls cut row 1 of the starts, at \(-2, 3\), off"):
        solution.sample([behind, within])


def test_routes_pass_a_door_whose_width_and_detour_are_measured():
    wall = Box([-0.1, -50], [0.1, 2.5]) | Box([-0.1, 3.5], [0.1, 50])
    problem = tdcfm.Problem(LEFT, RIGHT, Obstacle(wall))
    corners = routes_of(problem)
    assert wall.touches(corners[:-1], corners[1:]).any(0).sum() <= 2
    survey = survey_routes(problem, corners[0], corners[-1])
    assert survey.passage == pytest.approx(0.5, abs=0.1)
    assert survey.journey == pytest.approx(2 * math.hypot(4, 2.8), rel=0.05)


@pytest.mark.parametrize(
    "ground", [Box([-9, -9, -1], [9, 9, 0]), SignedDistance(lambda x: x[:, 2])], ids=["box", "own"]
)
def test_setting_off_from_a_surface_is_no_touch(ground):
    a = torch.zeros(4, 3)
    b = torch.tensor([[0, 0, 1.0], [3, 0, 0.01], [1, 0, 0], [3, 0, -0.01]])
    for ends in ((a, b), (b, a)):
        assert ground.touches(*ends).tolist() == [False, False, False, True]
    assert Box([-9, -9, -1e-5], [9, 9, 0]).touches(a, -b)[0]


@pytest.mark.parametrize("clearance", [0.0, 0.1])
def test_drones_take_off_from_the_ground(clearance):
    ground = Box([-9, -9, -1], [9, 9, 0])
    pad = [[x, y, 0.0] for x in (-1, 0, 1) for y in (-1, 1)]
    costs = Obstacle(ground, clearance=clearance)
    problem = tdcfm.Problem(pad, gaussian([0, 0, 3], 0.4), costs, Brownian(0.3), steps=50)
    x = tdcfm.solve(problem, QUICK).sample(1000, seed=0).x
    assert ground.touches(x[:-1], x[1:]).any(0).sum() <= 1
    assert x[-1].mean(0).tolist() == pytest.approx([0, 0, 3], abs=0.1)


class Wind(Policy):
    """Carries everyone 8 to the right, whatever the problem."""

    dtype, device = torch.float32, torch.device("cpu")
    value = log_density = population = None

    def velocity(self, t, x):
        return torch.tensor([8.0, 0]).expand_as(x)

    def drift(self, t, x, backward):
        return self.velocity(t, x)


def test_the_flow_lands_on_goals_that_are_near_and_in_sight():
    docks, screen = [[4.0, 0], [4, 5]], Obstacle(Box([3, 5.1], [5, 5.11]))
    solution = Solution(tdcfm.Problem(LEFT, docks, screen), Wind(), 100, "wind")
    starts = torch.tensor([[-4, 0.3], [-4.2, 4.9], [-4, 0.9], [-4, 5.3]])
    ends = solution.sample(starts, noise=False).x[-1]
    assert torch.allclose(ends, torch.tensor([*docks, [4, 0.9], [4, 5.3]]), atol=1e-5)
    assert not solution.sample(starts, seed=0).x[-1, :2].equal(torch.tensor(docks))


def test_a_subclass_of_obstacle_is_charged_its_own_cost():
    class Hill(Obstacle):
        def cost(self, t, x, population):
            return 30 * (-self.shape.distance(x).relu().square()).exp()

    problem = tdcfm.Problem(LEFT, RIGHT, Hill(Disc([0, -0.5], 1.0), weight=0.01), steps=30)
    for each in (problem, problem.reversed()):
        assert each.field_cost(0.5, torch.zeros(1, 2), None).item() == 30
    assert tdcfm.solve(problem, QUICK).sample(500, seed=0, times=[0.5]).x[0, :, 1].mean() > 0.7


@pytest.mark.parametrize("matrix", [[[4, 1], [1, 1]], [[5, 0], [0, -1]], [[-1, 0], [0, -2]]])
@pytest.mark.parametrize("level", [0.5, -0.4])
def test_a_segment_touches_a_quadric_if_one_of_its_points_is_inside(matrix, level):
    shape = Quadric(matrix, [0.3, -0.2], level)
    a, b = 2 * torch.randn(2, 300, 2, dtype=torch.float64)
    b[:10] = a[:10]
    points = a.lerp(b, torch.linspace(0, 1, 2001, dtype=torch.float64)[:, None, None])
    assert torch.equal(shape.touches(a, b), shape.contains(points).any(0))
