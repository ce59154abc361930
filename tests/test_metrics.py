import numpy as np
import ot
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

from tdcfm.metrics import energy_distance, path_energy, sliced_wasserstein, wasserstein2

DISTANCES = [wasserstein2, sliced_wasserstein, energy_distance]


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(("n", "m", "dim"), [(600, 600, 4), (70, 45, 3), (70, 45, 1)])
def test_w2_is_the_linear_programme(n, m, dim):
    x, y = normal(0, n, dim), 2 * normal(1, m, dim) + 1
    assert wasserstein2(x, y).value ** 2 == pytest.approx(ot.emd2([], [], ot.dist(x, y)))


def test_sliced_distance_is_w1_on_a_line_and_a_mean_cosine_for_a_shift():
    x, y = normal(0, 70), normal(1, 45)
    assert sliced_wasserstein(x, y).value == pytest.approx(wasserstein_distance(x, y))
    x = normal(0, 50, 3)
    shifted = sliced_wasserstein(x, x + np.array([4, 0, 0]), directions=4000)
    assert shifted.value == pytest.approx(2, rel=0.03)


def test_big_samples_need_no_wide_default_integers(monkeypatch):
    def as_on_windows(*bounds, dtype=np.int32, arange=np.arange):
        return arange(*bounds, dtype=dtype)

    x, y = normal(0, 30_000), normal(1, 120_000) + 1
    expected = wasserstein_distance(x, y)
    monkeypatch.setattr(np, "arange", as_on_windows)
    assert sliced_wasserstein(x, y).value == pytest.approx(expected)


def test_energy_distance_is_its_definition():
    x, y = normal(0, 700, 3), normal(1, 450, 3) + 1
    expected = cdist(x, y).mean() - pdist(x).mean() / 2 - pdist(y).mean() / 2
    assert energy_distance(torch.tensor(x), y).value == pytest.approx(expected)


def test_energy_distance_of_big_sorted_samples():
    x, y = np.sort(normal(0, 30_000)), np.sort(2 * normal(1, 20_000))
    expected = np.sqrt(2 / np.pi) * (np.sqrt(5) - np.sqrt(2) / 2 - np.sqrt(8) / 2)
    assert energy_distance(x, y).value == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize("distance", DISTANCES)
def test_the_floor_is_the_typical_reading_for_one_law(distance):
    readings = [distance(normal(k, 100, 3), normal(k + 99, 100, 3)) for k in range(60)]
    values, floors = np.transpose(readings)
    assert np.sqrt(np.mean(values**2)) == pytest.approx(floors.mean(), rel=0.25)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_and_origin_do_not_matter(distance, unit):
    x, y = normal(0, 60, 2), normal(1, 50, 2) + 1
    moved = distance(unit * (x + 1e7), unit * (y + 1e7))
    assert np.divide(moved, unit) == pytest.approx(np.array(distance(x, y)), rel=1e-5)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize(
    ("x", "message"),
    [(np.zeros((5, 3)), "dimension"), (np.zeros((1, 2)), "2 points"), ([[0, np.nan]] * 2, "NaN")],
)
def test_bad_samples_are_named(distance, x, message):
    with pytest.raises(ValueError, match=message):
        distance(x, np.zeros((5, 2)))


def test_path_energy_of_a_circle_on_an_uneven_clock():
    t = np.linspace(0, 1, 400) ** 2
    x = 3 * np.stack([np.cos(2 * t), np.sin(2 * t)], 1)[:, None].repeat(2, 1)
    assert path_energy(t, x) == pytest.approx(0.5 * 6**2, rel=1e-4)
    with pytest.raises(ValueError, match="increase"):
        path_energy(t[::-1], x)
