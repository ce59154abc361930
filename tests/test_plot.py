import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gaussian_policy import bridge
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from tdcfm import Paths, plot
from tdcfm.geometry import Box, Disc, SignedDistance
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.plot.view import View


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
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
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
