"""First ends for a terminal cost, by adaptive importance sampling (population Monte Carlo).

An agent that sets off from x ends at y with the odds K(x, y) exp(−g(y)). Gradients alone would
find only the nearest dip in g, and none at all where g is flat.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tdcfm.density.mixture import GaussianMixture
from tdcfm.sde.reference import Transition, root

POOL, ROUNDS = 4096, 5
SEARCHED_DIMS = 8  # above this, a pool is too sparse to help
SCALES = (1, 1, 2, 4, 8, 16, 32, 64)  # of the free motion's spread, at which g is first searched
RADII = (2**10, 2**12, 2**14)  # in deviations of the noise


class Destinations:
    """A weighted pool of ends for agents at `starts` (n, d), who pay `cost` there."""

    def __init__(self, starts: Tensor, leg: Transition, cost: Callable[[Tensor], Tensor]) -> None:
        self.leg, self.cost, self.like = leg, cost, starts
        self.whiten, self.unwhiten = root(leg.covariance[0], -0.5), root(leg.covariance[0]).T
        self.means = (starts.cpu().double() @ leg.carry[0].T + leg.shift[0].T) @ self.whiten
        self.pool: Tensor | None = None
        if starts.shape[1] > SEARCHED_DIMS:
            return
        spread = torch.atleast_2d(self.means.T.cov()) + torch.eye(starts.shape[1])
        scales = spread.new_tensor(SCALES)[:, None, None]
        centers = self.means.mean(0).expand(len(SCALES), -1)
        wide = GaussianMixture(
            scales.new_zeros(len(SCALES)).log_softmax(0), centers, scales**2 * spread
        )
        self._fill([wide], 16 * POOL)
        for _ in range(ROUNDS):
            # Half are warmer, so that a dip which walls may make the best is not lost.
            found = torch.cat([self._chosen(self.means[: POOL // 4], t) for t in (1, 1, 8, 64)])
            found = found + torch.randn_like(found) * 0.05 * found.std(0).clamp_max(4)
            near = GaussianMixture.fit(found[::2], most=32)
            self._fill(
                [near, GaussianMixture(near.log_weights, near.means, 4 * near.covariances)], POOL
            )

    def draw(self, temperature: float = 1.0) -> Tensor:
        """An end (n, d) for each start. A `temperature` above 1 discounts the way there."""
        if self.pool is None:
            ends = self.means + torch.randn_like(self.means)
        else:
            ends = self._chosen(self.means, temperature)
        return (ends @ self.unwhiten).to(self.like)

    def refuse_endless_fall(self, cost: Callable[[Tensor], Tensor]) -> None:
        """Raise a ValueError if ever further ends get better ever faster, way and all."""
        ways = normalize(torch.randn(256, self.means.shape[1], dtype=torch.float64), dim=1)
        radii = ways.new_tensor(RADII)
        ends = self.means.mean(0) + ways * radii[:, None, None]
        try:
            paid = cost((ends.flatten(0, 1) @ self.unwhiten).to(self.like)).to(ends)
        except ValueError:  # the function is not meant for places so far off
            return
        near, far = (paid.unflatten(0, ends.shape[:2]).amin(1) + radii.square() / 2).diff()
        if far < 8 * near < 0:
            raise ValueError(
                "the terminal cost falls so fast that no way is too long, and draws the crowd away "
                "without bound; give it a least value, or lower sigma"
            )

    def _fill(self, proposals: list[GaussianMixture], count: int) -> None:
        pool = torch.cat([each.sample(count // len(proposals)) for each in proposals])
        density = torch.stack([each.log_prob(pool) for each in proposals]).logsumexp(0)
        weights = -self.cost((pool @ self.unwhiten).to(self.like)).to(pool) - density
        if len(pool) > POOL:  # keep those that are best for the nearest start, at any temperature
            way = torch.cdist(pool, self.means[:256]).amin(1).square() / 2
            best = [(weights - way / t).topk(POOL // 4).indices for t in (1, 8, 64, 512)]
            pool, weights = (v[torch.cat(best).unique()] for v in (pool, weights))
        self.pool, self.log_weights = pool, weights

    def _chosen(self, means: Tensor, temperature: float) -> Tensor:
        assert self.pool is not None
        center, rows = means.mean(0), []
        pool = self.pool - center
        level = self.log_weights - pool.square().sum(1) / (2 * temperature)
        level, pool = (level - level.max()).float(), (pool / temperature).float()
        for part in (means - center).float().split(256):
            odds = torch.addmm(level, part, pool.T)
            odds = odds.sub_(odds.amax(1, True)).clamp_min_(-40).exp_().cumsum_(1)
            rows.append(torch.searchsorted(odds, torch.rand_like(odds[:, :1]) * odds[:, -1:])[:, 0])
        return self.pool[torch.cat(rows)]
