"""Densities fitted to points, against those that the points were drawn from."""

import math

import pytest
import torch

import tdcfm
from tdcfm.density.diagonal import DiagonalMixture, principal_axes
from tdcfm.density.population import Population
from tdcfm.density.product import fit_density, independent_groups


def test_only_a_direction_that_stands_out_is_turned():
    direction = torch.randn(300)
    direction /= direction.norm()

    def draw(n):
        return torch.randn(n, 300) + 8 * torch.randn(n, 1) * direction

    seen = draw(250)
    axes = principal_axes(seen - seen.mean(0))
    assert torch.allclose(axes.T @ axes, torch.eye(300), atol=1e-4)
    assert (direction @ axes).abs().max() > 0.97
    exact = torch.distributions.LowRankMultivariateNormal(
        torch.zeros(300), 8 * direction[:, None], torch.ones(300)
    )
    fresh = draw(1000)
    assert (exact.log_prob(fresh) - DiagonalMixture.fit(seen).log_prob(fresh)).mean() < 4


def test_uncorrelated_points_keep_their_axes():
    assert principal_axes(torch.randn(200, 300) * torch.logspace(-2, 2, 300)) is None


def lattice_of_modes(spacing=2.0, std=0.2):
    centres = spacing * torch.cartesian_prod(*[torch.arange(5.0)] * 2)
    return tdcfm.mixture([tdcfm.gaussian(centre, std) for centre in centres])


def test_a_crowds_density_follows_many_modes_at_every_instant():
    laws = [lattice_of_modes(spacing) for spacing in torch.linspace(1.5, 2, 12).tolist()]
    particles, fresh = (torch.stack([law.sample(n) for law in laws]).float() for n in (4096, 500))
    exact = torch.stack([law.log_prob(x) for law, x in zip(laws, fresh, strict=True)])
    crowd = Population(particles)
    assert (crowd.log_density(fresh) - exact).abs().mean() < 0.15
    assert torch.allclose(crowd[3].log_density(fresh[3]), crowd.log_density(fresh)[3], atol=1e-3)
    assert (Population(particles[0]).log_density(fresh[0]) - exact[0]).abs().mean() < 0.15


@pytest.mark.parametrize("dim", [1, 2, 3, 5])
def test_a_kernel_is_averaged_at_several_instants_at_once(dim):
    def kernel(gap):
        return (-gap.square().sum(-1) / 8).exp()

    particles, x = (
        torch.randn(3, 128, dim) + torch.arange(3.0)[:, None, None],
        torch.randn(3, 9, dim),
    )
    x = particles[:, :9] + 0.1 * x
    exact = kernel(x[:, :, None] - particles[:, None]).mean(-1)
    assert torch.allclose(Population(particles).average(kernel, x), exact, atol=0.02)


def test_independent_subspaces_are_found_in_a_turned_frame():
    ring = tdcfm.mixture(
        [tdcfm.gaussian([3 * math.cos(a), 3 * math.sin(a)], 0.2) for a in (0, 1, 2, 3.3, 5)]
    )
    turn = torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64)).Q
    parts = [[law.sample(n) for law in (ring, lattice_of_modes())] for n in (8000, 2000)]
    seen, fresh = (torch.cat(pair, 1) @ turn for pair in parts)
    exact = ring.log_prob(parts[1][0]) + lattice_of_modes().log_prob(parts[1][1])
    density = fit_density(seen)
    assert sorted(basis.shape[1] for basis in density.bases) == [1, 1, 2]
    assert (exact - density.log_prob(fresh)).mean() < 0.03


def test_only_the_subspaces_that_depend_on_each_other_are_joined():
    x = torch.randn(8000, 5, dtype=torch.float64)
    x[:, 3] += x[:, 0].square()
    joined = independent_groups(x, torch.eye(5).double().split([1, 2, 1, 1], 1))
    axes = sorted(basis.argmax(0).tolist() for basis in joined)
    assert axes == [[0, 3], [1, 2], [4]]


def test_one_outlier_spoils_nothing():
    law = tdcfm.gaussian([4, 0], 0.5)
    points, fresh = torch.cat([law.sample(2000), torch.full((1, 2), 9999.0)]), law.sample(1000)
    assert (law.log_prob(fresh) - fit_density(points).log_prob(fresh)).abs().mean() < 0.1
