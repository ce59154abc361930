"""Fitted mixtures, where there are few points for their dimension."""

import torch

from tdcfm.density.mixture import GaussianMixture, principal_axes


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
    assert (exact.log_prob(fresh) - GaussianMixture.fit(seen).log_prob(fresh)).mean() < 4


def test_uncorrelated_points_keep_their_axes():
    assert principal_axes(torch.randn(200, 300) * torch.logspace(-2, 2, 300)) is None
