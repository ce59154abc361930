import math

import ot
import pytest
import torch

from tdcfm.couplings import Entropic, ExactOT, Independent

COUPLINGS = [Independent(), ExactOT(), Entropic()]


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def covariance(x0, x1):
    return float(torch.cat([x0, x1], 1).T.cov()[0, 1])


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("count", [1, 7, 700])
def test_pairs_come_from_the_ends(coupling, count):
    source, target = torch.randn(count, 2), torch.randn(count, 2) + 5
    x0, x1 = coupling.pair(source, target, 1.0)
    assert x0.shape == x1.shape == source.shape
    assert torch.equal(x0.sort(0).values, source.sort(0).values)
    assert torch.isin(x1, target).all()


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_exact_pairs_are_optimal(unit):
    source, target = torch.randn(2, 600, 5, dtype=torch.float64)
    target = 3 * target + 100
    x0, x1 = ExactOT().pair(unit * source, unit * target, 1.0)
    least = ot.emd2([], [], ot.dist(source.numpy(), target.numpy()))
    assert float(((x1 - x0) / unit).square().sum(1).mean()) == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize(("coupling", "expected"), [(Independent(), 0), (ExactOT(), 1)])
def test_sorted_input_makes_no_difference(coupling, expected):
    source = torch.randn(5000, 1).sort(0).values
    assert covariance(*coupling.pair(source, -source, 1.0)) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("noise", [0.3, 1.0, 5.0])
def test_entropic_pairs_have_the_gaussian_bridges_covariance(noise):
    x0, x1 = Entropic().pair(torch.randn(20_000, 1), 2 * torch.randn(20_000, 1) + 50, noise)
    assert covariance(x0, x1) == pytest.approx((math.sqrt(noise**2 + 16) - noise) / 2, rel=0.04)


def test_entropic_pairs_keep_far_modes_at_small_noise():
    modes = torch.tensor([[-40.0, 0.0], [40.0, 0.0], [40.0, 0.0], [0.0, 90.0]]).repeat(250, 1)
    _, x1 = Entropic().pair(torch.randn(1000, 2), modes + torch.randn(1000, 2), 0.05)
    assert (x1[:, 1] > 45).float().mean() == pytest.approx(0.25, abs=0.01)


def test_missed_marginals_are_an_error():
    with pytest.raises(ValueError, match="misses its marginals"):
        Entropic(tolerance=1e-12).pair(torch.randn(50, 2), torch.randn(50, 2), 0.01)


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_bad_ends_are_named(coupling):
    with pytest.raises(ValueError, match="one shape"):
        coupling.pair(torch.zeros(3, 2), torch.zeros(4, 2), 1.0)
    with pytest.raises(ValueError, match="NaN"):
        coupling.pair(torch.zeros(3, 2), torch.full((3, 2), math.nan), 1.0)
