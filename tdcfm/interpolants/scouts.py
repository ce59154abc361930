"""A search for cheap ways that lie far from the direct ones, as by a reward or along a current.

Chains move paths only a little, and the gap cannot see a route that no path takes. So scouts set
off on wide detours, and each descends to the least action near it. Pairs then start on the ways
that proved as cheap as their own, and the chains' hops settle the shares.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from tdcfm.interactions.base import Sum
from tdcfm.interpolants.action import FORBIDDEN, Action
from tdcfm.interpolants.base import Scene

SCOUTS, SCOUTED_NUMBERS = 2048, 2**18  # at most; in all their points
DETOURS = (0.2, 4.0)  # the least and the greatest, in journeys
DESCENTS = 16
RIVAL = 3.0  # nats by which a way may be dearer, and still carry a share that counts
APART = 1.0  # deviations of the whole noise, twice a bridge's widest, between two distinct ways
OFFERS = 3  # of the ways that were found, to each pair
FEWEST = 0.01  # share of pairs; fewer would teach a net little, and cost as few nats to leave out


def with_distant_ways(scene: Scene, instants: list[int], x: Tensor) -> Tensor:
    """Paths (instants, d, n), of which those that have a better way elsewhere now take it."""
    fixed = [(weight, term) for weight, term in scene.problem.terms if not term.uses_population]
    problem = scene.problem.changed(interaction=Sum.of(fixed))
    action = Action(replace(scene, problem=problem), instants, x)
    rewards = any(each.weight and each.weight < 0 for each in problem.obstacles)
    if problem.uses_population or not (action.has_fields or rewards):
        return x
    ways, gains = _scouted(action, x)
    if not len(gains):
        return x
    own, least = _descended(action, x)
    share, ends, moved = (action.elapsed / action.elapsed[-1])[:, None, None], x[[0, -1]], x
    for _ in range(OFFERS):
        way = ways[..., gains.softmax(0).multinomial(x.shape[2], replacement=True)]
        way, cost = _descended(action, way + torch.lerp(*(ends - way[[0, -1]]), share))
        # Logistic noise makes the choice between two ways that of Boltzmann's law.
        taken = _apart(action, way, own) & (cost - least < torch.rand_like(cost).logit())
        own, least = way.where(taken, own), cost.where(taken, least)
        moved = _shaken(action, way).where(taken, moved)
    moved[[0, -1]] = ends
    return moved if (moved != x).any(0).any(0).float().mean() > FEWEST else x


def _scouted(action: Action, x: Tensor) -> tuple[Tensor, Tensor]:
    """New ways (instants, d, k) between the ends of some paths, and the nats (k,) that they save."""
    count = max(min(SCOUTS, SCOUTED_NUMBERS // x[..., 0].numel()), 1)
    noise = float(action.elapsed[-1])
    own = x[..., torch.randint(x.shape[2], (count,), device=x.device)]
    journey = math.sqrt(float((own[-1] - own[0]).square().sum(0).mean()) + noise)
    size = x.new_empty(count).uniform_(*map(math.log, DETOURS)).exp() * journey
    # Each goes out, stays a while, and comes back.
    share = (action.elapsed / noise)[:, None, None]
    out, back = x.new_empty(2, count).uniform_(0.1, 0.5)
    away = (share / out).minimum((1 - share) / back).clamp(0, 1)
    spot = own.mean(0) + size * torch.randn_like(own[0]) / 2
    (own, least), (ways, cost) = (_descended(action, v) for v in (own, own.lerp(spot, away)))
    found = _apart(action, ways, own) & (cost < least + RIVAL)
    return ways[..., found], (least - cost)[found]


def _apart(action: Action, a: Tensor, b: Tensor) -> Tensor:
    """Whether (n,) each of paths (instants, d, n) takes another way than its fellow."""
    return (a - b).square().sum(1).amax(0) > APART**2 * action.elapsed[-1]


def _shaken(action: Action, x: Tensor) -> Tensor:
    """With a step's noise, so that a crowd can be read from them; but not into a wall."""
    noisy = x.clone()
    noisy[1:-1] += torch.randn_like(x[1:-1]) * (action.variance[1:] / 2).sqrt()
    return noisy.where((action.obstacles(noisy, pressing=False) < FORBIDDEN).all(0), x)


def _descended(action: Action, x: Tensor) -> tuple[Tensor, Tensor]:
    """Paths (instants, d, n) after preconditioned gradient descent, and their actions (n,)."""

    def measured(x: Tensor) -> tuple[Tensor, Tensor]:
        fields = action.fields(x)
        cost = (action.kinetic(x) + action.obstacles(x, pressing=False) + fields.cost).sum(0)
        downhill = blocks.line(x) - blocks.smoothed(fields.slope) - x
        return cost.nan_to_num(math.inf), downhill.clamp(-action.reach, action.reach)

    blocks = action.blocks([0, len(x) - 1])
    cost, downhill = measured(x)
    step = torch.full_like(cost, 0.1)
    for _ in range(DESCENTS):
        new_cost, new_downhill = measured(proposal := x + step * downhill)
        lower = new_cost < cost
        x, downhill = proposal.where(lower, x), new_downhill.where(lower, downhill)
        cost, step = new_cost.where(lower, cost), (2 * step).clamp_max(1).where(lower, step / 3)
    return x, cost
