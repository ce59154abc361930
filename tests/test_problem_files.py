import numpy as np
import pytest
import torch

import tdcfm
from tdcfm.files import limits, read_job
from tdcfm.geometry import Disc
from tdcfm.interactions import Congestion, Entropy, Obstacle, Pairwise
from tdcfm.marginals import SquaredDistance
from tdcfm.sde import Brownian, CosineSchedule, LinearDrift, SecondOrder
from tdcfm.storage import fingerprint
from tdcfm.storage.tree import is_user_code
from tdcfm.support.gradients import tracking

ENDS = """
[source]
kind = "gaussian"
mean = [-3, 0]
std = 0.5

[target]
kind = "gaussian"
mean = [3, 0]
"""
DISC = '[[obstacle]]\nshape = { kind = "disc", center = [0, 0], radius = 1 }\n'
WAYPOINT = '[[waypoint]]\ntime = 0.5\nkind = "gaussian"\nmean = [0, 3]\n'
FREE = ENDS.replace('"gaussian"\nmean = [3, 0]', '"free"')
REACTS = 'interaction = [{ kind = "congestion", of = "c" }]\n'


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        path = tmp_path / "problem.toml"
        path.write_bytes(text.encode())
        return read_job(path)

    return read_text


def test_a_file_gives_the_problem_that_python_would(read):
    job = read("""
        horizon = 2
        steps = 40
        seed = 7
        source = { kind = "gaussian", mean = [-3, 0], covariance = [[1, 0.5], [0.5, 1]] }

        [target]
        kind = "mixture"
        weights = [1, 3]
        parts = [
            { kind = "gaussian", mean = [3, 1], std = [0.1, 0.2] },
            { kind = "gaussian", mean = [3, -1] },
        ]

        [[obstacle]]
        shape = { kind = "disc", center = [0, 0], radius = 0.5 }
        weight = 20
        clearance = 0.1

        [[interaction]]
        kind = "entropy"
        weight = 0.5

        [[interaction]]
        kind = "congestion"
        length = 2

        [dynamics]
        sigma = { kind = "cosine", start = 1, end = 0.5 }
        drift = { matrix = -1, offset = [0, 1] }
    """)
    parts = [tdcfm.gaussian([3, 1], [0.1, 0.2]), tdcfm.gaussian([3, -1])]
    expected = tdcfm.Problem(
        tdcfm.gaussian([-3, 0], covariance=[[1, 0.5], [0.5, 1]]),
        tdcfm.mixture(parts, [1, 3]),
        Obstacle(Disc([0, 0], 0.5), 20, 0.1) + 0.5 * Entropy() + Congestion(2),
        Brownian(CosineSchedule(1, 0.5), LinearDrift(-1, [0, 1])),
        horizon=2,
        steps=40,
    )
    assert fingerprint(job.problem) == fingerprint(expected)
    assert job.seed == 7


def test_letter_case_line_ends_and_a_byte_order_mark_change_nothing(read):
    typed = "\ufeff" + (ENDS + DISC).title().replace("\n", "\r\n")
    assert fingerprint(read(typed).problem) == fingerprint(read(ENDS + DISC).problem)


def test_shapes_combine(read):
    job = read(f"""{ENDS}
        [[obstacle]]
        weight = 1
        shape.kind = "union"
        shape.parts = [
            {{ kind = "polygon", vertices = [[0, 5], [2, 5], [0, 7]] }},
            {{ kind = "quadric", matrix = [[1, 0], [0, 4]], center = [0, -6] }},
            {{ kind = "intersection", parts = [
                {{ kind = "box", low = [-1, -1], high = [1, 1] }},
                {{ kind = "disc", center = [0, 0], radius = 0.5, outside = true }},
            ] }},
        ]
    """)
    (obstacle,) = job.problem.obstacles
    assert obstacle.shape.contains(torch.tensor([[0.5, 5.5], [0.9, -6], [0.9, 0.9]])).all()
    assert not obstacle.shape.contains(torch.tensor([[1.5, 6.5], [0, -6.6], [0, 0], [2, 0]])).any()


def test_files_are_found_beside_the_problem_and_regions_avoid_walls(tmp_path, monkeypatch):
    (tmp_path / "job" / "data").mkdir(parents=True)
    (tmp_path / "job/data/room.wkt").write_text("POLYGON ((0 0, 8 0, 8 4, 0 4, 0 0))")
    (tmp_path / "job/data/starts.csv").write_text("name;x;y\na;1,5;1\nb;2;2,5\n")
    (tmp_path / "job/problem.toml").write_text(r"""
        source = { kind = "points", file = 'data\starts.csv' }
        target = { kind = "region", shape = { kind = "box", low = [6, 0], high = [10, 4] } }
        obstacle = [{ shape = { kind = "map", file = "data/room.wkt" } }]
    """)
    monkeypatch.chdir(tmp_path)
    problem = read_job("job/problem.toml").problem
    assert problem.source.points.tolist() == [[1.5, 1], [2, 2.5]]
    density = problem.target.log_prob(torch.tensor([[7.0, 2], [9, 2]])).exp()
    assert np.allclose(density, [1 / 8, 0], atol=1e-3)


def test_points_take_weights_and_a_bandwidth(read, tmp_path):
    (tmp_path / "docks.csv").write_text("east,bays,north\n1000,1,0\n7,0,7\n2000,3,500\n")
    points = 'file = "docks.csv"\nweights = "bays"\nscale = 0.001\nbandwidth = 0.1'
    job = read(ENDS.replace('"gaussian"\nmean = [3, 0]', f'"points"\n{points}'))
    expected = tdcfm.samples([[1, 0], [2, 0.5]], [1, 3], 0.1)
    assert fingerprint(job.problem.target) == fingerprint(expected)
    assert job.tables["target"][0].rows.tolist() == [2, 4]


def test_waypoints_holds_and_bodies(read):
    job = read(f"""{ENDS}
        [[waypoint]]
        time = 0.25
        hold = 0.25
        kind = "points"
        points = [[0, 1], [0, 2]]
        weights = [1, 3]

        [swarm]
        radius = 0.1
    """)
    docks = tdcfm.samples([[0, 1], [0, 2]], [1, 3])
    assert fingerprint(job.problem.waypoints) == fingerprint({0.25: docks, 0.5: docks})
    assert job.swarm == {"radius": 0.1}


def test_a_point_in_a_wall_is_named_by_its_line(read, tmp_path):
    (tmp_path / "robots.csv").write_text("name,x,y\nR1,-3,0\n\nR2,0.5,0\n")
    with pytest.raises(ValueError, match=r"row 4 of \S*robots\.csv, at \(0\.5, 0\)"):
        read(ENDS.replace('"gaussian"\nmean = [3, 0]', '"points"\nfile = "robots.csv"') + DISC)


def test_a_scenario_gives_both_ends(read, tmp_path):
    (tmp_path / "a.scen").write_text("version 1\n0 a.map 9 9 1 2 3 4 3\n0 a.map 9 9 0 8 8 0 11\n")
    end = '{ kind = "points", file = "a.scen", first = 1 }'
    problem = read(f"source = {end}\ntarget = {end}").problem
    assert problem.source.points.tolist() == [[1.5, 2.5]]
    assert problem.target.points.tolist() == [[3.5, 4.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizn = 1" + ENDS, "unknown key 'horizn': did you mean 'horizon'"),
        (ENDS + "horizon = 2", "target: unknown key 'horizon': .*above the first"),
        (ENDS + DISC.replace("obstacle", "obstacles"), "did you mean 'obstacle'"),
        (ENDS + DISC * 2 + "wieght = 1", r"obstacle\[2\]: unknown key 'wieght'.*'weight'"),
        (ENDS + DISC.replace("center", "centre"), r"obstacle\[1\].shape: .*mean 'center'"),
        (ENDS + DISC.replace("disc", "disk"), "unknown kind 'disk': did you mean 'disc'"),
        (ENDS + DISC.replace("= 1", "= -1"), r"obstacle\[1\].shape: .*radius must be positive"),
        (ENDS + DISC.replace(", radius = 1", ""), r"obstacle\[1\].shape.radius is missing"),
        (ENDS + DISC.replace("[[obstacle]]", "[obstacle]"), r"double brackets, \[\[obstacle\]\]"),
        (ENDS.replace('kind = "gaussian"', "", 1), "source: .*one of gaussian, mixture"),
        (ENDS.replace("[3, 0]", '[3, "0"]'), r"target.mean\[2\]: .*number, not '0'"),
        (ENDS.replace("[3, 0]", "[3, nan]"), r"target.mean\[2\]: .*finite"),
        (ENDS.replace("[3, 0]", "[3]"), "source has dimension 2 and the target 1"),
        (ENDS.replace("0.5", "0,5"), "not valid TOML.*line 5"),
        (ENDS.replace("0.5", "0"), "source: .*std must be"),
        (ENDS + "Mean = [1, 1]", "'mean' is given twice"),
        (ENDS.split("[target]")[0], "target is missing"),
        (ENDS + "[dynamics]\nsigma = 0", "sigma must be positive"),
        (ENDS + '[dynamics]\nsigma = "os.system"', "dynamics.sigma: .*number"),
        ('target = { kind = "points", file = "no.csv" }' + ENDS.split("[target]")[0], "no file"),
        ("steps = 1_000_000_000" + ENDS, "past the limit"),
        (ENDS + DISC * (limits.SHAPES + 1), "draw them as a map"),
        (ENDS + WAYPOINT.replace("time = 0.5", ""), r"waypoint\[1\].time is missing"),
        (ENDS + WAYPOINT + "sdt = 1", r"waypoint\[1\]: unknown key 'sdt'"),
        (ENDS + WAYPOINT.replace("0.5", "2"), "between 0 and the horizon"),
        (ENDS + WAYPOINT * 2, "the same time"),
        (ENDS + WAYPOINT + WAYPOINT.replace("0.5", "0.4\nhold = 0.2"), "outlasts"),
        (ENDS.replace('"gaussian"\nmean = [3, 0]', '"points"'), "either a file"),
        (ENDS + "[swarm]\nmax_sped = 1", "did you mean 'max_speed'"),
        (ENDS + "[dynamics]\nsigma = [1, 1, 1]", "sigma has 3 rows"),
        (ENDS + "[dynamics]\nsigma = [[1, 0], [1]]", "dynamics: sigma must be an array"),
        (ENDS + "[dynamics]\nsigma = [1, 0]", "cannot be reached"),
        (ENDS + "[dynamics]\ndrag = 1", 'add kind = "second-order"'),
        (ENDS + '[dynamics]\nkind = "second order"', "did you mean 'second-order'"),
        (ENDS + '[dynamics]\nkind = "second-order"', "dynamics.dim is missing"),
        (ENDS.replace("std = 0.5", "relaxed = 1"), "source cannot be Relaxed"),
        (FREE + "relaxed = 1", "target: Relaxed takes a distribution"),
        (FREE + "weight = 1", "give that too"),
        (FREE + 'near = { kind = "points", points = [[1]] }', "near needs 2 coordinates"),
        (FREE + 'near = { kind = "disc", center = [1, 2, 3], radius = 1 }', "dimension 3"),
        (REACTS + ENDS, r"no \[groups\] table"),
        (ENDS + "[groups.a]\n[groups.b]\n" + REACTS, "'b' reacts to 'c', which is not in"),
        ("[groups.a]", "groups.a: source is missing"),
        (ENDS + "[groups.a]\nhorizon = 2", "groups.a: unknown key 'horizon'"),
        (ENDS + '[snapshots]\nfile = "problem.toml"', "drop source"),
        ("a = " + "[" * 5000, "too deeply"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_are_named_with_their_place(read, text, message):
    with pytest.raises(ValueError, match=rf"problem\.toml.*{message}"):
        read(text)


def test_the_solver_table_and_changes_to_it(read):
    job = read(ENDS + '[solver]\nkind = "Neural"\ndtype = "float64"')
    assert fingerprint(job.solver()) == fingerprint(tdcfm.FBSDESolver(dtype="float64"))
    assert job.solver(dtype="float32").dtype == "float32"
    assert isinstance(job.solver(kind="grid"), tdcfm.GridSolver)
    with pytest.raises(ValueError, match="did you mean 'dtype'"):
        job.solver(dtpye="float32")
    with pytest.raises(ValueError, match="did you mean 'grid'"):
        job.solver(kind="gird")


def assert_same(found, expected):
    assert fingerprint(found) == fingerprint(expected)


@pytest.mark.parametrize("sigma", [[1, 0.2], [[1, 0.5, 0], [0, 1, 2]]])
def test_sigma_may_differ_between_axes(read, sigma):
    assert_same(read(f"{ENDS}[dynamics]\nsigma = {sigma}").problem.dynamics, Brownian(sigma))


def test_bodies_with_momentum_take_positions_or_whole_states(read, tmp_path):
    (tmp_path / "carts.csv").write_text("vy,id,x,y,vx (m/s)\n4,7,1,2,3\n")
    problem = read("""
        source = { kind = "points", file = "carts.csv", scale = 2, origin = [10, 0] }
        waypoint = [{ time = 0.5, kind = "gaussian", mean = [0, 3], relaxed = 4 }]
        target = { kind = "points", points = [[3, 0], [3, 1]], velocity = [0, -1] }
        dynamics = { kind = "second-order", dim = 2, drag = 0.1, force = { offset = [0, -9.8] } }
    """).problem
    expected = tdcfm.Problem(
        [[12, 4, 6, 8]],
        [[3, 0, 0, -1], [3, 1, 0, -1]],
        dynamics=SecondOrder(2, 1.0, 0.1, LinearDrift(0.0, [0, -9.8])),
        waypoints={0.5: tdcfm.Relaxed(tdcfm.gaussian([0, 3]), 4)},
    )
    assert_same(problem, expected)
    first_order = read(ENDS.replace('"gaussian"\nmean = [3, 0]', '"points"\nfile = "carts.csv"'))
    assert first_order.problem.target.points.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("near", "costs"),
    [
        ('near = { kind = "points", points = [[0, 0], [4, 1]] }\nweight = 3', [3, 6]),
        ('near = { kind = "box", low = [0, 0], high = [2, 2] }', [0, 9]),
        ("", [0, 0]),
    ],
)
def test_a_free_target_pays_for_the_distance_to_the_nearest_place(read, near, costs):
    target = read(FREE + near).problem.target
    assert not is_user_code(target.fn)
    assert target.fn(torch.tensor([[1.0, 0.0], [5.0, 2.0]])).tolist() == pytest.approx(costs)


def test_the_nearest_of_many_places_is_found_and_has_a_gradient():
    places, x = torch.randn(3000, 2).requires_grad_(), torch.randn(2000, 4)
    with tracking():
        cost = SquaredDistance(places, 2)(x)
    nearest = torch.cdist(x[:, :2].double(), places.double()).amin(1)
    torch.testing.assert_close(cost, 2 * nearest.square().float())
    slopes = (torch.autograd.grad(each.sum(), places) for each in (cost, 2 * nearest**2))
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-3)


def test_groups_share_what_stands_above_them(read, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n3,0\n")
    job = read(f"""horizon = 2
        {ENDS}{DISC}
        [groups.East]
        interaction = [{{ kind = "congestion", of = "west side", weight = 3 }}]

        [groups."west side"]
        source = {{ kind = "points", file = "a.csv" }}
        interaction = [{{ kind = "attraction", of = "East" }}]
        dynamics = {{ sigma = 0.5 }}
    """)
    ends, disc = (tdcfm.gaussian([-3, 0], 0.5), tdcfm.gaussian([3, 0])), Obstacle(Disc([0, 0], 1))
    pull = disc + 1.0 * Pairwise(SquaredDistance(), of="East")
    groups = {
        "East": tdcfm.Problem(*ends, disc + 3 * Congestion(of="west side"), horizon=2),
        "west side": tdcfm.Problem([[3, 0]], ends[1], pull, Brownian(0.5), horizon=2),
    }
    assert_same(job.problem, tdcfm.Game(groups))
    assert job.tables["source of 'west side'"][0].rows.tolist() == [2]


def test_one_table_gives_all_the_snapshots(read, tmp_path):
    clouds = dict(
        zip((2.0, 3.0, 7.0), np.random.default_rng(0).normal(size=(3, 9, 2)), strict=True)
    )
    rows = [
        f"c{k},{day},{a},{b}\n" for k in range(9) for day in clouds for a, b in [clouds[day][k]]
    ]
    (tmp_path / "cells.csv").write_text("cell,day,pc1,pc2\n" + "".join(rows))
    problem = read('[snapshots]\nfile = "cells.csv"\ntime_column = "day"').problem
    assert_same(problem, tdcfm.from_snapshots(clouds))
    with pytest.raises(ValueError, match="name it with time_column"):
        read('[snapshots]\nfile = "cells.csv"\ncolumns = ["pc1", "pc2"]')
