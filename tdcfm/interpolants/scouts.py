"""A search for cheap ways that lie far from the direct ones, as by a reward or along a current.

Chains move paths only a little, and the gap cannot see a route that no path takes. So scouts set
off on wide detours, and each descends to the least action near it. Pairs then start on the ways
that proved as cheap as their own, and the chains' hops settle the shares.
"""

import math
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from tdcfm.interactions.base import Sum
from tdcfm.interpolants.action import FORBIDDEN, Action, stiffness
from tdcfm.interpolants.base import Scene

PAIRS, SCOUTS = 64, 32  # pairs of ends that stand for all; scouts of each, at most
SCOUTED_NUMBERS = 2**18  # in all the scouts' points
NEAREST, FARTHEST = 0.1, (2.0, 0.5)  # deviations of a detour, in journeys; the latter in turn
DESCENTS, ROUNDS = 16, 3  # steps in each round, after which the best third of the scouts go on
STIFFEST = 12.0  # time scales of f in the horizon, past which descents are too slow
RIVAL = 3.0  # nats by which a way may be dearer, and still carry a share that counts
APART = 1.0  # deviations of the whole noise, twice a bridge's widest, between two distinct ways
OFFERS = 3  # of the ways that were found, to each pair
STAYING = 0.1  # share that keeps its way regardless, for hops to return to if the choice was wrong
FEWEST = 0.01  # share of pairs; fewer would teach a net little, and cost as few nats to leave out
# A user's function may overflow, or have no value, so far from the crowd.
UNDEFINED = ArithmeticError, LookupError, RuntimeError, ValueError


class Scouts:
    """They search beside paths x (instants, d, n), and leave out what the crowd costs."""

    def __init__(self, scene: Scene, instants: list[int], x: Tensor) -> None:
        terms = [(weight, term) for weight, term in scene.problem.terms if not term.uses_population]
        problem = scene.problem.changed(interaction=Sum.of(terms))
        self.action = Action(replace(scene, problem=problem), instants, x)
        #: The ways (instants, d, k) that were found, and the nats (k,) that each saves.
        self.ways, self.gains = x[..., :0], x.new_empty(0)
        for farthest in FARTHEST if problem.is_brownian and not problem.uses_population else ():
            with suppress(*UNDEFINED):
                if _pays(self.action, x):
                    self.ways, self.gains = _scouted(self.action, x, farthest)
                break

    def offered(self, x: Tensor, noisy: Tensor) -> Tensor:
        """Paths x with their noise; but those that have a better way elsewhere take it."""
        if len(self.gains):
            with suppress(*UNDEFINED):
                ways, taken = _chosen(self.action, x, self.ways, self.gains)
                taken &= torch.rand_like(ways[0, 0]) > STAYING
                if taken.float().mean() > FEWEST:
                    return _shaken(self.action, ways).where(taken, noisy)
        return noisy


def _pays(action: Action, x: Tensor) -> bool:
    """Whether to scout. Among plain obstacles, a detour saves at most the paths' tolls."""
    problem, few = action.problem, x[..., :PAIRS]
    if action.has_fields:
        return stiffness(action.scene, few.mT) * problem.horizon <= STIFFEST
    rewards = any((obstacle.weight or 0) < 0 for obstacle in problem.obstacles)
    return rewards or bool(action.obstacles(few, pressing=False).sum(0).median() > RIVAL)


def _scouted(action: Action, x: Tensor, farthest: float) -> tuple[Tensor, Tensor]:
    """New ways between the ends of some of the paths, and what they save."""
    own, least = _descended(action, x[..., torch.randint(x.shape[2], (PAIRS,), device=x.device)])
    each, noise = max(min(SCOUTS, SCOUTED_NUMBERS // own.numel()), 1), float(action.elapsed[-1])
    own, least = own.repeat(1, 1, each), least.repeat(each)
    journey = math.sqrt(float((own[-1] - own[0]).square().sum(0).mean()) + noise)
    size = torch.empty_like(least).uniform_(math.log(NEAREST), math.log(farthest)).exp() * journey
    # Each goes out, stays a while, and comes back.
    share = (action.elapsed / noise)[:, None, None]
    out, back = x.new_empty(2, len(least)).uniform_(0.1, 0.5)
    away = (share / out).minimum((1 - share) / back).clamp(0, 1)
    ways = own.lerp(own.mean(0) + size * torch.randn_like(own[0]), away)
    for _ in range(ROUNDS):  # most are soon back on the direct way
        ways, cost = _descended(action, ways)
        rows = (_apart(action, ways, own) & (cost < FORBIDDEN)).nonzero()[:, 0]
        rows = rows[(cost - least)[rows].argsort()[: max(len(cost) // 3, PAIRS)]]
        ways, cost, own, least = (each[..., rows] for each in (ways, cost, own, least))
        if not len(rows):
            break
    found = cost < least + RIVAL
    return ways[..., found], (least - cost)[found]


def _chosen(action: Action, x: Tensor, ways: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """The way that each path prefers, and whether (n,) that is a new one."""
    chosen, least = _descended(action, x)
    blocks, moved = action.blocks([0, len(x) - 1]), torch.zeros_like(least, dtype=torch.bool)
    for _ in range(OFFERS):
        way = ways[..., gains.softmax(0).multinomial(x.shape[2], replacement=True)]
        way, cost = _descended(action, way + blocks.line(x - way))
        # Logistic noise makes the choice between two ways that of Boltzmann's law.
        taken = _apart(action, way, chosen) & (cost - least < torch.rand_like(cost).logit())
        chosen, least, moved = way.where(taken, chosen), cost.where(taken, least), moved | taken
    chosen[[0, -1]] = x[[0, -1]]
    return chosen, moved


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
