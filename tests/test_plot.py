import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gaussian_policy import bridge
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.legend import Legend
from PIL import Image, ImageSequence
from scipy.integrate import trapezoid

from tdcfm import Game, Paths, Problem, TerminalCost, gaussian, plot, samples
from tdcfm.geometry import Box, Disc, SignedDistance
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.marginals import SquaredDistance
from tdcfm.plot.fields import instants
from tdcfm.plot.view import View
from tdcfm.sde import SecondOrder


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def brightness(figure, panel, *points):
    """From 0 to 1, at points given in a panel's own coordinates."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())[::-1, :, :3].mean(2) / 255
    columns, rows = figure.axes[panel].transData.transform(points).astype(int).T
    return pixels[rows, columns]


@pytest.mark.parametrize("dim", [1, 3, 6])
def test_every_picture_is_written_in_any_dimension(dim, tmp_path):
    cart = Obstacle(Disc([2] * dim, 0.5), 3.0, motion=lambda t: [t] * dim)
    solution = bridge([4] * dim, cart + StateCost(lambda t, x: t * x[:, 0]), steps=20)
    state = torch.get_rng_state()
    files = [
        *plot.save_all(solution, tmp_path),
        plot.animate(solution, tmp_path / "a.gif", frames=3),
    ]
    assert len(files) == 8
    for file in files:
        with Image.open(file) as picture:
            assert np.asarray(picture.convert("L")).std() > 5
    assert not pyplot.get_fignums()
    assert torch.equal(state, torch.get_rng_state())


def test_walls_are_drawn_where_they_are_however_thin():
    walls = Obstacle(Disc([3, 2], 0.5) | Box([5, -2], [5.0001, 2]))
    line = [(x, 0) for x in np.linspace(4.95, 5.05, 11)]
    inside, beside, *across = brightness(
        plot.setup(bridge([8, 0], walls)), 0, (3, 2), (3, 1.4), *line
    )
    assert max(inside, min(across)) < 0.6 < 0.99 < beside


def test_snapshots_follow_the_crowd_and_a_moving_obstacle():
    cart = Obstacle(Disc([4, 0], 0.6), motion=lambda t: [0, 2 * t])
    figure = plot.density(bridge([8, 2], cart), [0.0, 1.0])
    first, last = (brightness(figure, k, (0, 0), (4, 0), (8, 2), (4, 2)) < 0.6 for k in (0, 1))
    assert first.tolist() == (~last).tolist() == [True, True, False, False]


def test_a_density_on_a_line_is_a_density():
    x, density = plot.density(bridge([4]), [0.0]).axes[0].lines[0].get_data()
    assert trapezoid(density, x) == pytest.approx(1, abs=0.01)
    assert density.max() == pytest.approx(1 / math.sqrt(2 * math.pi * 0.25), rel=0.1)


def test_arrows_are_the_velocity():
    solution = bridge([8, 2])
    (arrows,) = plot.velocity(solution, [0.25]).axes[0].collections
    expected = solution.velocity(0.25, np.column_stack([arrows.X, arrows.Y]))
    np.testing.assert_allclose(np.column_stack([arrows.U, arrows.V]), expected, rtol=1e-5)


def test_each_direction_has_its_own_training_curve():
    history = [{"stage": k / 2, "IPF": (-1) ** k * k} for k in range(5)]
    (panel,) = plot.training(replace(bridge([4]), history=history)).axes
    assert [line.get_ydata().tolist() for line in panel.lines] == [[0], [-1, -3], [2, 4]]


def test_the_gap_is_one_curve_and_a_solver_with_no_directions_has_no_legend():
    history = [{"stage": k / 2, "IPF": 1, "gap": 3 - k, "gap_ends": 0} for k in range(3)]
    gap, _ = plot.training(replace(bridge([4]), history=history)).axes
    assert [line.get_ydata().tolist() for line in gap.lines] == [[3, 2, 1]]
    history = [{"stage": k, "error": 3 - k} for k in range(3)]
    figure = plot.training(replace(bridge([4]), history=history))
    assert len(figure.axes[0].lines) == 1 and not figure.findobj(Legend)


def test_backward_paths_start_at_the_target():
    forward, backward, _ = plot.paths(bridge([8, 2]), n=50).axes
    for panel, start in ((forward, [0, 0]), (backward, [8, 2])):
        first_pieces = panel.collections[0].get_segments()[:50]
        assert np.mean([piece[0] for piece in first_pieces], 0) == pytest.approx(start, abs=0.3)


def test_a_swarms_bodies_have_their_true_size(tmp_path):
    solution = bridge([8, 2])
    swarm = Paths(torch.tensor([0.0, 3.0]), torch.tensor([[[0.0, 0.0]], [[8.0, 0.0]]]))
    inside, outside = brightness(plot.paths(solution, swarm, radius=1.0), 0, (0, 0.9), (0, 1.1))
    assert inside < 0.6 < outside
    with Image.open(plot.animate(solution, tmp_path / "a.gif", swarm, radius=1, frames=5)) as gif:
        assert gif.n_frames == 5


def test_an_animation_lasts_as_long_as_asked(tmp_path):
    file = plot.animate(bridge([8, 2], steps=7), tmp_path / "a.gif", n=5, frames=8, seconds=0.27)
    with Image.open(file) as gif:
        assert sum([frame.info["duration"] for frame in ImageSequence.Iterator(gif)][:-1]) == 270


def test_on_a_tall_map_arrows_stay_short_and_out_of_walls_and_no_text_is_cut():
    wall = Box([-3, 20], [3, 20.1])
    solution = bridge([0, 40], Obstacle(wall), steps=20)
    crowd = solution.sample(300, seed=0, times=[0.25, 0.5])
    crowd.x[0, 0] = torch.tensor([0.0, -400.0])  # where the flow is very fast
    figure = plot.velocity(solution, crowd)
    arrows = figure.axes[0].collections[-1]
    tails, moves = np.c_[arrows.X, arrows.Y], np.c_[arrows.U, arrows.V] / arrows.scale
    assert np.hypot(*moves.T).max() < 3 * np.median(np.hypot(*moves.T))
    tails, moves = torch.from_numpy(tails), torch.from_numpy(moves)
    assert not wall.touches(tails, tails + moves)[wall.distance(tails) > 0.01].any()
    for each in (figure, plot.setup(solution)):
        drawn = each.get_tightbbox(FigureCanvasAgg(each).get_renderer())
        assert (drawn.min >= 0).all() and (drawn.max <= each.get_size_inches()).all()


def test_a_wide_floor_does_not_fill_the_frame():
    floor = Obstacle(Box([-9, -9, -9], [9, 9, -2]) | Disc([2, 2.5, 1], 1))
    view = View.of(bridge([4, 0, 3], floor).problem)
    assert np.ptp([view.low, view.high], axis=0).max() < 9 and view.high[1] > 3.5
    assert View.of(view.problem, flat=True).labels == ["x", "z"]


def test_waypoints_are_drawn_with_their_shares_and_get_a_snapshot():
    solution = bridge([8, 0])
    docks = samples([[4, 3], [5, 3]], weights=[1, 4])
    problem = replace(solution.problem, waypoints={0.33: docks})
    _, waypoint, _ = plot.setup(problem).axes[0].collections
    assert waypoint.get_offsets().tolist() == [[4, 3], [5, 3]]
    assert waypoint.get_sizes()[1] / waypoint.get_sizes()[0] == pytest.approx(4, rel=0.01)
    assert instants(replace(solution, problem=problem), 4) == pytest.approx([0, 0.33, 0.67, 1])


def test_a_show_has_a_panel_for_each_formation_seen_from_the_front(tmp_path):
    pad = torch.tensor([[0.0, y, 0] for y in (-1.0, 0, 1)])
    row = pad + torch.tensor([[0, 0, 2.0], [0, 0, 2], [0, 0, 3]])  # upright, along y
    solution = bridge([0, 0, 1], horizon=3.0)
    solution = replace(solution, problem=replace(solution.problem, waypoints={1: row, 2: row}))
    show = Paths(torch.arange(4.0), torch.stack([pad, row, row, pad]))
    aloft, landed = plot.formations(solution, show).axes
    lights = aloft.collections[-1].get_offsets()
    assert np.abs(np.diff(lights[:, 0])).min() > 0.25 and lights[:, 1].argmax() == 2
    assert landed.collections[-1].get_offsets()[:, 1].max() < lights[:, 1].min()
    with Image.open(plot.animate(solution, tmp_path / "a.gif", show, frames=3)) as gif:
        assert gif.n_frames == 3 and np.median(gif.convert("L")) < 30


def test_many_dimensions_are_seen_in_the_plane_of_the_obstacle():
    plane = torch.linalg.qr(torch.arange(40.0).reshape(20, 2).square().sin()).Q
    pillar = SignedDistance(lambda x: (x @ plane.to(x) - 3).norm(dim=-1) - 1)
    view = View.of(bridge([2] * 20, Obstacle(pillar)).problem)
    assert pytest.approx(1, abs=0.01) == np.linalg.svd(view.basis.T @ plane.numpy()).S


def test_a_diverged_solution_can_still_be_drawn(tmp_path):
    solution = replace(bridge([4, 0], steps=10, widen=math.nan), history=[{"$_^$": math.nan}])
    assert all(file.stat().st_size for file in plot.save_all(solution, tmp_path))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda solution: plot.paths(solution, axes=(0, 2)), "axes"),
        (lambda solution: plot.paths(solution, n=10**7), "limit"),
        (lambda solution: plot.density(solution, [2.0]), "horizon"),
        (lambda solution: plot.value(solution, 1000), "limit"),
        (lambda solution: plot.animate(solution, "crowd.mp4"), "GIF"),
    ],
)
def test_bad_requests_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(bridge([4, 0]))


def test_groups_share_a_picture_and_their_names_are_only_text(tmp_path):
    names = ["_../$x^$\n", "B"]
    both = dict(zip(names, (bridge([8, 0], steps=9), bridge([0, 8], steps=9)), strict=True))
    figure = plot.density(both, [1.0])
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["_../$x^$ ", "B"]
    first, second, neither = brightness(figure, 0, (8, 0), (0, 8), (8, 8))
    assert first + 0.02 < second < 0.8 < neither  # blue, orange and white
    files = [*plot.save_all(both, tmp_path), plot.animate(both, tmp_path / "a.gif", frames=2)]
    assert sorted(files) == sorted(tmp_path.iterdir()) and len(files) == 11
    assert tmp_path / "value-2-B.png" in files
    with pytest.raises(ValueError, match="shows one group"):
        plot.value(both)
    game = Game({"red": both["B"].problem, "Green": both["B"].problem})
    assert [group.colour for group in View.of(game).groups.values()] == ["#d62728", "#2ca02c"]


def test_a_terminal_cost_is_drawn_as_the_density_that_it_stands_for():
    exits = TerminalCost(SquaredDistance([[9, 0], [0, 6]], weight=50))
    x = plot.setup(Problem(gaussian([0, 0]), exits)).axes[0].collections[-1].get_offsets()
    assert exits.fn(torch.tensor(x)).max() < 16
    assert np.mean(x[:, 0] > 5) == pytest.approx(0.5, abs=0.1)


def test_bodies_with_momentum_are_drawn_by_position_and_have_a_speed():
    solution = bridge([8, 0, 3, 4], std=0.1, sigma=0.01, steps=9)
    moving = replace(
        solution.problem, interaction=Obstacle(Disc([4, 3], 1)), dynamics=SecondOrder(2, 0.01)
    )
    assert View.of(moving).labels == ["x", "y"] and View.of(moving, axes=(0, 2)).labels[1] == "vx"
    assert brightness(plot.setup(moving), 0, (4, 3)) < 0.6
    (median,) = plot.speed(replace(solution, problem=moving)).axes[0].lines
    assert median.get_ydata()[-1] == pytest.approx(5, rel=0.02)
