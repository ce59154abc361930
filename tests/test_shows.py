"""Shows are flown here from their exported files, by arithmetic of the tests' own."""

import csv
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.polynomial import polynomial
from scipy.interpolate import PPoly
from scipy.spatial.distance import cdist, pdist
from scripted import lattice, scripted

from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle
from tdcfm.swarm import plan_swarm
from tdcfm.swarm.curves import peak
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.verify import verify_curves

RADIUS, TALL = 0.12, np.array([1, 1, 2.5])
LIMITS = {"max_speed": 2.0, "max_acceleration": 1.5, "downwash": 2.5, "floor": 0.0}
PAD, WALL = lattice([-0.75, -0.75, 0], [4, 4, 1], 0.5), lattice([-1, 0, 3], [4, 1, 4], 0.7)
ANGLES = np.arange(16) * np.pi / 8
RING = np.c_[1.5 * np.cos(ANGLES), 1.5 * np.sin(ANGLES), np.full(16, 4.0)]
BALLOON = Obstacle(Disc([0, 0, 1.6], 0.7))
CUES = {6.0: RING, 8.0: RING, 13.0: WALL}


def show(obstacle=BALLOON, cues=CUES, horizon=20.0, unit=1.0, **changes):
    solution = scripted(unit * PAD, unit * PAD, obstacle, horizon=horizon, waypoints=cues)
    return plan_swarm(solution, unit * PAD, unit * RADIUS, **{**LIMITS, **changes})


def fly(folder, t, order=0):
    """A derivative (times, drones, 3) of the flights in a Crazyswarm folder."""
    flights = []
    for file in sorted(folder.glob("*.csv")):
        rows = np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(33), ndmin=2)
        assert len(rows) <= 31
        begins = rows[:, 0].cumsum() - rows[:, 0]
        piece = begins.searchsorted(t, "right") - 1
        powers = polynomial.polyder(rows[piece, 1:25].reshape(-1, 3, 8).T, order)
        flights.append(polynomial.polyval(t - begins[piece], powers, tensor=False).T)
    return np.stack(flights, 1)


def check(paths, folder, obstacle=BALLOON, cues=CUES):
    paths.to_crazyswarm(folder)
    summary = paths.summary
    t = np.linspace(0, summary.makespan, 2001)
    x, velocity, acceleration = (fly(folder, t, order) for order in range(3))
    closest = min(pdist(frame / TALL).min() for frame in x)
    speed, push = (np.linalg.norm(v, axis=-1).max() for v in (velocity, acceleration))
    assert closest >= 2 * RADIUS and speed <= 2.0 and push <= 1.5
    assert obstacle.distance(t.tolist(), torch.tensor(x)).min() >= RADIUS
    assert x[..., 2].min() > -1e-9
    assert np.allclose(x[0], PAD)
    assert np.abs(np.diff(x, axis=0) / t[1] - velocity[1:]).max() < 1.5 * t[1]  # no jumps
    assert np.abs(np.diff(velocity, axis=0) / t[1] - acceleration[1:]).max() < 0.15
    times = np.array([0, *summary.arrivals])
    for there, formation in zip(fly(folder, times), [PAD, *cues.values(), PAD], strict=True):
        assert cdist(formation, there).min(1).max() < 1e-6
    assert np.abs(fly(folder, times, 1)).max() < 1e-6
    figures = summary.closest_approach, summary.peak_speed, summary.peak_acceleration
    assert figures == pytest.approx((closest, speed, push), rel=0.02)
    assert summary.goals_filled == 16


@pytest.fixture(scope="module")
def planned():
    return show()


def test_a_show_flies_its_formations_on_time_and_holds_still(planned, tmp_path):
    check(planned, tmp_path)
    assert planned.summary.arrivals == pytest.approx([6, 8, 13, 20])
    assert planned.summary.delay == 0
    assert np.ptp(fly(tmp_path, np.linspace(6, 8)), axis=0).max() < 1e-9
    assert np.allclose(planned.x, fly(tmp_path, planned.t.numpy()))
    assert "goals filled       16 of 16" in str(planned.summary)


def test_a_show_that_needs_more_time_takes_it_and_says_so(tmp_path):
    cues = {1.0: RING, 3.0: RING}
    with pytest.warns(UserWarning, match="past the horizon of 4"):
        paths = show(cues=cues, horizon=4.0)
    check(paths, tmp_path, cues=cues)
    up, held, down = paths.summary.arrivals
    assert 4 / 2.0 + 2.0 / 1.5 < up < 5
    assert held - up == pytest.approx(2)
    assert paths.summary.delay == pytest.approx(down - 4)


def test_a_moving_obstacle_is_dodged_during_a_hold_and_on_a_late_clock(tmp_path):
    bird = Obstacle(Disc([0, 0, 4], 0.3), motion=lambda t: [0.5 * (t - 12), 0, 0])
    cues = {1.0: RING, 16.0: RING}
    with pytest.warns(UserWarning):
        check(show(bird, cues, 25.0), tmp_path, bird, cues)


def test_drones_take_off_from_a_wall_that_is_the_ground_and_pass_a_thin_roof(tmp_path):
    roof, ground = Box([-0.6, -0.6, 1.5], [0.6, 0.6, 1.55]), Box([-9, -9, -1], [9, 9, 0])
    cues = {10.0: RING}
    check(show(Obstacle(roof | ground), cues), tmp_path, Obstacle(roof), cues)


def test_many_formations_share_the_31_pieces(tmp_path):
    cues = {6.0 * (1 + k // 2) + k % 2: (RING, WALL)[k // 2 % 2] for k in range(16)}
    check(show(cues=cues, horizon=60.0), tmp_path, cues=cues)


def test_drones_do_not_drag_along_the_floor():
    x = plan_swarm(scripted(PAD, np.add(PAD, [5, 0, 0])), PAD, RADIUS, **LIMITS).x
    assert x[len(x) // 4 : -len(x) // 4, :, 2].min() > RADIUS


def test_units_do_not_matter(planned):
    unit, tick, balloon = 128.0, 1 / 16, Obstacle(Disc([0, 0, 1.6 * 128], 0.7 * 128))
    limits = {"max_speed": 2.0 * unit / tick, "max_acceleration": 1.5 * unit / tick**2}
    cues = {t * tick: unit * formation for t, formation in CUES.items()}
    scaled = show(balloon, cues, 20 * tick, unit, **limits)
    assert np.allclose(scaled.x / unit, planned.x, atol=1e-6)


def test_skybrush_gets_one_safe_table_for_each_drone(planned, tmp_path):
    planned.to_skybrush(tmp_path / "show.zip")
    with zipfile.ZipFile(tmp_path / "show.zip") as archive:
        texts = [archive.read(name).decode("ascii") for name in sorted(archive.namelist())]
    tables = [list(csv.reader(text.splitlines())) for text in texts]
    assert all(table[0][0] == "Time_msec" and table[1][4:] == ["255"] * 3 for table in tables)
    rows = np.array([table[1:] for table in tables], float).transpose(1, 0, 2)
    t, x = rows[:, 0, 0] / 1000, rows[..., 1:4]
    assert (t[0], t[-1]) == (0, 20)
    assert np.allclose(x, planned.curves(t), atol=1e-6)
    assert min(pdist(frame / TALL).min() for frame in (x[:-1] + x[1:]) / 2) > 2 * RADIUS


def test_an_export_leaves_no_drone_of_an_earlier_plan(planned, tmp_path):
    for name in ("drone_7.csv", "drone_99.csv", "notes.txt"):
        (tmp_path / name).write_text("old")
    planned.to_crazyswarm(tmp_path)
    names = sorted(file.name for file in tmp_path.iterdir())
    assert names == [*(f"drone_{row:02}.csv" for row in range(16)), "notes.txt"]


def test_nothing_is_written_that_cannot_be_flown(planned, tmp_path):
    unsafe = replace(planned, limits=replace(planned.limits, radius=0.2))
    abrupt = plan_swarm(scripted(PAD, RING), PAD, RADIUS)
    for paths, error in ((unsafe, RuntimeError), (abrupt, ValueError)):
        for export in (paths.to_crazyswarm, paths.to_skybrush):
            with pytest.raises(error, match=r"overlap|max_acceleration"):
                export(tmp_path / "flight")
    endless = show(None, {k + 1.0: PAD for k in range(31)}, 32.0)
    with pytest.raises(ValueError, match="needs 32 pieces"):
        endless.to_crazyswarm(tmp_path / "flight")
    assert not list(tmp_path.iterdir())


def test_formations_that_cannot_be_flown_are_named():
    with pytest.raises(ValueError, match=r"rows \d+ and \d+ of the waypoint at t = 13.* in height"):
        show(downwash=3.0)
    with pytest.raises(ValueError, match=r"row 0 of the starts, .* below the floor"):
        show(floor=0.1)


def test_curves_are_verified_between_their_samples():
    # Body 0 flies the parabola (t, 0, 1 - (t - 0.503)^2) under body 1, which hovers at height 2.
    powers = np.zeros((8, 1, 2, 3))
    powers[-3:, 0, 0] = [[0, 0, -1], [1, 0, 1.006], [0, 0, 1 - 0.503**2]]
    powers[-1, 0, 1] = [0.503, 0, 2]
    curves, ceiling = PPoly(powers, [0, 1]), Obstacle(Box([-9, -9, 1.2], [9, 9, 1.3]))
    assert peak(curves, 1) == pytest.approx(np.hypot(1, 1.006))
    assert peak(curves, 2) == pytest.approx(2)
    verify_curves(curves, SafetyLimits(0.5), [])
    verify_curves(curves, SafetyLimits(0.2), [ceiling])
    for limits, walls, fault in (
        (SafetyLimits(0.50001), [], "overlap at t = 0.50"),
        (SafetyLimits(0.200005), [ceiling], "Body 0 touches a wall"),
        (SafetyLimits(0.1, acceleration=1.999), [], "over the limit"),
        (SafetyLimits(0.1, floor=0.75), [], "below the floor"),
    ):
        with pytest.raises(RuntimeError, match=fault):
            verify_curves(curves, limits, walls)
